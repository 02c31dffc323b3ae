/* tensorfs status */
#include "tests/fixtures/observing.h"

#define NOT_ALL_UP 3

static json_t *report_of(const struct node *node, int status)
{
	return parse_json(output_of(child_tensorfs("status %s --json", node->mount), status));
}

static json_t *entry_of(const json_t *report, const char *list, const char *name, const char *text)
{
	json_t *entry = find_in(json_object_get(report, list), name, text);

	if (!entry)
		fail_because("no entry of %s has the %s '%s'", list, name, text);
	return entry;
}

static json_t *waiter_for(const struct node *observer, const char *key)
{
	return entry_of(report_of(observer, 0), "waiters", "key", key);
}

static void an_unpublished_key_comes_with_its_waiter_and_the_nearest_names(void **state)
{
	struct cluster nodes = cluster_trio("");
	struct child *cat = child_shell("exec cat %s", at(nodes.c, "7/layer12.wieght"));

	publish_text(at(nodes.b, "7/layer12.weight"), "x");
	publish_text(at(nodes.b, "7/layer1.weight"), "x");
	publish_text(at(nodes.b, "7/optimizer_state"), "x");
	publish_text(at(nodes.b, "6/layer12.wieght"), "x");
	await_waiters(nodes.c, 1);

	json_t *waiter = waiter_for(nodes.a, "layer12.wieght");

	assert_string_equal(text_in(waiter, "node"), "c");
	assert_int_equal(number_in(waiter, "pid"), cat->pid);
	assert_string_equal(text_in(waiter, "command"), "cat");
	assert_string_equal(text_in(waiter, "step"), "7");
	assert_string_equal(text_in(waiter, "reason"), "unpublished");
	assert_string_equal(
		text_in(waiter, "why"),
		"nobody has published it; nearest: 6/layer12.wieght, 7/layer12.weight, 7/layer1.weight");
	assert_int_equal(json_array_size(json_object_get(waiter, "nearest")), 3);
	assert_eventually(number_in(waiter_for(nodes.a, "layer12.wieght"), "age") > 0);
}

static void a_group_names_the_rank_that_it_waits_for(void **state)
{
	struct node *a = node_alone("");

	child_tensorfs("barrier %s --rank 0 --size 2", at(a, "7"));
	assert_eventually(strstr(output_of(child_tensorfs("status %s", a->mount), 0),
				 "the group's greeting waits for rank 1"));
}

static void a_writer_is_named_while_it_writes_and_after_it_is_killed(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct child *writer = writer_start(at(nodes.a, "7/w"), MIB, 1);
	const char *who = format("(pid %d) on a", writer->pid);

	waiter_start(nodes.b, "7/w");
	assert_string_equal(text_in(waiter_for(nodes.b, "w"), "reason"), "writing");
	assert_contains(text_in(waiter_for(nodes.b, "w"), "why"), who);
	child_kill(writer);
	assert_becomes(text_in(waiter_for(nodes.b, "w"), "reason"), "producer-died");
	assert_contains(text_in(waiter_for(nodes.b, "w"), "why"), format("%s was killed", who));
}

static void a_write_that_failed_gives_its_cause_until_the_step_is_removed(void **state)
{
	struct node *a = node_alone("--host-memory 1M");

	assert_int_equal(write_error(at(a, "7/w"), 4 * MIB), ENOSPC);
	struct child *waiter = waiter_start(a, "7/w");

	assert_string_equal(text_in(waiter_for(a, "w"), "reason"), "producer-failed");
	assert_contains(text_in(waiter_for(a, "w"), "why"), "--host-memory");
	must(rmdir(at(a, "7")));
	assert_exit(waiter, ECANCELED);
	waiter_start(a, "7/w");
	assert_string_equal(text_in(waiter_for(a, "w"), "reason"), "unpublished");
}

static void a_transfer_that_is_held_up_shows_at_both_ends(void **state)
{
	struct node *a = node_lead(format("%s " NO_SUSPICION, relay_flags()));
	struct node *b = node_join(a, NO_SUSPICION);

	publish_pattern(at(a, "1/w"), STALLING_SIZE, 1);
	relay_stall();
	struct child *reader = pattern_reader_start(at(b, "1/w"), STALLING_SIZE, 1);

	relay_await_stall();
	json_t *report = report_of(b, 0), *pin = entry_of(report, "pins", "kind", "sending");
	json_t *waiter = entry_of(report, "waiters", "key", "w");

	assert_string_equal(text_in(waiter, "reason"), "in-transit");
	assert_contains(text_in(waiter, "why"), "in transit from a over tcp, ");
	assert_contains(text_in(waiter, "why"), "% of 32 MiB");
	assert_string_equal(text_in(pin, "peer"), "b");
	assert_string_equal(text_in(pin, "key"), "w");
	relay_resume();
	assert_exit(reader, 0);
}

static void an_edge_names_the_task_that_is_missing(void **state)
{
	struct node *a = node_alone("--task worker:0");
	struct pending *receive = pending_start(client_connect(a), TENSORFS_OP_RECV, "1",
						edge_key(5, "CPU:0", "*", 0, "CPU:0", "x"), NULL);

	await_waiters(a, 1);
	assert_contains(text_in(entry_of(report_of(a, 0), "waiters", "reason", "no-home"), "why"),
			"task worker:5");
	tensorfs_request_free(receive->request);
}

static int add_to_twelve_counters(void *node)
{
	struct tensorfs *fs = client_connect(node);
	int64_t sum;

	for (int i = 0; i < 12; i++) {
		assert_ok(tensorfs_add(fs, "1", format("c%d", i), 1, NULL, &sum));
		assert_int_equal(sum, 1001);
	}
	return EXIT_SUCCESS;
}

static void a_counter_waits_for_the_paused_member_that_has_it(void **state)
{
	struct cluster nodes = cluster_trio(QUICK_SUSPICION);
	struct tensorfs *fs = client_connect(nodes.a);

	for (int i = 0; i < 12; i++)
		assert_ok(tensorfs_add(fs, "1", format("c%d", i), 1000, NULL, &(int64_t){ 0 }));
	const char *view = sys_status(nodes.a, "view");

	node_freeze(nodes.c);
	assert_eventually(!same_text(sys_status(nodes.a, "view"), view));
	struct child *adder = child_fork(add_to_twelve_counters, nodes.a);

	assert_eventually(strstr(read_text(at(nodes.a, ".sys/waiting")), "waiting-for-member"));
	assert_contains(text_in(entry_of(report_of(nodes.a, NOT_ALL_UP), "waiters", "reason",
					 "silent-member"),
				"why"),
			"does not answer: c;");
	node_thaw(nodes.c);
	assert_exit(adder, 0);
}

static void a_wait_for_a_newer_value_blames_no_home(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);
	struct tensorfs_item item = { .key = "w" };
	struct tensorfs_request *request;

	assert_ok(put_text(fs, "1", "w", "old"));
	assert_ok(tensorfs_start(fs, TENSORFS_OP_WAIT, "1", &item, 1, NULL, &request));
	assert_ok(tensorfs_wait(request));
	tensorfs_request_free(request);
	assert_ok(tensorfs_start(fs, TENSORFS_OP_WAIT, "1", &item, 1,
				 OPTIONS(.flags = TENSORFS_CHANGED), &request));
	await_waiters(a, 1);
	assert_contains(text_in(waiter_for(a, "w"), "why"), "it wants a newer value");
	tensorfs_request_free(request);
}

/* The lead is the home of no key, and nobody ever gives a node up here. */
static void a_frozen_home_is_named_and_holds_nothing_up(void **state)
{
	struct cluster nodes = cluster_pair(NO_SUSPICION);

	waiter_start(nodes.a, "7/w");
	node_freeze(nodes.b);
	json_t *report = report_of(nodes.a, NOT_ALL_UP);

	assert_string_equal(text_in(entry_of(report, "nodes", "name", "b"), "state"), "silent");
	assert_string_equal(text_in(entry_of(report, "waiters", "key", "w"), "why"),
			    "its home, node b, does not answer");
	node_thaw(nodes.b);
	assert_eventually(!child_wait(child_tensorfs("status %s", nodes.a->mount)));
}

static void a_dead_node_is_suspected_and_then_known_to_have_lost_the_key(void **state)
{
	struct cluster nodes = cluster_pair("");

	/* It is the only holder and the home, so no other node knows of the key. */
	publish_text(at(nodes.b, "7/gradient"), "x");
	await_recorded(nodes.b);
	node_kill(nodes.b);
	assert_becomes(sys_peer_state(nodes.a, nodes.b), "unreachable");
	waiter_start(nodes.a, "7/gradient");
	assert_becomes(
		text_in(entry_of(report_of(nodes.a, NOT_ALL_UP), "waiters", "node", "a"), "why"),
		"nobody has published it; its producer may have died: no answer from b");
	node_start(nodes.b);
	assert_becomes(text_in(waiter_for(nodes.a, "gradient"), "why"),
		       "its producer died: node b restarted or left with the only copy");
}

static void pins_are_summed_by_process_and_outlive_their_key(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);

	assert_ok(put_pattern(fs, "1", "small", MIB, 1));
	assert_ok(put_pattern(fs, "1", "large", 3 * MIB, 1));
	view_on(fs, "1", "small", TENSORFS_HOST);
	view_on(fs, "1", "large", TENSORFS_HOST);
	json_t *pin = entry_of(report_of(a, 0), "pins", "kind", "view");

	assert_int_equal(number_in(pin, "pid"), getpid());
	assert_int_equal(number_in(pin, "tensors"), 2);
	assert_int_equal(number_in(pin, "size"), 4 * MIB);
	assert_string_equal(text_in(pin, "key"), "large");
	must(unlink(at(a, "1/large")));
	assert_contains(output_of(child_tensorfs("status %s", a->mount), 0),
			"4 MiB  (no key has it now)");
}

static void a_large_batch_leaves_room_for_other_waiters(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs_request *batch;

	assert_ok(tensorfs_start(client_connect(a), TENSORFS_OP_VIEW, "1", items_make(5000), 5000,
				 NULL, &batch));
	await_waiters(a, 5000);
	waiter_start(a, "1/lone");
	assert_int_equal(number_in(report_of(a, 0), "waiter_count"), 5001);
	assert_string_equal(text_in(waiter_for(a, "lone"), "reason"), "unpublished");
	assert_contains(output_of(child_tensorfs("status %s", a->mount), 0),
			"Waiters: the oldest 16 of 5001");
	tensorfs_request_free(batch);
}

static void what_users_wrote_stays_plain_text(void **state)
{
	struct cluster nodes = cluster_pair("");

	publish_text(at(nodes.b, "1/" NASTY "2"), "x");
	write_text(at(nodes.b, "2/.abort"), NASTY);
	waiter_start(nodes.b, "1/" NASTY);

	const char *text = output_of(child_tensorfs("status %s", nodes.a->mount), 0);
	const char *json = output_of(child_tensorfs("status %s --json", nodes.a->mount), 0);

	assert_contains(text, "1/" NASTY_SHOWN " ");
	assert_contains(text, "nearest: 1/" NASTY_SHOWN "2\n");
	assert_contains(text, "2     " NASTY_SHOWN "\n");
	assert_null(strpbrk(text, "\033\xff\x9b"));
	assert_null(strpbrk(json, "\033\xff\x9b\xe6"));
	entry_of(parse_json(json), "waiters", "key", NASTY_IN_JSON);
	entry_of(parse_json(json), "aborted", "reason", NASTY_IN_JSON);
}

static const char *on_a_terminal(const struct node *node, const char *variables)
{
	struct terminal *terminal = terminal_start(
		24, 80, format("%s \"$TENSORFS_BIN\" status %s", variables, node->mount));

	assert_exit(terminal->command, 0);
	assert_eventually(strstr(terminal_text(terminal), "none\r\n"));
	return terminal_text(terminal);
}

static void colour_is_for_terminals_that_want_it(void **state)
{
	struct node *a = node_alone("");

	assert_contains(on_a_terminal(a, ""), "\033[32m1 of 1 up\033[0m");
	assert_null(strchr(on_a_terminal(a, "NO_COLOR=1"), '\033'));
	assert_null(strchr(on_a_terminal(a, "TERM=dumb"), '\033'));
}

static void each_command_has_help_and_explains_a_mistake(void **state)
{
	static const char *const commands[] = { "status", "top", "trace", "doctor" };

	for (size_t i = 0; i < COUNT_OF(commands); i++) {
		const char *name = commands[i];

		assert_contains(output_of(child_tensorfs("%s --help", name), 0),
				format("Example:\n\n  tensorfs %s ", name));
		assert_contains(output_of(child_tensorfs("%s --bogus", name), 2),
				"no option --bogus");
		assert_contains(output_of(child_tensorfs("%s x y", name), 2), "'y' is a second");
		assert_contains(output_of(child_tensorfs("%s %s", name, case_folder()), 1),
				"no tensorfs is mounted at");
	}
	assert_contains(output_of(child_tensorfs("top --interval 0"), 2), "from 0.1 to 3600");
	assert_contains(output_of(child_tensorfs("trace --seconds soon"), 2), "not 'soon'");
}

static void a_dead_mount_and_a_full_disk_are_failures(void **state)
{
	struct node *a = node_alone("");

	assert_contains(output_of(child_tensorfs("status %s >/dev/full", a->mount), 1),
			"cannot write the output");
	node_kill(a);
	assert_contains(output_of(child_tensorfs("status %s", a->mount), 1), "has died");
}

static void steps_are_summed_over_the_nodes_with_their_hits_and_misses(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *a = client_connect(nodes.a), *b = client_connect(nodes.b);
	size_t matched;

	assert_ok(tensorfs_configure(a, "kv", "cache=1 quota=1G", NULL, NULL));
	put_each(a, "kv", 3, MIB);
	assert_ok(put_pattern(b, "kv", "own", MIB, 1));
	put_each(b, "7", 1, MIB);
	view_on(a, "kv", "k0", TENSORFS_HOST);
	view_on(b, "kv", "k1", TENSORFS_HOST);
	assert_ok(tensorfs_match(b, "kv", (const char *[]){ "absent" }, 1, NULL, &matched));

	json_t *report = report_of(nodes.a, 0), *node = entry_of(report, "nodes", "name", "a");
	json_t *step = json_array_get(json_object_get(report, "steps"), 0);
	const char *text = shell("\"$TENSORFS_BIN\" status %s | tr -s ' '", nodes.a->mount);

	assert_string_equal(text_in(step, "step"), "kv");
	assert_int_equal(number_in(step, "host"), 4 * MIB);
	assert_int_equal(number_in(step, "hits"), 2);
	assert_int_equal(number_in(step, "misses"), 1);
	assert_int_equal(number_in(entry_of(report, "steps", "step", "7"), "kept"), MIB);
	assert_int_equal(number_in(node, "keys"), 0);
	assert_int_equal(number_in(node, "cached_keys"), 3);
	assert_true(json_is_null(json_object_get(node, "spill")));
	assert_string_equal(sys_cell(nodes.a, "memory", "SPACE", "disk", "USED"), "");
	assert_contains(text,
			"\nkv cache 1 GiB - 4 MiB - - 2 1 0\n7 plain - - 1 MiB - 1 MiB - - 0\n");
	assert_contains(text, " 3 0 3 MiB of ");
	assert_contains(text, " HOST GPU TRANSPORTS\n");
}

static void a_spill_file_shows_beside_the_pools(void **state)
{
	struct node *a = node_alone(format("--host-memory 4M %s", spill_flags("8M")));
	struct tensorfs *fs = client_connect(a);

	make_cache(fs, "kv");
	put_each(fs, "kv", 20, MIB);

	json_t *report = report_of(a, 0), *node = entry_of(report, "nodes", "name", "a");
	json_t *spill = json_object_get(node, "spill"),
	       *step = entry_of(report, "steps", "step", "kv");

	assert_int_equal(json_array_size(json_object_get(node, "pools")), 1);
	assert_string_equal(text_in(spill, "folder"), outside("spill"));
	assert_int_equal(number_in(spill, "capacity"), 8 * MIB);
	assert_string_equal(sys_status(a, "spill-size"), format("%zu", 8 * MIB));
	assert_true(number_in(spill, "used") >= 4 * MIB);
	assert_true(number_in(step, "disk") >= 4 * MIB);
	assert_true(number_in(step, "evictions") >= 8);
	assert_contains(output_of(child_tensorfs("status %s", a->mount), 0), " MiB of 8 MiB ");
}

static void a_node_names_its_largest_steps_and_sums_the_rest(void **state)
{
	const size_t count = 600, named = 256, rest = count - named;
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);

	/* Step N has N bytes, and they come in no order. */
	for (size_t i = 0; i < count; i++)
		put_each(fs, format("%zu", i * 7 % count + 1), 1, i * 7 % count + 1);

	json_t *report = report_of(a, 0), *steps = json_object_get(report, "steps");

	assert_int_equal(json_array_size(steps), named);
	for (size_t i = 0; i < named; i++)
		assert_int_equal(number_in(json_array_get(steps, i), "host"), count - i);
	assert_int_equal(number_in(json_object_get(report, "other_steps"), "host"),
			 rest * (rest + 1) / 2);
	assert_contains(output_of(child_tensorfs("status %s", a->mount), 0),
			"Steps: the largest 16 of 600\n");
	assert_int_equal(sys_rows(a, "steps"), count);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(an_unpublished_key_comes_with_its_waiter_and_the_nearest_names),
		cmocka_unit_test(a_group_names_the_rank_that_it_waits_for),
		cmocka_unit_test(a_writer_is_named_while_it_writes_and_after_it_is_killed),
		cmocka_unit_test(a_write_that_failed_gives_its_cause_until_the_step_is_removed),
		cmocka_unit_test(a_transfer_that_is_held_up_shows_at_both_ends),
		cmocka_unit_test(an_edge_names_the_task_that_is_missing),
		cmocka_unit_test(a_counter_waits_for_the_paused_member_that_has_it),
		cmocka_unit_test(a_wait_for_a_newer_value_blames_no_home),
		cmocka_unit_test(a_frozen_home_is_named_and_holds_nothing_up),
		cmocka_unit_test(a_dead_node_is_suspected_and_then_known_to_have_lost_the_key),
		cmocka_unit_test(pins_are_summed_by_process_and_outlive_their_key),
		cmocka_unit_test(a_large_batch_leaves_room_for_other_waiters),
		cmocka_unit_test(what_users_wrote_stays_plain_text),
		cmocka_unit_test(colour_is_for_terminals_that_want_it),
		cmocka_unit_test(each_command_has_help_and_explains_a_mistake),
		cmocka_unit_test(a_dead_mount_and_a_full_disk_are_failures),
		cmocka_unit_test(steps_are_summed_over_the_nodes_with_their_hits_and_misses),
		cmocka_unit_test(a_spill_file_shows_beside_the_pools),
		cmocka_unit_test(a_node_names_its_largest_steps_and_sums_the_rest),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
