/* A lead that returns or is outnumbered, and `tensorfs nodes`. */
#include <tensorfs/ioctl.h>

#include "tests/harness/harness.h"

#define HASTY "--peer-timeout 0.8"
#define NOT_ALIVE 3

static const char *nodes_command(const struct node *node, const char *arguments, int status)
{
	struct child *command = child_tensorfs("nodes %s %s", node->mount, arguments);

	assert_exit(command, status);
	return child_output(command);
}

/* A view is committed a moment after it takes effect. */
static void await_stored(const struct node *lead, const struct node *member)
{
	assert_eventually(child_wait(child_shell("grep -rqa --exclude=log %s %s", member->address,
						 lead->state)) == 0);
	await_recorded(lead);
}

static void returning_lead_finds_its_members_from_another_port(void **state)
{
	struct cluster nodes = cluster_trio("");

	publish_text(at(nodes.b, "1/x"), "kept");
	await_stored(nodes.a, nodes.c);
	node_kill(nodes.a);
	assert_becomes(sys_status(nodes.b, "frozen"), "no-lead");
	nodes.a->address = "127.0.0.1:0";
	node_start(nodes.a);
	assert_true(sys_has_event(nodes.a, "resumed"));
	assert_int_equal(sys_rows(nodes.a, "nodes"), 3);
	assert_string_equal(sys_status(nodes.b, "frozen"), "no");
	assert_file_text(at(nodes.a, "1/x"), "kept");
}

static void lead_that_was_unmounted_resumes_too(void **state)
{
	struct cluster nodes = cluster_trio("");

	node_stop(nodes.a);
	nodes.a->address = "127.0.0.1:0";
	node_start(nodes.a);
	assert_int_equal(sys_rows(nodes.a, "nodes"), 3);
}

static void new_job_in_an_old_state_folder_starts_afresh(void **state)
{
	struct cluster nodes = cluster_trio("");

	await_stored(nodes.a, nodes.c);
	node_kill(nodes.a);
	node_kill(nodes.b);
	node_kill(nodes.c);
	node_start(nodes.a);
	assert_true(sys_has_event(nodes.a, "so this is a new cluster"));
	assert_string_equal(sys_status(nodes.a, "frozen"), "no");
	assert_int_equal(sys_rows(node_join(nodes.a, ""), "nodes"), 2);
}

static void member_that_was_silent_at_the_restart_still_comes_back(void **state)
{
	struct cluster nodes = cluster_pair(HASTY);

	publish_text(at(nodes.b, "1/x"), "kept");
	await_stored(nodes.a, nodes.b);
	node_freeze(nodes.b);
	node_kill(nodes.a);
	node_start(nodes.a);
	node_thaw(nodes.b);
	assert_becomes(sys_peer_state(nodes.a, nodes.b), "up");
	assert_file_text(at(nodes.a, "1/x"), "kept");
}

static void members_that_left_without_a_lead_are_not_waited_for(void **state)
{
	struct cluster nodes = cluster_trio("");
	struct node *d = node_join(nodes.a, ""), *e = node_join(nodes.a, "");

	await_stored(nodes.a, e);
	node_kill(nodes.a);
	node_stop(nodes.c);
	node_stop(d);
	node_stop(e);
	node_start(nodes.a);
	assert_becomes(sys_status(nodes.a, "nodes"), "2");
	assert_string_equal(sys_status(nodes.a, "frozen"), "no");
}

/* The survivor's answer travels behind its confirmation of the view. */
static void kill_and_settle(struct node *victim, struct node *lead, struct node *survivor)
{
	const char *view = sys_status(lead, "view");

	node_kill(victim);
	assert_eventually(!same_text(sys_status(survivor, "view"), view));
	listing(at(lead, "1"));
}

static void members_that_die_one_at_a_time_do_not_freeze_the_view(void **state)
{
	struct cluster nodes = cluster_trio("");

	must(mkdir(at(nodes.a, "1"), 0755));
	kill_and_settle(nodes.c, nodes.a, nodes.b);
	kill_and_settle(nodes.b, nodes.a, nodes.a);
	assert_string_equal(sys_status(nodes.a, "frozen"), "no");
	write_text(at(nodes.a, "1/x"), "alone");
	assert_file_text(at(node_join(nodes.a, ""), "1/x"), "alone");
}

static struct cluster outnumbered_lead(void)
{
	struct cluster nodes = cluster_trio(HASTY);

	node_freeze(nodes.b);
	node_freeze(nodes.c);
	assert_becomes(sys_status(nodes.a, "frozen"), "minority");
	return nodes;
}

static void outnumbered_lead_takes_no_newcomer_until_a_member_returns(void **state)
{
	struct cluster nodes = outnumbered_lead();
	const char *view = sys_status(nodes.a, "view");
	struct node *d = node_create(nodes.a, HASTY);
	struct child *daemon = node_command(d, true);

	assert_true(sys_has_event(nodes.a, "hears only 1 of 3 nodes, and not b, c"));
	assert_eventually(strstr(child_output(daemon), "tensorfs nodes --forget"));
	assert_string_equal(sys_status(nodes.a, "view"), view);
	node_thaw(nodes.b);
	node_thaw(nodes.c);
	node_await_start(d, daemon);
	assert_true(sys_has_event(nodes.a, "thawed"));
}

static void outnumbered_lead_takes_a_restart(void **state)
{
	struct cluster nodes = outnumbered_lead();

	node_kill(nodes.b);
	node_kill(nodes.c);
	node_start(nodes.b);
	assert_string_equal(sys_status(nodes.a, "frozen"), "no");
}

static void forgetting_from_a_member_thaws_the_view_and_the_forgotten_stops(void **state)
{
	struct cluster nodes = cluster_trio(HASTY);
	struct node *d = node_join(nodes.a, HASTY), *e = node_join(nodes.a, HASTY);

	node_freeze(nodes.c);
	node_freeze(d);
	node_freeze(e);
	assert_becomes(sys_status(nodes.b, "frozen"), "minority");
	assert_becomes(sys_peer_state(nodes.b, e), "unreachable");
	assert_contains(nodes_command(nodes.b, "--forget e", 0), "forgot node e");
	assert_becomes(sys_status(nodes.b, "frozen"), "no");
	node_thaw(e);
	assert_exit(e->daemon, 1);
	assert_contains(child_output(e->daemon), "it was forgotten");
	e->daemon = NULL;
	node_kill(nodes.c);
	node_kill(d);
}

static void forgetting_needs_an_unreachable_member_and_a_lead(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs_forget endless = { .abi_version = TENSORFS_ABI_VERSION };

	assert_contains(nodes_command(nodes.a, "--forget b", 1), "node b is up; stop it");
	assert_contains(nodes_command(nodes.a, "--forget a", 1), "node a is up");
	assert_contains(nodes_command(nodes.a, "--forget z", 1), "z is not in the cluster");
	memset(endless.node, 'x', sizeof(endless.node));
	int root = open_to_read(nodes.a->mount);

	assert_errno(ioctl(root, TENSORFS_IOC_FORGET, &endless), EINVAL);
	close(root);
	node_kill(nodes.a);
	assert_becomes(sys_peer_state(nodes.b, nodes.a), "unreachable");
	assert_contains(nodes_command(nodes.b, "--forget a", 1), "start the lead again");
}

static void exit_status_says_whether_a_task_or_name_is_alive(void **state)
{
	struct node *a = node_lead(""), *b = node_join(a, "--task worker:1");

	assert_contains(nodes_command(a, "", 0), node_incarnation(b));
	assert_contains(nodes_command(a, "--json", 0), "\"task\": \"worker:1\"");
	assert_null(strstr(nodes_command(a, "worker:1", 0), node_incarnation(a)));
	nodes_command(a, "b", 0);
	assert_contains(nodes_command(a, "worker:2", NOT_ALIVE), "not in the cluster");
	assert_string_equal(nodes_command(a, "worker:2 --json", NOT_ALIVE), "[]\n");
	node_kill(b);
	assert_becomes(sys_peer_state(a, b), "unreachable");
	assert_contains(nodes_command(a, "worker:1", NOT_ALIVE), "unreachable");
	assert_contains(nodes_command(b, "a", 1), "has died");
	nodes_command(a, "--forget worker:1", 0);
	assert_int_equal(sys_rows(a, "nodes"), 1);
	assert_contains(nodes_command(a, "a b", 2), "one mount or socket, and one node");
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(returning_lead_finds_its_members_from_another_port),
		cmocka_unit_test(lead_that_was_unmounted_resumes_too),
		cmocka_unit_test(new_job_in_an_old_state_folder_starts_afresh),
		cmocka_unit_test(member_that_was_silent_at_the_restart_still_comes_back),
		cmocka_unit_test(members_that_left_without_a_lead_are_not_waited_for),
		cmocka_unit_test(members_that_die_one_at_a_time_do_not_freeze_the_view),
		cmocka_unit_test(outnumbered_lead_takes_no_newcomer_until_a_member_returns),
		cmocka_unit_test(outnumbered_lead_takes_a_restart),
		cmocka_unit_test(forgetting_from_a_member_thaws_the_view_and_the_forgotten_stops),
		cmocka_unit_test(forgetting_needs_an_unreachable_member_and_a_lead),
		cmocka_unit_test(exit_status_says_whether_a_task_or_name_is_alive),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
