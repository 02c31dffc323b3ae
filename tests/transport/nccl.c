/* What is NCCL's own, beyond the contract: turns, the cache, deadlines and aborted streams. */
#include "tests/transport/nccl_rig.h"

/* Each node pulls from each other, all at once, and several batches deep. */
static void pull_all_ways(const struct rig *rigs, size_t count, unsigned round)
{
	struct pending *pulls[4][4][3];
	const size_t depth = COUNT_OF(pulls[0][0]), pairs = count * count;

	for (size_t i = 0; i < pairs * depth; i++) {
		size_t from = i % count, to = i / count % count;

		if (from != to)
			rig_put(&rigs[from], format("r%u.%zu", round, i), 300 * KIB + i,
				(unsigned)i);
	}
	for (size_t i = 0; i < pairs * depth; i++) {
		size_t from = i % count, to = i / count % count;

		if (from != to)
			pulls[from][to][i / pairs] =
				rig_ask(&rigs[to], format("r%u.%zu", round, i));
	}
	for (size_t i = 0; i < pairs * depth; i++) {
		size_t from = i % count, to = i / count % count;

		if (from != to)
			assert_carried(pulls[from][to][i / pairs], 300 * KIB + i, (unsigned)i,
				       "nccl");
	}
}

static void both_directions_share_one_communicator_and_stage_nothing(void **state)
{
	const struct rig *rigs = rigs_start(2, FORCED);

	assert_int_equal(sys_metric(rigs[0].node, COMMUNICATORS), 0);
	for (unsigned round = 0; round < 3; round++)
		pull_all_ways(rigs, 2, round);
	for (size_t i = 0; i < 2; i++) {
		assert_int_equal(sys_metric(rigs[i].node, COMMUNICATORS), 1);
		assert_int_equal(sys_metric(rigs[i].node, "tensorfs_staged_bytes_total"), 0);
	}
	rigs_clear(rigs, 2);
}

static void cycles_among_three_nodes_neither_cross_nor_deadlock(void **state)
{
	const struct rig *rigs = rigs_start(3, FORCED);

	for (unsigned round = 0; round < 3; round++)
		pull_all_ways(rigs, 3, round);
	for (size_t i = 0; i < 3; i++)
		assert_int_equal(sys_metric(rigs[i].node, COMMUNICATORS), 2);
	rigs_clear(rigs, 3);
}

static void cycles_among_four_nodes_finish_with_room_for_one_communicator(void **state)
{
	setenv("NCCL_DOUBLE_COMMS", "1", 1);
	const struct rig *rigs = rigs_start(4, FORCED " --nccl-comms 1");

	pull_all_ways(rigs, 4, 0);
	rigs_clear(rigs, 4);
}

static void full_cache_drops_the_least_recently_used_at_both_ends(void **state)
{
	gpu_require_double("count communicators");
	setenv("NCCL_DOUBLE_COMMS", "2", 1);
	const struct rig *a = rigs_start(4, FORCED " --nccl-comms 2");
	const struct rig *b = a + 1, *c = a + 2, *d = a + 3;

	assert_moves(a, b, "nccl");
	assert_moves(a, c, "nccl");
	assert_moves(b, a, "nccl");
	assert_moves(a, d, "nccl");
	await_live_communicators(c, 0);
	assert_moves(a, b, "nccl");
	assert_int_equal(sys_metric(a->node, COMMUNICATORS), 3);
	assert_moves(c, a, "nccl");
	assert_int_equal(sys_metric(a->node, COMMUNICATORS), 4);
	await_live_communicators(d, 0);
	await_live_communicators(a, 2);
}

static void each_pair_of_gpus_has_its_own_communicator(void **state)
{
	gpu_require(2);
	const struct rig *rigs = rigs_start(2, FORCED " --gpus 0,1");
	struct pending *pulls[8];

	for (unsigned i = 0; i < COUNT_OF(pulls); i++)
		gpu_put_pattern(rigs[i / 4].fs, format("w%u", i), TENSORFS_GPU(i % 2), MIB, i);
	for (unsigned i = 0; i < COUNT_OF(pulls); i++)
		pulls[i] = pending_start(rigs[!(i / 4)].fs, TENSORFS_OP_VIEW, "1", format("w%u", i),
					 OPTIONS(.device = TENSORFS_GPU(i / 2 % 2)));
	for (unsigned i = 0; i < COUNT_OF(pulls); i++)
		assert_carried(pulls[i], MIB, i, "nccl");
	assert_int_equal(sys_metric(rigs[0].node, COMMUNICATORS), 4);
}

static void cancelling_a_running_transfer_keeps_the_communicator(void **state)
{
	gpu_require_double(HOLD);
	const struct rig *rigs = rigs_start(2, FORCED);

	/* Once each way, so that both the leader and the follower cancel. */
	for (size_t from = 0; from < 2; from++) {
		const struct rig *holder = &rigs[from], *receiver = &rigs[!from];
		struct pending *running = start_held(holder, receiver);

		rig_put(holder, "queued", MIB, 2);
		rig_put(holder, "wanted", MIB, 3);
		struct pending *queued = rig_ask(receiver, "queued");

		await_metric(holder->node, "tensorfs_pins", 2);
		struct pending *wanted = rig_ask(receiver, "wanted");

		await_metric(holder->node, "tensorfs_pins", 3);
		tensorfs_cancel(running->request);
		tensorfs_cancel(queued->request);
		assert_status(pending_finish(running), -ECANCELED);
		assert_status(pending_finish(queued), -ECANCELED);
		await_metric(holder->node, "tensorfs_pins", 2);
		let_go("transfer");
		assert_carried(wanted, MIB, 3, "nccl");
		rigs_clear(rigs, 2);
	}
	assert_int_equal(sys_metric(rigs[0].node, COMMUNICATORS), 1);
}

static void restarted_peer_gets_a_new_communicator(void **state)
{
	struct rig *rigs = rigs_start(2, FORCED " " QUICK_SUSPICION);

	assert_moves(&rigs[0], &rigs[1], "nccl");
	node_kill(rigs[1].node);
	rig_restart(&rigs[1]);
	assert_moves(&rigs[0], &rigs[1], "nccl");
	assert_moves(&rigs[1], &rigs[0], "nccl");
	assert_int_equal(sys_metric(rigs[0].node, COMMUNICATORS), 2);
}

static void assert_death_spares_others(const char *loss)
{
	gpu_require_double(HOLD);
	write_text(outside("nccl.loss"), loss);
	const struct rig *a = rigs_start(3, FORCED " " QUICK_SUSPICION);
	const struct rig *b = a + 1, *c = a + 2;
	const char *key = edge_key(0, "GPU:0", "*", 1, "GPU:0", "other");

	/* An edge key, because a plain one might have the dead node for its home. */
	rig_put(a, key, MIB, 2);
	struct pending *doomed = start_held(c, b);
	struct pending *other =
		pending_start(b->fs, TENSORFS_OP_RECV, "1", key, OPTIONS(.device = GPU0));

	await_metric(b->node, "tensorfs_transfers", 2);
	node_kill(c->node);
	let_go("transfer");
	assert_status(pending_finish(doomed), -EHOSTDOWN);
	assert_carried(other, MIB, 2, "nccl");
	await_live_communicators(b, 1);
	assert_settles(b->node, 0);
}

static void dead_peer_that_hangs_the_stream_spares_other_peers(void **state)
{
	assert_death_spares_others("hang");
}

static void dead_peer_that_is_an_error_spares_other_peers(void **state)
{
	assert_death_spares_others("error");
}

static void dead_peer_that_completes_the_stream_delivers_nothing(void **state)
{
	assert_death_spares_others("junk");
}

/* The holder lives and keeps its pin, so only the transport can know that the bytes are bad. */
static void junk_from_an_aborted_sender_is_never_published(void **state)
{
	gpu_require_double(HOLD);
	write_text(outside("nccl.loss"), "junk");
	const struct rig *rigs = rigs_start(2, FORCED);
	struct pending *pending = start_held(&rigs[0], &rigs[1]);

	gpu_break("ncclCommGetAsyncError", NCCL_SYSTEM_ERROR, rigs[0].node->daemon->pid);
	assert_status(pending_finish(pending), -EIO);
	assert_contains(tensorfs_error(), "NCCL error 2");
	assert_settles(rigs[1].node, 0);
	gpu_heal("ncclCommGetAsyncError");
	let_go("transfer");
	assert_carried(rig_ask(&rigs[1], "held"), HELD_SIZE, 1, "nccl");
}

static void any_failing_call_fails_only_that_transfer(void **state)
{
	static const char *const symbols[] = {
		"cuStreamCreate", "ncclGetUniqueId", "ncclCommInitRankConfig", "ncclGroupStart",
		"ncclSend",	  "ncclRecv",	     "ncclGroupEnd",	       "cuStreamQuery",
	};

	gpu_require_double("make calls fail");
	const struct rig *rigs = rigs_start(2, FORCED);

	rig_put(&rigs[0], "w", MIB, 1);
	for (size_t i = 0; i < COUNT_OF(symbols); i++) {
		gpu_break(symbols[i], *symbols[i] == 'n' ? NCCL_SYSTEM_ERROR : DRIVER_UNKNOWN_ERROR,
			  0);
		assert_status(pending_finish(rig_ask(&rigs[1], "w")), -EIO);
		assert_contains(tensorfs_error(), symbols[i]);
		assert_settles(rigs[0].node, MIB);
		assert_settles(rigs[1].node, 0);
		gpu_heal(symbols[i]);
	}
	assert_carried(rig_ask(&rigs[1], "w"), MIB, 1, "nccl");
}

static void stuck_transfer_between_live_nodes_meets_its_deadline(void **state)
{
	gpu_require_double(HOLD);
	const struct rig *rigs = rigs_start(2, FORCED " --peer-timeout 1");

	assert_moves(&rigs[0], &rigs[1], "nccl");
	assert_status(pending_finish(start_held(&rigs[0], &rigs[1])), -ETIMEDOUT);
	assert_contains(tensorfs_error(), "NCCL did not finish");
	await_live_communicators(&rigs[0], 0);
	await_live_communicators(&rigs[1], 0);
	let_go("transfer");
	assert_carried(rig_ask(&rigs[1], "held"), HELD_SIZE, 1, "nccl");
}

/* The exchange gives up on what stands still for five peer timeouts, and a start may take ten. */
static void slow_start_is_not_taken_for_a_stall(void **state)
{
	gpu_require_double(HOLD);
	const struct rig *rigs = rigs_start(2, FORCED " --peer-timeout 1");

	write_text(outside("nccl.hold.init"), "");
	rig_put(&rigs[0], "w", MIB, 1);
	struct pending *pending = rig_ask(&rigs[1], "w");

	assert_false(readable(tensorfs_request_fd(pending->request), 7000));
	let_go("init");
	assert_carried(pending, MIB, 1, "nccl");
}

static void node_stops_cleanly_in_the_middle_of_a_transfer(void **state)
{
	gpu_require_double(HOLD);
	const struct rig *rigs = rigs_start(2, FORCED);
	struct pending *pending = start_held(&rigs[1], &rigs[0]);

	node_stop(rigs[1].node);
	int status = pending_finish(pending);

	/* The news that it has left for good may come first. */
	if (status != -ESTALE)
		assert_status(status, -EHOSTDOWN);
	await_live_communicators(&rigs[0], 0);
	assert_settles(rigs[0].node, 0);
}

static void auto_falls_back_and_does_not_retry_at_once(void **state)
{
	gpu_require_double("make calls fail");
	setenv("NCCL_NET", "IB", 1);
	const struct rig *rigs = rigs_start_apart(2, "");

	gpu_break("ncclCommInitRankConfig", NCCL_SYSTEM_ERROR, 0);
	assert_moves(&rigs[0], &rigs[1], "tcp");
	assert_true(sys_has_event(rigs[1].node, "not using nccl with node a: ncclCommInit"));
	gpu_heal("ncclCommInitRankConfig");
	assert_moves(&rigs[0], &rigs[1], "tcp");
	assert_true(sys_has_event(rigs[0].node, "a recent attempt failed"));
}

static void assert_cannot_move(const struct rig *rigs, int status, const char *cause)
{
	rig_put(&rigs[0], "w", MIB, 1);
	assert_status(pending_finish(rig_ask(&rigs[1], "w")), status);
	assert_contains(tensorfs_error(), cause);
	rigs_clear(rigs, 2);
}

static void tcp_is_preferred_to_nccl_over_sockets(void **state)
{
	const struct rig *rigs = rigs_start_apart(2, "");

	assert_moves(&rigs[0], &rigs[1], "tcp");
	assert_int_equal(sys_metric(rigs[0].node, COMMUNICATORS), 0);
	assert_false(sys_has_event(rigs[0].node, "not using nccl"));
}

static void pull_from_each_twice(const struct rig *rigs, size_t by_nccl, size_t count)
{
	for (size_t turn = 0; turn < 2 * count; turn++)
		assert_moves(&rigs[1 + turn % count], &rigs[0],
			     turn % count < by_nccl ? "nccl" : "tcp");
	assert_int_equal(sys_metric(rigs[0].node, COMMUNICATORS), by_nccl);
}

static void eight_peers_keep_their_communicators_and_a_ninth_displaces_none(void **state)
{
	setenv("NCCL_NET", "IB", 1);
	const struct rig *rigs = rigs_start_apart(10, "");

	pull_from_each_twice(rigs, 8, 9);
	assert_moves(&rigs[0], &rigs[9], "tcp");
	assert_true(sys_has_event(rigs[9].node, "--nccl-comms"));
}

static void idle_gpu_gives_up_its_communicators_and_makes_them_again(void **state)
{
	gpu_require_double("count contexts");
	const struct rig *rigs = rigs_start(2, FORCED " --idle-timeout 0.1");

	gpu_counts_reset();
	for (unsigned round = 1; round <= 2; round++) {
		assert_moves(&rigs[0], &rigs[1], "nccl");
		rigs_clear(rigs, 2);
		for (size_t i = 0; i < 2; i++) {
			assert_eventually(
				gpu_counted(rigs[i].node->daemon->pid, "contexts-ended") == round);
			await_live_communicators(&rigs[i], 0);
		}
	}
}

static void two_nodes_on_one_gpu_are_an_error_when_nccl_is_forced(void **state)
{
	assert_cannot_move(rigs_start_on_one_host(2, FORCED), -EINVAL, "NCCL_HOSTID");
}

static void different_versions_are_named(void **state)
{
	gpu_require_double("pretend to be another version");
	setenv("NCCL_DOUBLE_VERSION", "22105", 1);
	struct rig *rigs = rigs_start(2, FORCED);

	node_stop(rigs[1].node);
	setenv("NCCL_DOUBLE_VERSION", "22203", 1);
	rig_restart(&rigs[1]);
	assert_cannot_move(rigs, -EPROTONOSUPPORT, "NCCL 2.21.5 and the receiver 2.22.3");
}

static void unusable_nccl_is_refused_at_start_up(void **state)
{
	static const char *const settings[][3] = {
		{ "NCCL_DOUBLE_VERSION", "21205", "2.12.5 is too old" },
		{ "NCCL_COMM_BLOCKING", "1", "NCCL_COMM_BLOCKING" },
		{ "NCCL_COMM_ID", "127.0.0.1:1", "NCCL_COMM_ID" },
	};

	gpu_require_double("pretend to be another version");
	for (size_t i = 0; i < COUNT_OF(settings); i++) {
		setenv(settings[i][0], settings[i][1], 1);
		assert_contains(node_refusal(node_create(NULL, ONE_GPU " " FORCED), 1),
				settings[i][2]);
		unsetenv(settings[i][0]);
	}
}

static void settings_in_nccl_conf_count_too_unless_the_environment_has_others(void **state)
{
	static const char *const files[] = { "# for the job\nNCCL_COMM_ID=127.0.0.1:1\n",
					     "NCCL_DEBUG=WARN\r\nNCCL_COMM_BLOCKING=1" };

	gpu_require_double("be sure to have NCCL");
	setenv("NCCL_CONF_FILE", outside("nccl.conf"), 1);
	for (size_t i = 0; i < COUNT_OF(files); i++) {
		write_text(outside("nccl.conf"), files[i]);
		assert_contains(node_refusal(node_create(NULL, ONE_GPU " " FORCED), 1),
				i ? "NCCL_COMM_BLOCKING" : "NCCL_COMM_ID");
	}
	setenv("NCCL_COMM_BLOCKING", "0", 1);
	const struct rig *rigs = rigs_start(2, FORCED);

	assert_moves(&rigs[0], &rigs[1], "nccl");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(both_directions_share_one_communicator_and_stage_nothing),
		cmocka_unit_test(cycles_among_three_nodes_neither_cross_nor_deadlock),
		cmocka_unit_test(cycles_among_four_nodes_finish_with_room_for_one_communicator),
		cmocka_unit_test(full_cache_drops_the_least_recently_used_at_both_ends),
		cmocka_unit_test(each_pair_of_gpus_has_its_own_communicator),
		cmocka_unit_test(cancelling_a_running_transfer_keeps_the_communicator),
		cmocka_unit_test(restarted_peer_gets_a_new_communicator),
		cmocka_unit_test(dead_peer_that_hangs_the_stream_spares_other_peers),
		cmocka_unit_test(dead_peer_that_is_an_error_spares_other_peers),
		cmocka_unit_test(dead_peer_that_completes_the_stream_delivers_nothing),
		cmocka_unit_test(junk_from_an_aborted_sender_is_never_published),
		cmocka_unit_test(any_failing_call_fails_only_that_transfer),
		cmocka_unit_test(stuck_transfer_between_live_nodes_meets_its_deadline),
		cmocka_unit_test(slow_start_is_not_taken_for_a_stall),
		cmocka_unit_test(node_stops_cleanly_in_the_middle_of_a_transfer),
		cmocka_unit_test(auto_falls_back_and_does_not_retry_at_once),
		cmocka_unit_test(tcp_is_preferred_to_nccl_over_sockets),
		cmocka_unit_test(eight_peers_keep_their_communicators_and_a_ninth_displaces_none),
		cmocka_unit_test(idle_gpu_gives_up_its_communicators_and_makes_them_again),
		cmocka_unit_test(settings_in_nccl_conf_count_too_unless_the_environment_has_others),
		cmocka_unit_test(two_nodes_on_one_gpu_are_an_error_when_nccl_is_forced),
		cmocka_unit_test(different_versions_are_named),
		cmocka_unit_test(unusable_nccl_is_refused_at_start_up),
	};

	gpu_choose_driver(argv);
	return cases_run(cases, COUNT_OF(cases), CASES_NO_MOUNT);
}
