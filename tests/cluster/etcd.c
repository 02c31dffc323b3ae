/* Clusters whose views etcd numbers: forming, and the failures of nodes and of etcd. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/harness/etcd.h"
#include "tests/harness/harness.h"

#define VIEW_KEY etcd_base64("/tensorfs/default/view")

static struct node *member(const struct etcd *etcd)
{
	return node_alone(etcd_flags(etcd, ""));
}

static bool is_fenced(const struct node *node)
{
	return same_text(sys_status(node, "frozen"), "no-lease");
}

static const char *stored_view(const struct etcd *etcd, const char *field)
{
	return etcd_field(etcd_call(etcd, "kv/range", "{\"key\":\"%s\"}", VIEW_KEY), field);
}

static bool has_no_lease(const struct etcd *etcd, const char *incarnation)
{
	const char *key = etcd_base64(format("/tensorfs/default/alive/%s", incarnation));

	return !*etcd_field(etcd_call(etcd, "kv/range", "{\"key\":\"%s\"}", key), "lease");
}

static bool is_described(const struct etcd *etcd, const char *incarnation)
{
	const char *key = etcd_base64(format("/tensorfs/default/node/%s", incarnation));

	return *etcd_field(etcd_call(etcd, "kv/range", "{\"key\":\"%s\"}", key), "value");
}

/* The end of a lease is the only change that the cases which wait for this have made. */
static void await_view_after(const struct node *node, const char *view)
{
	assert_eventually(!same_text(sys_status(node, "view"), view));
}

static void nodes_that_start_together_share_one_view(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *nodes[5];
	struct child *daemons[COUNT_OF(nodes)];

	for (size_t i = 0; i < COUNT_OF(nodes); i++) {
		nodes[i] = node_create(NULL, etcd_flags(etcd, "--expect 5"));
		daemons[i] = node_command(nodes[i], true);
	}
	for (size_t i = 0; i < COUNT_OF(nodes); i++) {
		node_await_start(nodes[i], daemons[i]);
		assert_int_equal(sys_rows(nodes[i], "nodes"), COUNT_OF(nodes));
	}
	exchange_spread(nodes[0], nodes[4], "together");
	for (size_t i = 0; i < COUNT_OF(nodes); i++) {
		assert_eventually(nodes_agree(nodes[0], nodes[i]));
		assert_file_text(at(nodes[i], ".sys/topology"),
				 read_text(at(nodes[0], ".sys/topology")));
		assert_true(sys_metric(nodes[i], "tensorfs_homed_keys") < SPREAD_KEYS);
	}

	const char *incarnation = node_incarnation(nodes[1]);

	assert_true(is_described(etcd, incarnation));
	node_stop(nodes[1]);
	assert_true(has_no_lease(etcd, incarnation));
	assert_false(is_described(etcd, incarnation));
	assert_eventually(sys_rows(nodes[0], "nodes") == COUNT_OF(nodes) - 1);
}

static void prefixes_and_ids_keep_clusters_apart(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = member(etcd);
	struct node *b = node_alone(etcd_flags(etcd, "--cluster-id default/alive"));
	struct node *c = node_create(
		NULL, format("--discovery etcd://%s/other/ --expect 2 --timeout 1", etcd->address));

	assert_contains(node_refusal(c, 1), "only 1 of 2");
	assert_int_equal(sys_rows(a, "nodes"), 1);
	assert_int_equal(sys_rows(b, "nodes"), 1);
}

static const char *partition_of(const struct node *observer, const struct node *node)
{
	return sys_cell(observer, "topology", "NODE", node->name, "PARTITION");
}

static void partitions_outlast_every_node(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = node_alone(etcd_flags(etcd, "--host-id one"));
	struct node *b = node_alone(etcd_flags(etcd, "--host-id two"));

	assert_string_equal(partition_of(b, b), "1");
	node_stop(a);
	node_stop(b);
	node_start(b);
	node_start(a);
	assert_string_equal(partition_of(a, a), "0");
	assert_string_equal(partition_of(a, b), "1");
	node_stop(a);
	node_stop(b);

	struct node *next_job = node_alone(etcd_flags(etcd, "--host-id three"));

	assert_string_equal(partition_of(next_job, next_job), "0");
}

static void waiters_outlive_a_killed_home(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = member(etcd), *b = member(etcd);
	struct child *readers[SPREAD_KEYS / 2];

	for (size_t i = 0; i < COUNT_OF(readers); i++)
		readers[i] = waiter_start(a, format("1/k%zu", i));

	const char *view = sys_status(a, "view");

	node_kill(b);
	await_view_after(a, view);
	publish_spread(a, "after");
	for (size_t i = 0; i < COUNT_OF(readers); i++)
		assert_string_equal(reader_text(readers[i]), "after");
	assert_string_equal(sys_cell(a, "nodes", "NAME", "b", "STATE"), "unreachable");

	node_start(b);
	exchange_spread(b, a, "restarted");
	node_kill(b);
	node_start(b);
	exchange_spread(b, a, "restarted at once");
	assert_int_equal(sys_rows(a, "nodes"), 2);
}

static void frozen_node_answers_nothing_stale_and_keeps_its_tensors(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = member(etcd), *b = member(etcd);
	const char *incarnation = node_incarnation(b);
	struct tensorfs *fs = client_connect(b);

	publish_text(at(b, "1/own"), "kept");
	exchange_spread(a, b, "old");

	const char *view = sys_status(a, "view");

	/*
	 * With its watch broken, and etcd and its peer frozen, only its clock says that it is out.
	 */
	node_freeze(b);
	etcd_kill(etcd);
	etcd_restart(etcd);
	await_view_after(a, view);
	publish_spread(a, "new");
	child_signal(etcd->server, SIGSTOP);
	node_freeze(a);
	node_thaw(b);
	for (int i = 0; i < SPREAD_KEYS; i++)
		assert_status(try_view(fs, "1", format("k%d", i), OPTIONS(.timeout_ms = 10)),
			      -ETIMEDOUT);
	assert_true(is_fenced(b));

	node_thaw(a);
	child_signal(etcd->server, SIGCONT);
	assert_eventually(nodes_agree(a, b));
	assert_spread(b, "new");
	assert_string_equal(node_incarnation(b), incarnation);
	assert_file_text(at(a, "1/own"), "kept");
}

static void frozen_node_that_was_replaced_or_forgotten_stops(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = member(etcd), *ended[] = { member(etcd), member(etcd) };

	node_freeze(ended[0]);
	node_freeze(ended[1]);

	struct node *heir = node_alone(etcd_flags(etcd, "--name b"));

	assert_eventually(!child_wait(child_tensorfs("nodes '%s' --forget c", a->mount)));
	assert_eventually(sys_rows(heir, "nodes") == 2);
	heir->name = "b";
	for (size_t i = 0; i < COUNT_OF(ended); i++) {
		node_thaw(ended[i]);
		assert_exit(ended[i]->daemon, 1);
		assert_contains(child_output(ended[i]->daemon), "while it was away");
		ended[i]->daemon = NULL;
	}
	exchange_spread(heir, a, "heir");
}

static void live_name_live_task_and_another_secret_are_refused(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = node_alone(etcd_flags(etcd, "--task worker:0"));
	const char *view = sys_status(a, "view");
	const char *const cases[][2] = {
		{ "--name a", "the name a is taken" },
		{ "--task worker:0", "give this one its own --task" },
		{ format("--secret-file %s", outside("other")), "another secret" },
	};
	struct child *commands[COUNT_OF(cases)];

	for (size_t i = 0; i < COUNT_OF(cases); i++)
		commands[i] = node_command(node_create(NULL, etcd_flags(etcd, cases[i][0])), false);
	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		assert_exit(commands[i], 1);
		assert_contains(child_output(commands[i]), cases[i][1]);
	}
	assert_string_equal(sys_status(a, "view"), view);
}

static void node_that_disagrees_on_encrypt_does_not_start(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = member(etcd);

	assert_contains(node_refusal(node_create(NULL, etcd_flags(etcd, "--encrypt")), 1),
			"node b has --encrypt, and node a does not");
	exchange_spread(a, member(etcd), "plain");
}

static void secret_is_changed_with_no_stop(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = member(etcd);

	for (int i = 0; i < 2; i++) {
		const char *view = sys_status(a, "view");

		secret_write("secret.next", format("secret number %d", i));
		await_view_after(a, view);
		must(rename(outside("secret.next"), outside("secret")));

		struct node *b = member(etcd);

		exchange_spread(a, b, format("changed%d", i));
		node_stop(b);
		assert_eventually(sys_rows(a, "nodes") == 1);
	}
	assert_false(sys_has_event(a, "restored"));
}

static void newcomer_knows_a_member_that_was_away_while_the_secret_changed(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = node_alone(etcd_flags(etcd, "--network zone1,rack1"));
	struct node *b = node_alone(etcd_flags(etcd, "--network zone1,rack2"));
	const char *incarnation = node_incarnation(b);

	assert_eventually(nodes_agree(a, b));

	const char *view = sys_status(a, "view");

	node_kill(b);
	await_view_after(a, view);
	view = sys_status(a, "view");
	secret_write("secret.next", "the next secret");
	await_view_after(a, view);
	must(rename(outside("secret.next"), outside("secret")));

	struct node *c = member(etcd);

	assert_string_equal(sys_cell(c, "nodes", "NAME", "b", "STATE"), "unreachable");
	assert_contains(read_text(at(c, ".sys/topology")), "zone1,rack2");
	assert_exit(child_tensorfs("nodes '%s' --forget b", c->mount), 0);
	assert_eventually(!is_described(etcd, incarnation));
}

static void description_that_was_altered_is_put_back(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = member(etcd), *b = member(etcd);
	const char *key = etcd_base64(format("/tensorfs/default/node/%s", node_incarnation(b)));
	const char *stray = "00000000000000ff";

	node_kill(b);
	etcd_call(etcd, "kv/put", "{\"key\":\"%s\",\"value\":\"%s\"}", key,
		  etcd_base64("nonsense"));
	etcd_call(etcd, "kv/put", "{\"key\":\"%s\",\"value\":\"%s\"}",
		  etcd_base64(format("/tensorfs/default/node/%s", stray)), etcd_base64("nonsense"));
	assert_eventually(!is_described(etcd, stray));
	assert_becomes(sys_cell(a, "nodes", "NAME", "b", "STATE"), "unreachable");

	struct node *c = member(etcd);

	assert_string_equal(sys_cell(c, "nodes", "NAME", "b", "STATE"), "unreachable");
	assert_false(sys_has_event(a, "restored"));
}

static const char *output_of(const char *command, const struct node *node)
{
	struct child *child = child_tensorfs("%s '%s'", command, node->mount);

	child_wait(child);
	return child_output(child);
}

static void full_quota_shows_in_status_until_it_is_mended(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "--quota-backend-bytes 1048576");
	struct node *a = member(etcd), *b = member(etcd);
	const char *filler = format("{\"key\":\"%s\",\"value\":\"%s\"}", etcd_base64("filler"),
				    repeated('A', 32 * KIB));

	exchange_spread(a, b, "before");
	assert_eventually(strstr(etcd_try_call(etcd, "kv/put", filler), "database space exceeded"));

	/* No view is needed yet, and the nodes go on serving. */
	assert_becomes(sys_status(a, "frozen"), "etcd-full");
	assert_contains(output_of("status", a), "the view is frozen (etcd-full)");
	assert_contains(output_of("status", a), "alarm disarm");
	assert_contains(output_of("doctor", a), "alarm disarm");
	exchange_spread(a, b, "while it is full");
	assert_contains(node_refusal(node_create(NULL, etcd_flags(etcd, "--timeout 1")), 1),
			"alarm disarm");

	const char *view = sys_status(a, "view"), *incarnation = node_incarnation(b);

	node_kill(b);
	assert_eventually(has_no_lease(etcd, incarnation));
	assert_string_equal(sys_status(a, "view"), view);

	/* What etcdctl compact, defrag and alarm disarm do. */
	const char *status = etcd_call(etcd, "maintenance/status", "{}");

	etcd_call(etcd, "kv/compaction", "{\"revision\":%s,\"physical\":true}",
		  etcd_field(status, "revision"));
	etcd_call(etcd, "maintenance/defragment", "{}");
	etcd_call(etcd, "maintenance/alarm",
		  "{\"action\":\"DEACTIVATE\",\"alarm\":\"NOSPACE\",\"memberID\":\"%s\"}",
		  etcd_field(status, "member_id"));
	await_view_after(a, view);
	assert_becomes(sys_status(a, "frozen"), "no");
	exchange_spread(a, member(etcd), "after");
}

static void silent_run_is_set_aside_but_can_wake(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = member(etcd), *b = member(etcd);
	struct node *other = node_alone(etcd_flags(etcd, "--cluster-id other"));
	const char *first = node_incarnation(a), *second = node_incarnation(b);

	publish_text(at(b, "1/own"), "kept");
	node_kill(other);
	node_freeze(a);
	node_freeze(b);
	assert_eventually(has_no_lease(etcd, first) && has_no_lease(etcd, second));

	struct node *c = member(etcd);

	node_alone(etcd_flags(etcd, format("--cluster-id other --secret-file %s", outside("new"))));
	assert_int_equal(sys_rows(c, "nodes"), 1);
	node_thaw(a);
	assert_eventually(nodes_agree(a, c));
	node_thaw(b);
	assert_eventually(nodes_agree(b, c) && nodes_agree(a, b));
	assert_file_text(at(a, "1/own"), "kept");
}

static void homes_wait_while_etcd_is_gone_and_carry_on_after(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = member(etcd), *b = member(etcd);
	struct node *late = node_create(NULL, etcd_flags(etcd, ""));

	exchange_spread(a, b, "before");
	etcd_kill(etcd);

	struct child *daemon = node_command(late, true);

	assert_eventually(is_fenced(a) && is_fenced(b));

	struct child *reader = reader_start(at(b, "1/k0"));

	etcd_restart(etcd);
	assert_string_equal(reader_text(reader), "before");
	node_await_start(late, daemon);
	assert_eventually(nodes_agree(a, late) && nodes_agree(b, late));
	assert_spread(late, "before");
}

static void node_catches_up_past_a_compaction(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = member(etcd);
	struct node *b =
		node_alone(format("--discovery etcd://%s --peer-timeout 30", etcd->address));

	node_freeze(b);
	etcd_kill(etcd);
	etcd_restart(etcd);
	node_stop(a);

	const char *put = etcd_call(etcd, "kv/put", "{\"key\":\"%s\"}",
				    etcd_base64("/tensorfs/default/alive/stray"));

	etcd_call(etcd, "kv/compaction", "{\"revision\":%s}", etcd_field(put, "revision"));
	node_thaw(b);
	assert_eventually(sys_rows(b, "nodes") == 1);
}

static void put_view(const struct etcd *etcd, const char *value)
{
	etcd_call(etcd, "kv/put", "{\"key\":\"%s\",\"value\":\"%s\"}", VIEW_KEY, value);
}

static void members_put_back_a_view_that_is_damaged_or_lost(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "");
	struct node *a = member(etcd);
	const char *without_b = stored_view(etcd, "value");
	struct node *b = member(etcd);
	const char *const values[] = { without_b, etcd_base64("nonsense"), "" };

	exchange_spread(a, b, "kept");
	for (size_t i = 0; i <= COUNT_OF(values); i++) {
		const char *view = sys_status(a, "view");

		if (i < COUNT_OF(values)) {
			put_view(etcd, values[i]);
		} else {
			etcd_kill(etcd);
			etcd->data = outside("empty");
			etcd_restart(etcd);
		}
		await_view_after(a, view);
		assert_eventually(nodes_agree(a, b));
		assert_true(strtoull(sys_status(a, "view"), NULL, 10) > strtoull(view, NULL, 10));
		assert_spread(b, "kept");
	}
	exchange_spread(member(etcd), b, "joined");
}

static void nodes_fail_over_and_one_that_is_cut_off_is_fenced(void **state)
{
	struct etcd *etcd = etcd_cluster(3, "");
	const char *flags =
		format("--discovery etcd://%s,%s,%s,%s --peer-timeout 2", loopback_free_address(),
		       etcd[0].address, etcd[1].address, etcd[2].address);
	struct node *a = node_alone(flags), *b = node_alone(flags), *cut_off = member(&etcd[0]);

	exchange_spread(a, cut_off, "old");

	const char *view = sys_status(a, "view");

	child_signal(etcd[0].server, SIGSTOP);
	await_view_after(a, view);
	assert_eventually(is_fenced(cut_off));
	exchange_spread(a, b, "new");
	child_signal(etcd[0].server, SIGCONT);
	assert_spread(cut_off, "new");

	etcd_kill(&etcd[1]);
	exchange_spread(node_alone(flags), cut_off, "with two of three");
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(nodes_that_start_together_share_one_view),
		cmocka_unit_test(prefixes_and_ids_keep_clusters_apart),
		cmocka_unit_test(partitions_outlast_every_node),
		cmocka_unit_test(waiters_outlive_a_killed_home),
		cmocka_unit_test(frozen_node_answers_nothing_stale_and_keeps_its_tensors),
		cmocka_unit_test(frozen_node_that_was_replaced_or_forgotten_stops),
		cmocka_unit_test(live_name_live_task_and_another_secret_are_refused),
		cmocka_unit_test(node_that_disagrees_on_encrypt_does_not_start),
		cmocka_unit_test(secret_is_changed_with_no_stop),
		cmocka_unit_test(newcomer_knows_a_member_that_was_away_while_the_secret_changed),
		cmocka_unit_test(description_that_was_altered_is_put_back),
		cmocka_unit_test(full_quota_shows_in_status_until_it_is_mended),
		cmocka_unit_test(silent_run_is_set_aside_but_can_wake),
		cmocka_unit_test(homes_wait_while_etcd_is_gone_and_carry_on_after),
		cmocka_unit_test(node_catches_up_past_a_compaction),
		cmocka_unit_test(members_put_back_a_view_that_is_damaged_or_lost),
		cmocka_unit_test(nodes_fail_over_and_one_that_is_cut_off_is_fenced),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
