/* What a node and its peers know after it was killed or stopped, and started again. */
#include <sched.h>
#include <sys/mount.h>

#include "tests/harness/harness.h"

static const char *state_of(const struct node *node, const char *incarnation)
{
	return sys_cell(node, "incarnations", "INCARNATION", incarnation, "STATE");
}

/* Keys are recorded in groups, a moment after they are published. */
static void publish_on_record(const struct node *node, const char *key, size_t size)
{
	publish_pattern(at(node, "1/%s", key), size, 1);
	await_recorded(node);
}

static void restart_after_kill(struct node *node)
{
	node_kill(node);
	node_start(node);
}

static void node_knows_how_each_earlier_incarnation_ended(void **state)
{
	struct node *a = node_alone("");
	const char *crashed = node_incarnation(a);

	restart_after_kill(a);
	const char *stopped = node_incarnation(a);

	node_stop(a);
	node_start(a);
	assert_int_equal(sys_rows(a, "incarnations"), 3);
	assert_string_equal(state_of(a, crashed), "crashed");
	assert_string_equal(state_of(a, stopped), "left");
	assert_string_equal(state_of(a, node_incarnation(a)), "current");
	assert_string_equal(sys_cell(a, "incarnations", "STATE", "current", "ENDED"), "-");
}

static void crash_leaves_a_list_of_the_lost_keys(void **state)
{
	struct node *a = node_alone("");
	const char *crashed = node_incarnation(a);

	publish_on_record(a, "unlinked-in-time", KIB);
	must(unlink(at(a, "1/unlinked-in-time")));
	publish_on_record(a, "precious", MIB);
	restart_after_kill(a);
	assert_int_equal(sys_rows(a, "lost"), 1);
	assert_string_equal(sys_cell(a, "lost", "KEY", "precious", "STEP"), "1");
	assert_string_equal(sys_cell(a, "lost", "KEY", "precious", "SIZE"), "1048576");
	assert_string_equal(sys_cell(a, "lost", "KEY", "precious", "INCARNATION"), crashed);
	assert_settles(a, 0);
}

static void lost_key_is_stale_until_it_is_published_again(void **state)
{
	struct node *a = node_alone("");

	publish_on_record(a, "precious", MIB);
	restart_after_kill(a);
	assert_errno(open(at(a, "1/precious"), O_RDONLY), ESTALE);
	assert_status(try_view(client_connect(a), "1", "precious", NULL), -ESTALE);
	assert_contains(tensorfs_error(), "precious");
	assert_false(exists(at(a, "1/precious")));
	assert_string_equal(listing(at(a, "1")), "");
	write_text(at(a, "1/precious"), "made again");
	assert_file_text(at(a, "1/precious"), "made again");
}

static void clean_stop_forgets_its_keys(void **state)
{
	struct node *a = node_alone("");

	publish_on_record(a, "forgotten", MIB);
	node_stop(a);
	node_start(a);
	assert_int_equal(sys_rows(a, "lost"), 0);
	assert_absent(at(a, "1/forgotten"));
}

static void view_outlives_the_daemon_and_calls_under_way_fail(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);

	assert_ok(put_pattern(fs, "1", "w", MIB, 1));
	struct tensorfs_tensor view = view_on(fs, "1", "w", TENSORFS_HOST);
	struct pending *waiting = pending_start(fs, TENSORFS_OP_VIEW, "1", "never", NULL);

	restart_after_kill(a);
	assert_status(pending_finish(waiting), -ENOTCONN);
	assert_ok(put_pattern(fs, "1", "w", MIB, 2));
	assert_pattern(view.data, MIB, 1);
}

static void key_of_a_killed_node_is_host_down_and_then_stale(void **state)
{
	struct cluster nodes = cluster_pair(QUICK_SUSPICION);
	const char *crashed = node_incarnation(nodes.a);

	publish_on_record(nodes.a, "precious", MIB);
	node_kill(nodes.a);
	assert_errno(open(at(nodes.b, "1/precious"), O_RDONLY), EHOSTDOWN);
	assert_becomes(sys_peer_state(nodes.b, nodes.a), "unreachable");
	node_start(nodes.a);
	assert_errno(open(at(nodes.b, "1/precious"), O_RDONLY), ESTALE);
	assert_false(exists(at(nodes.b, "1/precious")));
	assert_string_equal(state_of(nodes.b, node_incarnation(nodes.a)), "current");
	assert_string_not_equal(state_of(nodes.b, crashed), "current");
	assert_string_not_equal(state_of(nodes.b, crashed), "");
	assert_settles(nodes.b, 0);
}

static void member_that_restarts_reports_its_lost_keys_and_relearns_the_rest(void **state)
{
	struct cluster nodes = cluster_pair(QUICK_SUSPICION);

	publish_pattern(at(nodes.a, "1/survivor"), MIB, 2);
	publish_on_record(nodes.b, "precious", MIB);
	restart_after_kill(nodes.b);
	assert_errno(open(at(nodes.a, "1/precious"), O_RDONLY), ESTALE);
	assert_file_pattern(at(nodes.b, "1/survivor"), MIB, 2);
	assert_int_equal(sys_rows(nodes.a, "nodes"), 2);
}

static void waiter_outlives_the_home_of_its_key(void **state)
{
	struct cluster nodes = cluster_pair(QUICK_SUSPICION);
	struct child *reader = waiter_start(nodes.a, "1/x");

	restart_after_kill(nodes.b);
	write_text(at(nodes.b, "1/x"), "after the restart");
	assert_string_equal(reader_text(reader), "after the restart");
}

static void members_go_on_without_the_lead(void **state)
{
	struct cluster nodes = cluster_trio(QUICK_SUSPICION);

	node_kill(nodes.a);
	write_pattern(at(nodes.b, "1/w"), MIB, 1);
	assert_file_pattern(at(nodes.c, "1/w"), MIB, 1);
	node_start(nodes.a);
	assert_file_pattern(at(nodes.a, "1/w"), MIB, 1);
}

static void frozen_node_comes_back_with_its_tensors(void **state)
{
	struct cluster nodes = cluster_pair(QUICK_SUSPICION);
	const char *incarnation = node_incarnation(nodes.b);

	publish_text(at(nodes.b, "1/x"), "thawed");
	node_freeze(nodes.b);
	assert_becomes(sys_peer_state(nodes.a, nodes.b), "unreachable");
	node_thaw(nodes.b);
	assert_becomes(sys_peer_state(nodes.a, nodes.b), "up");
	assert_string_equal(node_incarnation(nodes.b), incarnation);
	assert_file_text(at(nodes.a, "1/x"), "thawed");
}

static void damaged_state_is_set_aside_and_the_member_joins_again(void **state)
{
	struct cluster nodes = cluster_pair(QUICK_SUSPICION);

	publish_pattern(at(nodes.a, "1/survivor"), MIB, 2);
	node_kill(nodes.b);
	must(truncate(format("%s/data.mdb", nodes.b->state), (off_t)(12 * KIB)));
	node_start(nodes.b);
	assert_true(
		sys_has_event(nodes.b, format("set aside as %s/damaged-1.mdb", nodes.b->state)));
	assert_int_equal(size_of(format("%s/damaged-1.mdb", nodes.b->state)), 12 * KIB);
	assert_file_pattern(at(nodes.b, "1/survivor"), MIB, 2);
	publish_on_record(nodes.b, "precious", MIB);
	restart_after_kill(nodes.b);
	assert_int_equal(sys_rows(nodes.b, "lost"), 1);
	assert_false(sys_has_event(nodes.b, "set aside"));
}

static struct node *node_on_small_disk(void)
{
	if (unshare(CLONE_NEWNS) != 0)
		skip_because("no mount namespace can be made: %s", strerror(errno));
	must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));

	struct node *a = node_create(NULL, "");

	shell("mkdir -p %s", a->state);
	must(mount("tmpfs", a->state, "tmpfs", 0, "size=1m"));
	return a;
}

static void fill_disk(const struct node *node)
{
	assert_int_equal(write_error(format("%s/filler", node->state), 2 * MIB), ENOSPC);
}

static void assert_serves_and_recovers(struct node *node)
{
	struct tensorfs *fs = client_connect(node);

	for (int i = 0; i < 200; i++)
		assert_ok(put_text(fs, "1", format("%s%d", repeated('k', 200), i), "served"));
	assert_eventually(sys_has_event(node, "see whether that disk is full"));
	assert_ok(put_pattern(fs, "1", "w", MIB, 1));
	assert_key_pattern(fs, "1", "w", MIB, 1);
	must(unlink(format("%s/filler", node->state)));
	publish_on_record(node, "precious", MIB);
	assert_eventually(sys_has_event(node, "can be written again"));
	restart_after_kill(node);
	assert_string_equal(sys_cell(node, "lost", "KEY", "precious", "STEP"), "1");
	assert_false(sys_has_event(node, "set aside"));
}

static void new_node_starts_on_a_full_disk(void **state)
{
	struct node *a = node_on_small_disk();

	fill_disk(a);
	node_start(a);
	assert_serves_and_recovers(a);
}

static void node_restarts_on_a_full_disk_and_knows_what_it_lost(void **state)
{
	struct node *a = node_on_small_disk();

	node_start(a);
	publish_on_record(a, "earlier", MIB);
	fill_disk(a);
	restart_after_kill(a);
	assert_int_equal(sys_rows(a, "lost"), 1);
	assert_serves_and_recovers(a);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(node_knows_how_each_earlier_incarnation_ended),
		cmocka_unit_test(crash_leaves_a_list_of_the_lost_keys),
		cmocka_unit_test(lost_key_is_stale_until_it_is_published_again),
		cmocka_unit_test(clean_stop_forgets_its_keys),
		cmocka_unit_test(view_outlives_the_daemon_and_calls_under_way_fail),
		cmocka_unit_test(key_of_a_killed_node_is_host_down_and_then_stale),
		cmocka_unit_test(member_that_restarts_reports_its_lost_keys_and_relearns_the_rest),
		cmocka_unit_test(waiter_outlives_the_home_of_its_key),
		cmocka_unit_test(members_go_on_without_the_lead),
		cmocka_unit_test(frozen_node_comes_back_with_its_tensors),
		cmocka_unit_test(damaged_state_is_set_aside_and_the_member_joins_again),
		cmocka_unit_test(new_node_starts_on_a_full_disk),
		cmocka_unit_test(node_restarts_on_a_full_disk_and_knows_what_it_lost),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
