/* Clients and peers that die, and keys that change, at the worst moment. */
#include "tests/harness/harness.h"

#define EDGE edge_key(0, "CPU:0", "*", 1, "CPU:0", "x")

/* Node a holds this key of step 1, and whatever node b fetches stops half way. */
static struct cluster stalling_pair(const char *key)
{
	struct cluster nodes = { 0 };

	nodes.a = node_lead(format("%s --task worker:0 " QUICK_SUSPICION, relay_flags()));
	nodes.b = node_join(nodes.a, format("%s --task worker:1 " QUICK_SUSPICION, relay_flags()));
	assert_ok(put_pattern(client_connect(nodes.a), "1", key, STALLING_SIZE, 1));
	relay_stall();
	return nodes;
}

static struct child *stalled_reader(const struct node *node)
{
	struct child *reader = pattern_reader_start(at(node, "1/w"), STALLING_SIZE, 1);

	relay_await_stall();
	return reader;
}

static struct pending *stalled_request(const struct node *node, enum tensorfs_op op,
				       const char *key)
{
	struct pending *pending = pending_start(client_connect(node), op, "1", key, NULL);

	relay_await_stall();
	return pending;
}

static int allocate_and_hold(void *node)
{
	alloc_bytes(client_connect(node), 4 * MIB, TENSORFS_HOST);
	child_hold();
}

static void client_killed_before_publishing_leaks_nothing(void **state)
{
	struct node *a = node_alone("");
	struct child *client = child_fork(allocate_and_hold, a);

	child_await_hold(client);
	assert_int_equal(sys_metric(a, POOL_USED), 4 * MIB);
	child_kill(client);
	assert_settles(a, 0);
}

static int read_in_every_way_and_hold(void *node)
{
	struct tensorfs *fs = client_connect(node);

	view_on(fs, "1", "w", TENSORFS_HOST);
	map_file(open_to_read(at(node, "1/w")), MIB, PROT_READ);
	pending_start(fs, TENSORFS_OP_VIEW, "1", "never", NULL);
	child_hold();
}

static void client_killed_while_reading_leaks_nothing(void **state)
{
	struct node *a = node_alone("");

	publish_pattern(at(a, "1/w"), MIB, 1);
	struct child *client = child_fork(read_in_every_way_and_hold, a);

	child_await_hold(client);
	await_waiters(a, 1);
	must(unlink(at(a, "1/w")));
	assert_int_equal(sys_metric(a, POOL_USED), MIB);
	child_kill(client);
	assert_settles(a, 0);
}

static void stalled_transfer_shows_and_holds_up_nothing_small(void **state)
{
	struct cluster nodes = stalling_pair("w");
	struct child *reader = stalled_reader(nodes.b);

	assert_int_equal(sys_metric(nodes.b, "tensorfs_transfers"), 1);
	assert_int_equal(sys_metric(nodes.a, "tensorfs_pins"), 1);
	write_text(at(nodes.a, "1/small"), "overtakes");
	assert_file_text(at(nodes.b, "1/small"), "overtakes");
	relay_resume();
	assert_exit(reader, 0);
}

static void reader_killed_mid_transfer_spares_the_other_reader(void **state)
{
	struct cluster nodes = stalling_pair("w");
	struct child *doomed = stalled_reader(nodes.b);
	struct child *patient = stalled_reader(nodes.b);

	await_waiters(nodes.b, 2);
	child_kill(doomed);
	relay_resume();
	assert_exit(patient, 0);
	assert_settles(nodes.a, STALLING_SIZE);
	assert_settles(nodes.b, STALLING_SIZE);
}

static void only_reader_killed_mid_transfer_leaks_nothing(void **state)
{
	struct cluster nodes = stalling_pair("w");

	child_kill(stalled_reader(nodes.b));
	relay_resume();
	must(unlink(at(nodes.b, "1/w")));
	assert_settles(nodes.a, 0);
	assert_settles(nodes.b, 0);
}

static void holder_killed_mid_transfer_is_host_down(void **state)
{
	struct cluster nodes = stalling_pair("w");
	struct pending *view = stalled_request(nodes.b, TENSORFS_OP_VIEW, "w");

	node_kill(nodes.a);
	relay_resume();
	assert_status(pending_finish(view), -EHOSTDOWN);
	assert_contains(tensorfs_error(), "node");
	assert_settles(nodes.b, 0);
}

static void holder_frozen_mid_transfer_is_given_up_and_comes_back(void **state)
{
	struct cluster nodes = stalling_pair("w");
	struct child *reader = stalled_reader(nodes.b);

	node_freeze(nodes.a);
	relay_resume();
	assert_true(child_wait(reader) == EHOSTDOWN || child_wait(reader) == ETIMEDOUT);
	assert_settles(nodes.b, 0);
	node_thaw(nodes.a);
	assert_becomes(sys_peer_state(nodes.b, nodes.a), "up");
	assert_eventually(child_wait(pattern_reader_start(at(nodes.b, "1/w"), STALLING_SIZE, 1)) ==
			  0);
	assert_settles(nodes.a, STALLING_SIZE);
}

static void receiver_killed_mid_transfer_releases_the_pin(void **state)
{
	struct cluster nodes = stalling_pair("w");

	stalled_reader(nodes.b);
	node_kill(nodes.b);
	relay_resume();
	assert_settles(nodes.a, STALLING_SIZE);
	assert_file_pattern(at(nodes.a, "1/w"), STALLING_SIZE, 1);
}

static void broken_connection_never_gives_a_short_file(void **state)
{
	struct cluster nodes = stalling_pair("w");
	struct child *reader = stalled_reader(nodes.b);

	relay_cut();
	assert_exit(reader, 0);
	assert_file_pattern(at(nodes.b, "1/w"), STALLING_SIZE, 1);
	assert_settles(nodes.a, STALLING_SIZE);
	assert_settles(nodes.b, STALLING_SIZE);
}

static void transfer_without_progress_times_out(void **state)
{
	struct cluster nodes = stalling_pair("w");
	struct tensorfs *fs = client_connect(nodes.b);

	assert_status(try_view(fs, "1", "w", OPTIONS(.timeout_ms = 300)), -ETIMEDOUT);
	relay_resume();
	assert_ok(tensorfs_unlink(fs, "1", "w"));
	assert_settles(nodes.a, 0);
	assert_settles(nodes.b, 0);
}

static void key_removed_mid_transfer_does_not_come_back(void **state)
{
	struct cluster nodes = stalling_pair("w");
	struct pending *view = stalled_request(nodes.b, TENSORFS_OP_VIEW, "w");

	must(unlink(at(nodes.a, "1/w")));
	/* This would overwrite the bytes in flight, were they not pinned. */
	publish_pattern(at(nodes.a, "2/next"), STALLING_SIZE, 2);
	relay_resume();
	await_metric(nodes.b, "tensorfs_transfers", 0);
	tensorfs_cancel(view->request);
	if (pending_finish(view) == 0)
		assert_pattern(view->item.tensor.data, STALLING_SIZE, 1);
	release(view->fs, &view->item.tensor);
	assert_absent(at(nodes.b, "1/w"));
	assert_settles(nodes.a, STALLING_SIZE);
	assert_settles(nodes.b, 0);
}

static void key_replaced_mid_transfer_gives_one_whole_version(void **state)
{
	struct cluster nodes = stalling_pair("w");
	struct tensorfs *producer = client_connect(nodes.a);
	struct pending *early = stalled_request(nodes.b, TENSORFS_OP_VIEW, "w");

	assert_ok(put_pattern(producer, "1", "w", MIB, 2));
	struct pending *late = pending_start(early->fs, TENSORFS_OP_VIEW, "1", "w", NULL);

	relay_resume();
	assert_ok(pending_finish(early));
	struct tensorfs_tensor *either = &early->item.tensor;

	assert_pattern(either->data, either->desc.size, either->desc.size == MIB ? 2 : 1);
	assert_ok(pending_finish(late));
	assert_int_equal(late->item.tensor.desc.size, MIB);
	assert_pattern(late->item.tensor.data, MIB, 2);
	client_disconnect(early->fs);
	assert_settles(nodes.a, MIB);
	assert_settles(nodes.b, MIB);
}

static void step_removed_mid_transfer_cancels_the_reader(void **state)
{
	struct cluster nodes = stalling_pair("w");
	struct child *reader = stalled_reader(nodes.b);

	must(rmdir(at(nodes.a, "1")));
	assert_exit(reader, ECANCELED);
	relay_resume();
	assert_settles(nodes.a, 0);
	assert_settles(nodes.b, 0);
	assert_absent(at(nodes.b, "1/w"));
}

static void edge_value_is_taken_only_when_it_has_arrived_whole(void **state)
{
	struct cluster nodes = stalling_pair(EDGE);
	struct pending *cancelled = stalled_request(nodes.b, TENSORFS_OP_RECV, EDGE);
	struct tensorfs_tensor tensor = { 0 };

	tensorfs_cancel(cancelled->request);
	assert_status(pending_finish(cancelled), -ECANCELED);
	relay_resume();
	assert_ok(tensorfs_recv(cancelled->fs, "1", EDGE, NULL, &tensor));
	assert_pattern(tensor.data, STALLING_SIZE, 1);
	release(cancelled->fs, &tensor);
	assert_settles(nodes.a, 0);
	assert_settles(nodes.b, 0);
}

static void node_stops_cleanly_mid_transfer(void **state)
{
	struct cluster nodes = stalling_pair("w");
	struct child *reader = stalled_reader(nodes.b);

	node_stop(nodes.b);
	assert_in_range(child_wait(reader), 1, SIGNALLED(0));
	relay_resume();
	assert_settles(nodes.a, STALLING_SIZE);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(client_killed_before_publishing_leaks_nothing),
		cmocka_unit_test(client_killed_while_reading_leaks_nothing),
		cmocka_unit_test(stalled_transfer_shows_and_holds_up_nothing_small),
		cmocka_unit_test(reader_killed_mid_transfer_spares_the_other_reader),
		cmocka_unit_test(only_reader_killed_mid_transfer_leaks_nothing),
		cmocka_unit_test(holder_killed_mid_transfer_is_host_down),
		cmocka_unit_test(holder_frozen_mid_transfer_is_given_up_and_comes_back),
		cmocka_unit_test(receiver_killed_mid_transfer_releases_the_pin),
		cmocka_unit_test(broken_connection_never_gives_a_short_file),
		cmocka_unit_test(transfer_without_progress_times_out),
		cmocka_unit_test(key_removed_mid_transfer_does_not_come_back),
		cmocka_unit_test(key_replaced_mid_transfer_gives_one_whole_version),
		cmocka_unit_test(step_removed_mid_transfer_cancels_the_reader),
		cmocka_unit_test(edge_value_is_taken_only_when_it_has_arrived_whole),
		cmocka_unit_test(node_stops_cleanly_mid_transfer),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
