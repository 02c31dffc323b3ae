/* tensorfs status: the reasons that it gives for waits other than for a key. */
#include "tests/fixtures/observing.h"

/* Waits until the report has a waiter for that reason, with `words` in its sentence. */
static json_t *await_reason(const struct node *node, const char *reason, const char *words)
{
	for (int64_t until_ms = deadline_ms();; check_deadline(PLACE(words), until_ms)) {
		struct child *command = child_tensorfs("status %s --json", node->mount);
		json_t *report = parse_json(output_of(command, child_wait(command))), *waiter;
		size_t i;

		json_array_foreach (json_object_get(report, "waiters"), i, waiter) {
			if (same_text(text_in(waiter, "reason"), reason) &&
			    strstr(text_in(waiter, "why"), words)) {
				assert_true(number_in(report, "waiter_count") >= 1);
				return waiter;
			}
		}
	}
}

/* What a process of its own does with the key 7/w. */
struct act {
	struct node *node;
	int (*run)(struct tensorfs *fs);
};

static int run_act(void *argument)
{
	const struct act *act = argument;

	return -act->run(client_connect(act->node));
}

static struct child *act_start(struct node *node, int (*run)(struct tensorfs *fs))
{
	return child_fork(run_act, &(struct act){ node, run });
}

static int put_when_there_is_room(struct tensorfs *fs)
{
	struct tensorfs_tensor tensor = host_bytes(scratch(3 * MIB), 3 * MIB);

	return tensorfs_put(fs, "7", "w", &tensor, OPTIONS(.flags = TENSORFS_WAIT_FOR_ROOM));
}

static void a_put_that_waits_for_room_names_its_key_and_the_pool(void **state)
{
	struct node *a = node_alone("--host-memory 4M");

	publish_pattern(at(a, "6/w"), 2 * MIB, 1);

	struct child *putter = act_start(a, put_when_there_is_room);
	json_t *waiter =
		await_reason(a, "no-room", "no room for 3 MiB: 2 MiB of the host pool's 4 MiB");

	assert_int_equal(number_in(waiter, "pid"), putter->pid);
	assert_string_equal(text_in(waiter, "step"), "7");
	assert_string_equal(text_in(waiter, "key"), "w");
	assert_string_equal(sys_status(a, "waiters"), "0");
	assert_string_equal(sys_status(a, "other-waiters"), "1");
	must(rmdir(at(a, "6")));
	assert_exit(putter, 0);
	assert_contains(output_of(child_tensorfs("status %s", a->mount), 0), "Waiters: none");
}

static int view_when_there_is_room(struct tensorfs *fs)
{
	return try_view(fs, "7", "w", OPTIONS(.flags = TENSORFS_WAIT_FOR_ROOM));
}

static void a_read_that_waits_for_room_says_so(void **state)
{
	struct cluster nodes = cluster_pair("--host-memory 4M");

	publish_pattern(at(nodes.a, "7/w"), 3 * MIB, 1);
	publish_pattern(at(nodes.b, "6/w"), 2 * MIB, 1);

	struct child *reader = act_start(nodes.b, view_when_there_is_room);

	assert_string_equal(text_in(await_reason(nodes.a, "no-room", "no room"), "node"), "b");
	must(rmdir(at(nodes.b, "6")));
	assert_exit(reader, 0);
}

static int put_small(struct tensorfs *fs)
{
	return put_text(fs, "7", "w", "v");
}

static void a_put_that_waits_for_copies_counts_the_nodes(void **state)
{
	struct node *a = node_lead("--copies 2");
	struct child *putter = act_start(a, put_small);
	json_t *waiter = await_reason(a, "copies", "too few nodes have a copy yet; 1 node is up");

	assert_int_equal(number_in(waiter, "pid"), putter->pid);
	assert_string_equal(text_in(waiter, "key"), "w");
	node_join(a, "");
	assert_exit(putter, 0);
}

static int add_one(struct tensorfs *fs)
{
	return tensorfs_add(fs, "7", "counter", 1, NULL, &(int64_t){ 0 });
}

static void a_counter_that_times_out_for_want_of_copies_names_them(void **state)
{
	struct tensorfs *fs = client_connect(node_lead("--copies 2"));

	assert_int_equal(
		tensorfs_add(fs, "7", "counter", 1, OPTIONS(.timeout_ms = 300), &(int64_t){ 0 }),
		-ETIMEDOUT);
	assert_contains(tensorfs_error(), "waits until the new value has its `copies`");
}

static void whatever_a_frozen_node_is_asked_names_it(void **state)
{
	static const char *const calls[] = { "publish",		  "atomic operation", "removal",
					     "reservation",	  "lookup",	      "listing",
					     "change of the step" };
	struct cluster nodes = cluster_pair(NO_SUSPICION);
	struct tensorfs *fs = client_connect(nodes.a);

	assert_ok(put_text(fs, "7", "old", "v"));
	node_freeze(nodes.b);

	struct child *children[] = { act_start(nodes.a, put_small), act_start(nodes.a, add_one),
				     child_shell("ls %s", nodes.a->mount),
				     child_shell("echo stop > %s", at(nodes.a, "8/.abort")) };
	struct pending *requests[] = { pending_start(fs, TENSORFS_OP_UNLINK, "7", "old", NULL),
				       pending_start(fs, TENSORFS_OP_RESERVE, "7", "name", NULL),
				       pending_start(fs, TENSORFS_OP_STAT, "7", "absent", NULL) };

	for (size_t i = 0; i < COUNT_OF(calls); i++)
		await_reason(nodes.a, "unanswered",
			     format("its %s waits for node b; no answer from b", calls[i]));
	node_thaw(nodes.b);
	for (size_t i = 0; i < COUNT_OF(children); i++)
		assert_exit(children[i], 0);
	for (size_t i = 0; i < COUNT_OF(requests); i++)
		assert_int_equal(pending_finish(requests[i]), i < 2 ? 0 : -ENOENT);
}

static int share_and_withdraw(struct tensorfs *fs)
{
	struct tensorfs_item item = { .key = "w" };
	struct tensorfs_request *share;
	void *bytes = scratch(STALLING_SIZE);

	pattern_fill(bytes, STALLING_SIZE, 1, 0);
	item.tensor = host_bytes(bytes, STALLING_SIZE);
	assert_ok(tensorfs_share(fs, "7", &item, 1, NULL, &share));
	assert_eventually(exists(outside("withdraw")));
	return tensorfs_withdraw(share, NULL);
}

static void a_withdrawal_waits_for_its_reader(void **state)
{
	struct node *a = node_lead(format("%s " NO_SUSPICION, relay_flags()));
	struct node *b = node_join(a, NO_SUSPICION);
	struct child *sharer = act_start(a, share_and_withdraw);

	relay_stall();

	struct child *reader = pattern_reader_start(at(b, "7/w"), STALLING_SIZE, 1);

	relay_await_stall();
	write_text(outside("withdraw"), "");

	json_t *waiter = await_reason(b, "withdrawing", "the reads that are under way");

	assert_int_equal(number_in(waiter, "pid"), sharer->pid);
	assert_string_equal(text_in(waiter, "key"), "w");
	relay_resume();
	assert_exit(reader, 0);
	assert_exit(sharer, 0);
}

static void a_hand_over_names_the_keys_that_hold_it_up(void **state)
{
	struct node *a = node_lead(NO_SUSPICION);
	struct node *b =
		node_join(a, format("%s --handover-timeout 600 " NO_SUSPICION, relay_flags()));

	publish_pattern(at(b, "7/w"), STALLING_SIZE, 1);
	relay_stall();

	struct child *stop = child_tensorfs("umount %s", b->mount);

	assert_string_equal(text_in(await_reason(a, "handing-over", "no other has a copy"), "key"),
			    "w");
	assert_string_equal(text_in(await_reason(a, "handing-over", "the node stops once"), "node"),
			    "b");
	relay_resume();
	assert_exit(stop, 0);
	node_await_stop(b);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(a_put_that_waits_for_room_names_its_key_and_the_pool),
		cmocka_unit_test(a_read_that_waits_for_room_says_so),
		cmocka_unit_test(a_put_that_waits_for_copies_counts_the_nodes),
		cmocka_unit_test(a_counter_that_times_out_for_want_of_copies_names_them),
		cmocka_unit_test(whatever_a_frozen_node_is_asked_names_it),
		cmocka_unit_test(a_withdrawal_waits_for_its_reader),
		cmocka_unit_test(a_hand_over_names_the_keys_that_hold_it_up),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
