/* Edge keys: TensorFlow's rendezvous keys, which are queues between two tasks. */
#include "tests/harness/harness.h"

/* An edge from task 0, on node a, to task 1, on node b. */
struct edge {
	struct node *a, *b;
	struct tensorfs *sender, *receiver;
	const char *key;
};

static const char *key_with(const char *incarnation, const char *name)
{
	return edge_key(0, "CPU:0", incarnation, 1, "CPU:0", name);
}

static struct edge edge_make(void)
{
	struct edge edge = { .a = node_lead("--task worker:0") };

	edge.b = node_join(edge.a, "--task worker:1");
	edge.sender = client_connect(edge.a);
	edge.receiver = client_connect(edge.b);
	edge.key = key_with(node_incarnation(edge.a), "grad");
	return edge;
}

static int send_text(struct tensorfs *fs, const char *key, const char *text)
{
	struct tensorfs_tensor source = host_bytes(text, strlen(text));

	return tensorfs_send(fs, "1", key, &source, NULL);
}

static struct pending *receive_later(const struct edge *edge)
{
	uint64_t before = sys_metric(edge->b, "tensorfs_waiters");
	struct pending *pending =
		pending_start(edge->receiver, TENSORFS_OP_RECV, "1", edge->key, NULL);

	await_waiters(edge->b, before + 1);
	return pending;
}

static void assert_drained(const struct edge *edge)
{
	assert_status(try_recv(edge->receiver, "1", edge->key, OPTIONS(.flags = TENSORFS_NO_WAIT)),
		      -ENOENT);
	assert_settles(edge->a, 0);
	assert_settles(edge->b, 0);
}

static void sends_line_up_and_each_receive_takes_one(void **state)
{
	struct edge edge = edge_make();
	const char *values[] = { "first", repeated('x', MIB), "", "last" };

	for (size_t i = 0; i < COUNT_OF(values); i++)
		assert_ok(send_text(edge.sender, edge.key, values[i]));
	for (size_t i = 0; i < COUNT_OF(values); i++)
		assert_true(same_text(recv_text(edge.receiver, "1", edge.key), values[i]));
	assert_drained(&edge);
}

static void waiting_receives_are_served_in_order(void **state)
{
	struct edge edge = edge_make();
	struct pending *first = receive_later(&edge);
	struct pending *second = receive_later(&edge);

	assert_ok(send_text(edge.sender, edge.key, "one"));
	assert_string_equal(pending_text(first), "one");
	assert_false(readable(tensorfs_request_fd(second->request), 0));
	assert_ok(send_text(edge.sender, edge.key, "two"));
	assert_string_equal(pending_text(second), "two");
	assert_drained(&edge);
}

static void batch_of_receives_gets_each_value_once(void **state)
{
	enum {
		COUNT = 40
	};
	struct edge edge = edge_make();
	struct tensorfs_item *items = items_make(COUNT);
	struct tensorfs_request *request;

	for (size_t i = 0; i < COUNT; i++)
		items[i].key = edge.key;
	assert_ok(
		tensorfs_start(edge.receiver, TENSORFS_OP_RECV, "1", items, COUNT, NULL, &request));
	for (unsigned i = 0; i < COUNT; i++)
		assert_ok(put_pattern(edge.sender, "1", edge.key, i % 2 ? 64 : 64 * KIB, i));
	assert_ok(tensorfs_wait(request));
	tensorfs_request_free(request);
	for (unsigned i = 0; i < COUNT; i++) {
		assert_pattern(items[i].tensor.data, i % 2 ? 64 : 64 * KIB, i);
		release(edge.receiver, &items[i].tensor);
	}
	assert_drained(&edge);
}

static void cancelled_or_expired_receive_takes_nothing(void **state)
{
	struct edge edge = edge_make();
	struct pending *cancelled = receive_later(&edge);

	tensorfs_cancel(cancelled->request);
	assert_status(pending_finish(cancelled), -ECANCELED);
	assert_status(try_recv(edge.receiver, "1", edge.key, OPTIONS(.timeout_ms = 30)),
		      -ETIMEDOUT);
	assert_ok(send_text(edge.sender, edge.key, "kept"));
	assert_string_equal(recv_text(edge.receiver, "1", edge.key), "kept");
	assert_drained(&edge);
}

static void dead_tensor_is_delivered_with_its_flag(void **state)
{
	struct edge edge = edge_make();
	struct tensorfs_tensor dead = host_bytes(NULL, 0);
	struct tensorfs_tensor tensor = { 0 };

	dead.desc.flags = TENSORFS_DEAD;
	assert_ok(tensorfs_send(edge.sender, "1", edge.key, &dead, NULL));
	assert_ok(tensorfs_recv(edge.receiver, "1", edge.key, NULL, &tensor));
	assert_int_equal(tensor.desc.flags, TENSORFS_DEAD);
	release(edge.receiver, &tensor);
	assert_drained(&edge);
}

static void equivalent_spellings_meet(void **state)
{
	static const char *const spellings[] = {
		"/job:worker/task:0/cpu:0;*;/job:worker/task:1/cpu:0;grad;0:0",
		"/task:0/job:worker/device:CPU:0;*;/job:worker/replica:0/task:1/CPU:0;grad;0:0;",
	};
	struct edge edge = edge_make();

	for (size_t i = 0; i < COUNT_OF(spellings); i++) {
		assert_ok(send_text(edge.sender, spellings[i], "there"));
		assert_string_equal(recv_text(edge.receiver, "1", edge.key), "there");
		assert_ok(send_text(edge.sender, edge.key, "back"));
		assert_string_equal(recv_text(edge.receiver, "1", spellings[i]), "back");
	}
}

static void another_name_or_iteration_is_another_queue(void **state)
{
	struct edge edge = edge_make();
	const char *next_iteration = format("%s1", edge.key);

	assert_ok(send_text(edge.sender, next_iteration, "iteration"));
	assert_ok(send_text(edge.sender, key_with("*", "grad2"), "name"));
	assert_ok(send_text(edge.sender, edge.key, "mine"));
	assert_string_equal(recv_text(edge.receiver, "1", edge.key), "mine");
	assert_string_equal(recv_text(edge.receiver, "1", next_iteration), "iteration");
}

static void lead_without_a_task_is_localhost(void **state)
{
	static const char key[] = "/job:localhost/replica:0/task:0/device:CPU:0;*;/cpu:0;x;0:0";
	struct tensorfs *fs = client_connect(node_alone(""));

	assert_ok(send_text(fs, key, "to itself"));
	assert_string_equal(recv_text(fs, "1", key), "to itself");
}

static void each_end_belongs_to_its_own_node(void **state)
{
	struct edge edge = edge_make();

	assert_status(send_text(edge.receiver, edge.key, "x"), -EINVAL);
	assert_status(try_recv(edge.sender, "1", edge.key, NULL), -EINVAL);
	assert_status(send_text(edge.receiver, edge_key(10, "CPU:0", "*", 0, "CPU:0", "x"), "x"),
		      -EINVAL);
	assert_int_equal(write_error(at(edge.b, "1/%s", edge.key), 1), EINVAL);
	assert_drained(&edge);
}

static void malformed_edge_keys_are_refused(void **state)
{
	static const char *const keys[] = {
		"plain",
		"/cpu:0;1;/cpu:0;name",
		"/cpu:0;1;/cpu:0;name;0:0;extra",
		"/cpu:0;1;/cpu:0;;0:0",
		"/cpu:0;1;/cpu:0;name;",
		"/cpu:0;0x1;/cpu:0;name;0:0",
		"/cpu:0;10000000000000000;/cpu:0;name;0:0",
		"/job:9lives/cpu:0;*;/cpu:0;name;0:0",
		"/cpu:0;*;/abacus;name;0:0",
	};
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);

	for (size_t i = 0; i < COUNT_OF(keys); i++) {
		check_status(PLACE(keys[i]), send_text(fs, keys[i], "x"), -EINVAL);
		check_status(PLACE(keys[i]), try_recv(fs, "1", keys[i], NULL), -EINVAL);
	}
	assert_settles(a, 0);
}

static void wrong_incarnation_is_stale(void **state)
{
	struct edge edge = edge_make();
	const char *stale = key_with("1", "grad");

	assert_int_equal(tensorfs_incarnation(edge.sender),
			 strtoull(node_incarnation(edge.a), NULL, 16));
	assert_status(send_text(edge.sender, stale, "x"), -ESTALE);
	assert_status(try_recv(edge.receiver, "1", stale, NULL), -ESTALE);
	assert_errno(open(at(edge.b, "1/%s", stale), O_RDONLY), ESTALE);
	assert_drained(&edge);
}

static void restart_of_the_source_makes_its_old_keys_stale(void **state)
{
	struct edge edge = edge_make();

	assert_ok(send_text(edge.sender, edge.key, "lost"));
	node_kill(edge.a);
	node_start(edge.a);
	assert_status(try_recv(edge.receiver, "1", edge.key, NULL), -ESTALE);
	assert_ok(send_text(client_connect(edge.a), key_with("*", "grad"), "fresh"));
	assert_string_equal(recv_text(edge.receiver, "1", key_with("*", "grad")), "fresh");
}

static void receive_may_begin_before_the_source_has_joined(void **state)
{
	struct node *b = node_lead("--task worker:1");
	struct pending *early =
		pending_start(client_connect(b), TENSORFS_OP_RECV, "1", key_with("*", "x"), NULL);

	await_waiters(b, 1);
	assert_ok(send_text(client_connect(node_join(b, "--task worker:0")), key_with("*", "x"),
			    "joined"));
	assert_string_equal(pending_text(early), "joined");
}

static void edge_key_works_as_a_path_with_its_slashes(void **state)
{
	struct edge edge = edge_make();
	const char *key = key_with(node_incarnation(edge.a), "scope/layer/grad");
	struct child *reader = waiter_start(edge.b, format("1/%s", key));

	shell("echo sent > '%s'", at(edge.a, "1/%s", key));
	assert_string_equal(reader_text(reader), "sent\n");
	assert_string_equal(recv_text(edge.receiver, "1", key), "sent\n");
	assert_drained(&edge);
}

static void reading_looks_at_the_head_and_unlink_takes_it(void **state)
{
	struct edge edge = edge_make();
	const char *path = at(edge.b, "1/%s", edge.key);

	write_text(at(edge.a, "1/%s", edge.key), "first");
	write_text(at(edge.a, "1/%s", edge.key), "second");
	assert_file_text(path, "first");
	assert_file_text(path, "first");
	assert_string_equal(view_text(edge.receiver, "1", edge.key), "first");
	must(unlink(path));
	assert_file_text(path, "second");
	assert_ok(tensorfs_unlink(edge.receiver, "1", edge.key));
	assert_absent(path);
	assert_drained(&edge);
}

static void edge_key_is_listed_as_one_canonical_name_that_opens(void **state)
{
	struct edge edge = edge_make();
	const char *name =
		format("%%2Fjob:worker%%2Freplica:0%%2Ftask:0%%2Fdevice:CPU:0;%s;"
		       "%%2Fjob:worker%%2Freplica:0%%2Ftask:1%%2Fdevice:CPU:0;a%%2Fb;0:0",
		       node_incarnation(edge.a));

	for (int i = 0; i < 2; i++)
		assert_ok(send_text(edge.sender, "/job:worker/cpu:0;*;/job:worker/task:1;a/b;0:0",
				    "listed"));
	assert_string_equal(listing(at(edge.b, "1")), name);
	assert_file_text(at(edge.b, "1/%s", name), "listed");
}

static void abort_fails_receives_and_removal_drops_the_queue(void **state)
{
	struct edge edge = edge_make();
	struct pending *waiting = receive_later(&edge);

	assert_ok(send_text(edge.sender, key_with("*", "unclaimed"), repeated('x', MIB)));
	assert_ok(tensorfs_abort(edge.sender, "1", "diverged"));
	assert_status(pending_finish(waiting), -ECANCELED);
	assert_status(send_text(edge.sender, edge.key, "late"), -ECANCELED);
	assert_ok(tensorfs_remove(edge.receiver, "1"));
	assert_drained(&edge);
}

static void unclaimed_value_expires(void **state)
{
	struct edge edge = edge_make();
	struct tensorfs_tensor source = host_bytes(pattern_make(MIB, 1), MIB);

	assert_ok(tensorfs_send(edge.sender, "1", edge.key, &source, OPTIONS(.ttl_ms = 50)));
	assert_settles(edge.a, 0);
	assert_drained(&edge);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(sends_line_up_and_each_receive_takes_one),
		cmocka_unit_test(waiting_receives_are_served_in_order),
		cmocka_unit_test(batch_of_receives_gets_each_value_once),
		cmocka_unit_test(cancelled_or_expired_receive_takes_nothing),
		cmocka_unit_test(dead_tensor_is_delivered_with_its_flag),
		cmocka_unit_test(equivalent_spellings_meet),
		cmocka_unit_test(another_name_or_iteration_is_another_queue),
		cmocka_unit_test(lead_without_a_task_is_localhost),
		cmocka_unit_test(each_end_belongs_to_its_own_node),
		cmocka_unit_test(malformed_edge_keys_are_refused),
		cmocka_unit_test(wrong_incarnation_is_stale),
		cmocka_unit_test(restart_of_the_source_makes_its_old_keys_stale),
		cmocka_unit_test(receive_may_begin_before_the_source_has_joined),
		cmocka_unit_test(edge_key_works_as_a_path_with_its_slashes),
		cmocka_unit_test(reading_looks_at_the_head_and_unlink_takes_it),
		cmocka_unit_test(edge_key_is_listed_as_one_canonical_name_that_opens),
		cmocka_unit_test(abort_fails_receives_and_removal_drops_the_queue),
		cmocka_unit_test(unclaimed_value_expires),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
