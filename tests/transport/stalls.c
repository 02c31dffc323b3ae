/* A daemon that is frozen or slow-paced. */
#include "tests/harness/harness.h"

#define EDGE edge_key(0, "CPU:0", "*", 0, "CPU:0", "x")

static void a_receive_that_gave_up_on_a_frozen_daemon_takes_nothing(void **state)
{
	struct node *a = node_alone("--task worker:0");
	struct tensorfs *fs = client_connect(a);

	assert_ok(put_text(fs, "1", EDGE, "kept"));
	node_freeze(a);
	assert_status(try_recv(fs, "1", EDGE, OPTIONS(.timeout_ms = 100)), -ETIMEDOUT);
	node_thaw(a);
	assert_string_equal(recv_text(fs, "1", EDGE), "kept");
	assert_settles(a, 0);
}

static void a_publish_that_gave_up_on_a_frozen_daemon_does_not_happen(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);
	struct tensorfs_tensor tensor = alloc_bytes(fs, MIB, TENSORFS_HOST);

	node_freeze(a);
	assert_status(tensorfs_publish(fs, "1", "w", OPTIONS(.timeout_ms = 100), &tensor),
		      -ETIMEDOUT);
	assert_null(tensor.data);
	node_thaw(a);
	assert_settles(a, 0);
	assert_absent(at(a, "1/w"));
}

static void an_overdue_request_polls_readable_though_the_daemon_is_frozen(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);

	node_freeze(a);
	struct pending *view =
		pending_start(fs, TENSORFS_OP_VIEW, "1", "w", OPTIONS(.timeout_ms = 100));

	await_readable(tensorfs_request_fd(view->request));
	node_thaw(a);
	assert_int_equal(pending_finish(view), -ETIMEDOUT);
}

static void a_node_that_wakes_gives_no_value_that_was_replaced_meanwhile(void **state)
{
	struct cluster nodes = cluster_trio(QUICK_SUSPICION);
	struct tensorfs *writer = client_connect(nodes.b), *sleeper = client_connect(nodes.c);
	struct pending *views[16];

	for (size_t i = 0; i < COUNT_OF(views); i++) {
		assert_ok(put_text(writer, "1", format("k%zu", i), "old"));
		assert_string_equal(view_text(sleeper, "1", format("k%zu", i)), "old");
	}
	node_freeze(nodes.c);
	assert_becomes(sys_peer_state(nodes.b, nodes.c), "unreachable");
	for (size_t i = 0; i < COUNT_OF(views); i++) {
		assert_ok(put_text(writer, "1", format("k%zu", i), "new"));
		views[i] = pending_start(sleeper, TENSORFS_OP_VIEW, "1", format("k%zu", i), NULL);
	}
	node_thaw(nodes.c);
	for (size_t i = 0; i < COUNT_OF(views); i++)
		assert_string_equal(pending_text(views[i]), "new");
}

static void nodes_with_different_patience_stay_together(void **state)
{
	struct node *a = node_lead(QUICK_SUSPICION);
	struct node *b = node_join(a, "--peer-timeout 600");

	/* A wait that outlasts the lead's patience, with nothing sent meanwhile. */
	assert_status(try_view(client_connect(b), "1", "never", OPTIONS(.timeout_ms = 2500)),
		      -ETIMEDOUT);
	assert_false(sys_has_event(a, "stopped answering"));
}

static void a_state_folder_inside_the_mount_is_refused(void **state)
{
	struct child *command =
		child_tensorfs("mount %s --state %s/state", outside("m"), outside("m"));

	assert_exit(command, 1);
	assert_contains(child_output(command), "inside the mount");
}

static void reserved_words_of_a_tensor_must_be_zero(void **state)
{
	struct tensorfs_tensor tensor = host_bytes((char[]){ "abc" }, 3);
	struct tensorfs_options options = { .reserved = { 1 } };
	struct tensorfs *fs = client_connect(node_alone(""));

	assert_status(tensorfs_put(fs, "1", "w", &tensor, &options), -EINVAL);
	assert_ok(tensorfs_put(fs, "1", "w", &tensor, NULL));
	tensor.reserved[0] = 1;
	assert_status(tensorfs_get(fs, "1", "w", NULL, &tensor), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(a_receive_that_gave_up_on_a_frozen_daemon_takes_nothing),
		cmocka_unit_test(a_publish_that_gave_up_on_a_frozen_daemon_does_not_happen),
		cmocka_unit_test(an_overdue_request_polls_readable_though_the_daemon_is_frozen),
		cmocka_unit_test(a_node_that_wakes_gives_no_value_that_was_replaced_meanwhile),
		cmocka_unit_test(nodes_with_different_patience_stay_together),
		cmocka_unit_test(a_state_folder_inside_the_mount_is_refused),
		cmocka_unit_test(reserved_words_of_a_tensor_must_be_zero),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
