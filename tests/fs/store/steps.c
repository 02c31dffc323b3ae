/* Steps: how they come to be, time out, expire, are aborted and are removed. */
#include "tests/harness/harness.h"

static bool lists_step(const struct node *node, const char *step)
{
	return strstr(format(" %s ", listing(node->mount)), format(" %s ", step)) != NULL;
}

static void numbered_step_exists_unasked_but_is_listed_only_in_use(void **state)
{
	struct cluster nodes = cluster_pair("");

	assert_true(exists(at(nodes.a, "12")));
	assert_string_equal(listing(at(nodes.a, "12")), "");
	assert_false(lists_step(nodes.a, "12"));
	publish_text(at(nodes.a, "12/x"), "x");
	assert_true(lists_step(nodes.b, "12"));
	must(unlink(at(nodes.a, "12/x")));
	assert_eventually(!lists_step(nodes.a, "12") && !lists_step(nodes.b, "12"));
}

static void step_is_listed_while_it_has_a_waiter(void **state)
{
	struct node *a = node_alone("");
	struct child *reader = waiter_start(a, "12/x");

	assert_true(lists_step(a, "12"));
	child_kill(reader);
	assert_eventually(!lists_step(a, "12"));
}

static void numbered_step_made_by_mkdir_is_listed_while_empty(void **state)
{
	if (geteuid() != 0)
		skip_because(
			"mkdir of a name that exists unasked needs a daemon with ptrace rights");
	struct node *a = node_alone("");

	must(mkdir(at(a, "12"), 0755));
	assert_true(lists_step(a, "12"));
}

static void named_step_is_made_by_mkdir_for_all_nodes(void **state)
{
	struct cluster nodes = cluster_pair("");

	assert_false(exists(at(nodes.b, "llama-v3")));
	assert_errno(open(at(nodes.b, "llama-v3/x"), O_RDONLY), ENOENT);
	assert_int_equal(write_error(at(nodes.b, "llama-v3/x"), 1), ENOENT);
	must(mkdir(at(nodes.a, "llama-v3"), 0755));
	assert_true(lists_step(nodes.b, "llama-v3"));
	assert_errno(mkdir(at(nodes.b, "llama-v3"), 0755), EEXIST);
	write_text(at(nodes.b, "llama-v3/x"), "named");
	assert_file_text(at(nodes.a, "llama-v3/x"), "named");
}

static void named_step_is_made_by_first_use_of_the_library(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct pending *view =
		pending_start(client_connect(nodes.b), TENSORFS_OP_VIEW, "run-9", "x", NULL);

	await_waiters(nodes.b, 1);
	assert_ok(put_text(client_connect(nodes.a), "run-9", "x", "made"));
	assert_string_equal(pending_text(view), "made");
	assert_file_text(at(nodes.b, "run-9/x"), "made");
}

static void node_that_joins_later_learns_the_steps(void **state)
{
	struct node *a = node_lead("");

	must(mkdir(at(a, "named"), 0755));
	publish_text(at(a, "named/x"), "early");
	assert_ok(tensorfs_abort(client_connect(a), "5", "failed early"));
	struct node *b = node_join(a, "");

	assert_file_text(at(b, "named/x"), "early");
	assert_errno(open(at(b, "5/x"), O_RDONLY), ECANCELED);
}

static void steps_keep_their_keys_apart(void **state)
{
	struct node *a = node_alone("");

	publish_text(at(a, "1/x"), "one");
	publish_text(at(a, "11/x"), "eleven");
	must(rmdir(at(a, "1")));
	assert_absent(at(a, "1/x"));
	assert_file_text(at(a, "11/x"), "eleven");
}

static void only_steps_lie_in_the_root(void **state)
{
	struct node *a = node_alone("");

	assert_int_not_equal(write_error(at(a, "loose"), 1), 0);
	assert_false(exists(at(a, "loose")));
	assert_errno(symlink("1", at(a, "latest")), EPERM);
}

static void rmdir_removes_a_step_everywhere_and_cancels_its_waiters(void **state)
{
	struct cluster nodes = cluster_trio("");
	struct child *reader = waiter_start(nodes.b, "1/never");
	struct child *bystander = waiter_start(nodes.b, "2/x");

	write_pattern(at(nodes.a, "1/w"), MIB, 1);
	assert_file_pattern(at(nodes.b, "1/w"), MIB, 1);
	must(rmdir(at(nodes.c, "1")));
	assert_exit(reader, ECANCELED);
	assert_absent(at(nodes.a, "1/w"));
	assert_absent(at(nodes.b, "1/w"));
	assert_settles(nodes.a, 0);
	await_metric(nodes.b, POOL_USED, 0);
	write_text(at(nodes.a, "2/x"), "unharmed");
	assert_string_equal(reader_text(bystander), "unharmed");
}

static void removed_step_can_be_used_afresh(void **state)
{
	struct cluster nodes = cluster_pair("");

	must(mkdir(at(nodes.a, "run"), 0755));
	publish_text(at(nodes.a, "run/old"), "old");
	publish_text(at(nodes.b, "run/older"), "older");
	shell("rm -r %s", at(nodes.b, "run"));
	assert_false(exists(at(nodes.a, "run")));
	must(mkdir(at(nodes.a, "run"), 0755));
	publish_text(at(nodes.a, "run/new"), "new");
	assert_string_equal(listing(at(nodes.b, "run")), "new");
}

static void file_still_open_cannot_bring_a_removed_step_back(void **state)
{
	struct cluster nodes = cluster_pair("");
	int fd = open_to_write(at(nodes.a, "1/late"));

	must(fd_write_pattern(fd, MIB, 1));
	must(rmdir(at(nodes.b, "1")));
	close(fd);
	assert_settles(nodes.a, 0);
	assert_absent(at(nodes.b, "1/late"));
}

static void abort_fails_present_and_later_waits_and_sends(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct child *near = waiter_start(nodes.a, "1/x");
	struct child *far = waiter_start(nodes.b, "1/x");
	struct tensorfs *fs = client_connect(nodes.b);

	shell("echo out of memory > %s", at(nodes.a, "1/.abort"));
	assert_exit(near, ECANCELED);
	assert_exit(far, ECANCELED);
	assert_errno(open(at(nodes.b, "1/y"), O_RDONLY), ECANCELED);
	assert_int_equal(write_error(at(nodes.b, "1/y"), 10), ECANCELED);
	assert_status(put_text(fs, "1", "y", "late"), -ECANCELED);
	assert_status(try_view(fs, "1", "y", NULL), -ECANCELED);
	assert_contains(tensorfs_error(), "out of memory");
	assert_ok(put_text(fs, "2", "y", ""));
	assert_settles(nodes.b, 0);
}

static void abort_keeps_its_first_reason_and_is_not_listed(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *fs = client_connect(nodes.a);

	assert_errno(open(at(nodes.b, "1/.abort"), O_RDONLY), ENOENT);
	assert_ok(tensorfs_abort(fs, "1", "first reason"));
	assert_ok(tensorfs_abort(fs, "1", "second reason"));
	const char *reason = read_text(at(nodes.b, "1/.abort"));

	assert_contains(reason, "first reason");
	assert_null(strstr(reason, "second"));
	assert_string_equal(listing(at(nodes.b, "1")), "");
}

static void removal_ends_an_abort(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *fs = client_connect(nodes.a);

	assert_ok(tensorfs_abort(fs, "1", "failed"));
	assert_ok(tensorfs_remove(fs, "1"));
	assert_false(exists(at(nodes.b, "1/.abort")));
	struct child *reader = waiter_start(nodes.b, "1/x");

	assert_ok(put_text(fs, "1", "x", "second try"));
	assert_string_equal(reader_text(reader), "second try");
}

static void timeout_of_a_step_holds_on_every_node(void **state)
{
	struct cluster nodes = cluster_pair("");

	must(set_attribute(at(nodes.a, "1"), "timeout", "0.125"));
	assert_becomes(attribute(at(nodes.b, "1"), "timeout"), "0.125");
	assert_exit(reader_start(at(nodes.b, "1/x")), ETIMEDOUT);
	assert_status(pending_finish(pending_start(client_connect(nodes.b), TENSORFS_OP_VIEW, "1",
						   "x", NULL)),
		      -ETIMEDOUT);
}

static void timeout_of_zero_turns_waiting_off(void **state)
{
	struct node *a = node_alone("");

	must(set_attribute(at(a, "1"), "timeout", "0"));
	assert_errno(open(at(a, "1/x"), O_RDONLY), ENOENT);
	write_text(at(a, "1/x"), "there");
	assert_file_text(at(a, "1/x"), "there");
}

static void malformed_step_attributes_are_refused(void **state)
{
	struct node *a = node_alone("");

	assert_errno(set_attribute(at(a, "1"), "timeout", "soon"), EINVAL);
	assert_errno(set_attribute(at(a, "1"), "timeout", "-1"), EINVAL);
	assert_errno(set_attribute(at(a, "1"), "ttl", "nan"), EINVAL);
	assert_errno(set_attribute(at(a, "1"), "device", "abacus"), EINVAL);
}

static void key_expires_everywhere_after_its_ttl(void **state)
{
	struct cluster nodes = cluster_pair("");

	write_pattern(at(nodes.a, "1/brief"), MIB, 1);
	publish_pattern(at(nodes.a, "1/lasting"), MIB, 2);
	assert_file_pattern(at(nodes.b, "1/brief"), MIB, 1);
	must(set_attribute(at(nodes.b, "1/brief"), "ttl", "0.1"));
	assert_becomes(listing(at(nodes.b, "1")), "lasting");
	assert_settles(nodes.a, MIB);
	assert_settles(nodes.b, 0);
	assert_absent(at(nodes.a, "1/brief"));
}

static void ttl_of_a_step_is_the_default_of_its_keys(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);
	struct tensorfs_tensor source = host_bytes("x", 1);

	must(set_attribute(at(a, "1"), "ttl", "0.05"));
	assert_ok(tensorfs_put(fs, "1", "own-ttl", &source, OPTIONS(.ttl_ms = 3600000)));
	assert_ok(tensorfs_put(fs, "1", "by-library", &source, NULL));
	write_text(at(a, "1/by-file"), "x");
	assert_becomes(listing(at(a, "1")), "own-ttl");
	assert_settles(a, TENSORFS_ALIGNMENT);
}

static void replacing_a_key_drops_the_ttl_of_the_old_version(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);
	struct tensorfs_tensor source = host_bytes("old", 3);

	assert_ok(tensorfs_put(fs, "1", "x", &source, OPTIONS(.ttl_ms = 100)));
	assert_ok(put_text(fs, "1", "x", "new"));
	assert_ok(tensorfs_put(fs, "1", "clock", &source, OPTIONS(.ttl_ms = 200)));
	assert_eventually(!exists(at(a, "1/clock")));
	assert_file_text(at(a, "1/x"), "new");
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(numbered_step_exists_unasked_but_is_listed_only_in_use),
		cmocka_unit_test(step_is_listed_while_it_has_a_waiter),
		cmocka_unit_test(numbered_step_made_by_mkdir_is_listed_while_empty),
		cmocka_unit_test(named_step_is_made_by_mkdir_for_all_nodes),
		cmocka_unit_test(named_step_is_made_by_first_use_of_the_library),
		cmocka_unit_test(node_that_joins_later_learns_the_steps),
		cmocka_unit_test(steps_keep_their_keys_apart),
		cmocka_unit_test(only_steps_lie_in_the_root),
		cmocka_unit_test(rmdir_removes_a_step_everywhere_and_cancels_its_waiters),
		cmocka_unit_test(removed_step_can_be_used_afresh),
		cmocka_unit_test(file_still_open_cannot_bring_a_removed_step_back),
		cmocka_unit_test(abort_fails_present_and_later_waits_and_sends),
		cmocka_unit_test(abort_keeps_its_first_reason_and_is_not_listed),
		cmocka_unit_test(removal_ends_an_abort),
		cmocka_unit_test(timeout_of_a_step_holds_on_every_node),
		cmocka_unit_test(timeout_of_zero_turns_waiting_off),
		cmocka_unit_test(malformed_step_attributes_are_refused),
		cmocka_unit_test(key_expires_everywhere_after_its_ttl),
		cmocka_unit_test(ttl_of_a_step_is_the_default_of_its_keys),
		cmocka_unit_test(replacing_a_key_drops_the_ttl_of_the_old_version),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
