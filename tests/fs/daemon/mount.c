/* `tensorfs mount` and `umount`. */
#include "tests/harness/harness.h"

static void assert_serves(const struct node *node)
{
	write_text(at(node, "1/alive"), "yes");
	assert_file_text(at(node, "1/alive"), "yes");
}

static void lone_node_leads_itself_and_listens_on_no_port(void **state)
{
	struct node *a = node_alone("");

	assert_string_equal(sys_status(a, "address"), "-");
	assert_string_equal(sys_status(a, "nodes"), "1");
	assert_string_equal(sys_status(a, "lead"), "a");
	assert_serves(a);
}

static void mount_returns_once_it_answers_and_has_joined(void **state)
{
	struct node *a = node_lead("");
	struct node *b = node_create(a, "");

	publish_text(at(a, "1/x"), "joined");
	assert_exit(node_command(b, false), 0);
	assert_string_equal(sys_status(b, "nodes"), "2");
	assert_file_text(at(b, "1/x"), "joined");
	assert_exit(child_tensorfs("umount %s", b->mount), 0);
	assert_false(node_mounted(b));
}

static void background_daemon_keeps_a_log_and_a_pid_file(void **state)
{
	struct node *a = node_create(NULL, format("--pid-file %s", outside("pid")));

	node_start_detached(a);
	assert_int_equal(strtol(read_text(outside("pid")), NULL, 10), a->daemon->pid);
	assert_true(exists(a->daemon->log));
	assert_serves(a);
	node_stop(a);
	assert_false(exists(outside("pid")));
}

static void mount_can_be_run_in_a_pipeline(void **state)
{
	struct node *a = node_create(NULL, "");

	/* cat ends only if the daemon has let go of the pipe. */
	shell("\"$TENSORFS_BIN\" mount %s --state %s --gpus none 2>&1 | cat", a->mount, a->state);
	assert_serves(a);
	assert_exit(child_tensorfs("umount %s", a->mount), 0);
}

static void umount_stops_the_daemon_cleanly(void **state)
{
	struct node *a = node_alone("");

	assert_serves(a);
	assert_exit(child_tensorfs("umount %s", a->mount), 0);
	assert_false(node_mounted(a));
	node_await_stop(a);
	assert_string_equal(listing(a->mount), "");
}

static void umount_of_a_plain_folder_fails(void **state)
{
	struct node *a = node_create(NULL, "");
	struct child *command = child_tensorfs("umount %s", a->mount);

	assert_exit(command, 1);
	assert_contains(child_output(command), a->mount);
}

static struct child *start_command(const char *name, const char *path)
{
	return child_shell("exec timeout -s KILL 60 \"$TENSORFS_BIN\" %s %s", name, path);
}

static void commands_give_up_on_a_frozen_daemon(void **state)
{
	struct node *a = node_alone("");
	const char *socket = sys_status(a, "socket");

	node_freeze(a);

	struct child *commands[] = { start_command("umount", a->mount),
				     start_command("stop", socket),
				     start_command("wait", format("%s/7/w", socket)) };

	/* A command waits for as long as an assertion would. */
	for (size_t i = 0; i < COUNT_OF(commands); i++)
		while (child_running(commands[i]))
			usleep(100000);
	node_thaw(a);
	for (size_t i = 0; i < COUNT_OF(commands); i++) {
		assert_exit(commands[i], 1);
		assert_contains(child_output(commands[i]), "does not answer");
	}
	assert_serves(a);
}

static void stopping_ends_every_wait(void **state)
{
	struct node *a = node_alone("");
	struct child *reader = waiter_start(a, "1/never");
	struct pending *view = pending_start(client_connect(a), TENSORFS_OP_VIEW, "1", "no", NULL);

	await_waiters(a, 2);
	node_stop(a);
	assert_int_not_equal(child_wait(reader), 0);
	assert_true(pending_finish(view) < 0);
}

static void dead_mount_is_recovered_by_the_next_mount(void **state)
{
	struct node *a = node_alone("");

	node_kill(a);
	assert_errno(open(at(a, ".sys/status"), O_RDONLY), ENOTCONN);
	node_start_detached(a);
	assert_serves(a);
	node_stop(a);
	assert_string_equal(listing(a->mount), "");
}

static void dead_mount_is_cleared_by_umount(void **state)
{
	struct node *a = node_alone("");

	node_kill(a);
	assert_exit(child_tensorfs("umount %s", a->mount), 0);
	assert_false(node_mounted(a));
}

static void live_mount_is_not_mounted_over(void **state)
{
	struct node *a = node_alone("");
	struct node *b = node_create(NULL, "");

	b->mount = a->mount;
	struct child *command = node_command(b, false);

	assert_exit(command, 1);
	assert_contains(child_output(command), a->mount);
	assert_string_equal(sys_status(a, "name"), "a");
	assert_serves(a);
}

static void port_in_use_is_refused(void **state)
{
	const char *address;
	int listener = loopback_listen(&address);

	assert_contains(node_refusal(node_create(NULL, format("--listen %s", address)), 1),
			address);
	close(listener);
}

static void state_folder_in_use_is_refused(void **state)
{
	struct node *a = node_alone("");

	assert_contains(node_refusal(node_create(NULL, format("--state %s", a->state)), 1),
			a->state);
	assert_ok(put_text(client_connect(a), "1", "x", "the socket is still there"));
	assert_serves(a);
}

static void joining_nobody_fails_within_the_timeout(void **state)
{
	const char *address = loopback_free_address();
	struct node *a =
		node_create(NULL, format("--listen 127.0.0.1:0 --join %s --timeout 0.3", address));

	assert_contains(node_refusal(a, 1), address);
}

static void malformed_options_are_usage_errors(void **state)
{
	static const char *const flags[] = {
		"--no-such-option", "--host-memory lots", "--host-memory 99999999999999G",
		"--timeout soon",   "--timeout -1",	  "--transport pigeon",
		"--task worker",    "--task worker:x",	  "second-folder",
	};

	for (size_t i = 0; i < COUNT_OF(flags); i++)
		assert_contains(node_refusal(node_create(NULL, flags[i]), 2), " ");
	assert_exit(child_tensorfs("no-such-command"), 2);
}

static void secret_is_made_private_and_then_kept(void **state)
{
	struct node *a = node_lead("");
	struct stat info;

	must(stat(outside("secret"), &info));
	assert_int_equal(info.st_mode & 0777, 0600);
	assert_true(info.st_size >= 16);
	shell("cp %s %s", outside("secret"), outside("first"));
	node_join(a, "");
	shell("cmp %s %s", outside("secret"), outside("first"));
}

static void default_secret_lies_in_the_configuration_folder(void **state)
{
	struct node *a = node_create(NULL, "");

	node_await_start(a,
			 child_tensorfs("mount %s -f --state %s --gpus none --listen 127.0.0.1:0",
					a->mount, a->state));
	assert_contains(shell("find \"$HOME/.config\" -type f -perm 600"), "tensorfs");
}

static void nodes_that_start_at_once_agree_on_a_new_secret(void **state)
{
	struct node *nodes[5] = { node_create(NULL, "") };
	struct child *daemons[COUNT_OF(nodes)];

	nodes[0]->address = loopback_free_address();
	for (size_t i = 1; i < COUNT_OF(nodes); i++)
		nodes[i] = node_create(nodes[0], "");
	for (size_t i = COUNT_OF(nodes); i-- > 0;)
		daemons[i] = node_command(nodes[i], true);
	for (size_t i = 0; i < COUNT_OF(nodes); i++)
		node_await_start(nodes[i], daemons[i]);
	assert_int_equal(sys_rows(nodes[0], "nodes"), COUNT_OF(nodes));
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(lone_node_leads_itself_and_listens_on_no_port),
		cmocka_unit_test(mount_returns_once_it_answers_and_has_joined),
		cmocka_unit_test(background_daemon_keeps_a_log_and_a_pid_file),
		cmocka_unit_test(mount_can_be_run_in_a_pipeline),
		cmocka_unit_test(umount_stops_the_daemon_cleanly),
		cmocka_unit_test(umount_of_a_plain_folder_fails),
		cmocka_unit_test(commands_give_up_on_a_frozen_daemon),
		cmocka_unit_test(stopping_ends_every_wait),
		cmocka_unit_test(dead_mount_is_recovered_by_the_next_mount),
		cmocka_unit_test(dead_mount_is_cleared_by_umount),
		cmocka_unit_test(live_mount_is_not_mounted_over),
		cmocka_unit_test(port_in_use_is_refused),
		cmocka_unit_test(state_folder_in_use_is_refused),
		cmocka_unit_test(joining_nobody_fails_within_the_timeout),
		cmocka_unit_test(malformed_options_are_usage_errors),
		cmocka_unit_test(secret_is_made_private_and_then_kept),
		cmocka_unit_test(default_secret_lies_in_the_configuration_folder),
		cmocka_unit_test(nodes_that_start_at_once_agree_on_a_new_secret),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
