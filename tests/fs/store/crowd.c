/* Many nodes, busy nodes, bad neighbours and strangers, all on one machine. */
#include <sys/socket.h>
#include <time.h>

#include "tests/harness/harness.h"

enum {
	CROWD = 32,
	SPREAD_KEYS = 32, /* enough for every member to be the home of some */
	HUGE_BATCH = 50000,
	BUSY_MS = 2500, /* well past QUICK_SUSPICION */
	STRANGERS_MAX = 512,
	GREETING_SIZE = 16
};

static void assert_views_all(struct tensorfs *fs, size_t count, size_t size)
{
	struct tensorfs_item *items = items_make(count);

	assert_ok(tensorfs_run(fs, TENSORFS_OP_VIEW, "1", items, count, NULL));
	for (unsigned i = 0; i < count; i++) {
		assert_int_equal(items[i].tensor.desc.size, size);
		assert_pattern(items[i].tensor.data, size, i);
	}
	assert_ok(tensorfs_run(fs, TENSORFS_OP_RELEASE, NULL, items, count, NULL));
}

static void put_all(struct tensorfs *fs, size_t count, size_t size)
{
	for (unsigned i = 0; i < count; i++)
		assert_ok(put_pattern(fs, "1", format("k%u", i), size, i));
}

static void thirty_two_nodes_form_at_once_and_exchange_all_to_all(void **state)
{
	const char *flags = "--host-memory 4M --peer-timeout 10";
	struct node *nodes[CROWD] = { node_lead(flags) };
	struct child *daemons[CROWD];
	struct tensorfs *clients[CROWD];

	for (size_t i = 1; i < CROWD; i++) {
		nodes[i] = node_create(nodes[0], flags);
		daemons[i] = node_command(nodes[i], true);
	}
	for (size_t i = 1; i < CROWD; i++)
		node_await_start(nodes[i], daemons[i]);
	for (unsigned i = 0; i < CROWD; i++) {
		assert_int_equal(sys_rows(nodes[i], "nodes"), CROWD);
		clients[i] = client_connect(nodes[i]);
		assert_ok(put_pattern(clients[i], "1", format("k%u", i), 16 * KIB, i));
	}
	for (size_t i = 0; i < CROWD; i++) {
		assert_views_all(clients[i], CROWD, 16 * KIB);
		assert_int_equal(sys_metric(nodes[i], RECEIVED_BY("tcp")), (CROWD - 1) * 16 * KIB);
	}
	assert_ok(tensorfs_remove(clients[0], "1"));
	for (size_t i = 0; i < CROWD; i++)
		assert_settles(nodes[i], 0);
}

/* Node c stays frozen throughout, so whatever waited for it would never return. */
static void suspected_peer_holds_up_nothing_that_does_not_need_it(void **state)
{
	struct cluster nodes = cluster_trio(QUICK_SUSPICION);
	struct tensorfs *a = client_connect(nodes.a), *b = client_connect(nodes.b);

	put_all(a, SPREAD_KEYS, 16 * KIB);
	assert_views_all(client_connect(nodes.c), SPREAD_KEYS, 16 * KIB);
	node_freeze(nodes.c);
	assert_becomes(sys_peer_state(nodes.b, nodes.c), "unreachable");
	assert_views_all(b, SPREAD_KEYS, 16 * KIB);
	put_all(b, SPREAD_KEYS, 32 * KIB);
	assert_views_all(a, SPREAD_KEYS, 32 * KIB);
	assert_int_equal(entry_count(at(nodes.b, "1")), SPREAD_KEYS);
	assert_ok(tensorfs_remove(b, "1"));
	assert_settles(nodes.a, 0);
	assert_settles(nodes.b, 0);
	node_thaw(nodes.c);
	assert_settles(nodes.c, 0);
}

static void assert_waiters_outlive(void (*end)(struct node *))
{
	struct cluster nodes = cluster_trio(QUICK_SUSPICION);
	struct tensorfs_item *items = items_make(SPREAD_KEYS);
	struct tensorfs_request *request;

	assert_ok(tensorfs_start(client_connect(nodes.b), TENSORFS_OP_VIEW, "1", items, SPREAD_KEYS,
				 NULL, &request));
	await_waiters(nodes.b, SPREAD_KEYS);
	end(nodes.c);
	put_all(client_connect(nodes.a), SPREAD_KEYS, 16 * KIB);
	assert_ok(tensorfs_wait(request));
	for (unsigned i = 0; i < SPREAD_KEYS; i++)
		assert_pattern(items[i].tensor.data, 16 * KIB, i);
	tensorfs_request_free(request);
	if (nodes.c->daemon)
		node_kill(nodes.c);
}

static void waiters_outlive_a_killed_home(void **state)
{
	assert_waiters_outlive(node_kill);
}

static void waiters_outlive_a_frozen_home(void **state)
{
	assert_waiters_outlive(node_freeze);
}

struct busy_pair {
	struct cluster nodes;
	struct tensorfs *a, *b;
};

static void assert_never_suspected(void (*toil)(const struct busy_pair *))
{
	struct busy_pair pair = { .nodes = cluster_pair(QUICK_SUSPICION) };
	const char *view = sys_status(pair.nodes.a, "view");

	pair.a = client_connect(pair.nodes.a);
	pair.b = client_connect(pair.nodes.b);
	for (int64_t until_ms = now_ms() + BUSY_MS; now_ms() < until_ms;)
		toil(&pair);
	assert_ok(tensorfs_remove(pair.a, "1"));
	assert_false(sys_has_event(pair.nodes.a, "unreachable"));
	assert_false(sys_has_event(pair.nodes.b, "unreachable"));
	assert_string_equal(sys_status(pair.nodes.a, "view"), view);
}

/* As a CPU quota does it: a moment to run, and then a long wait. */
static void starve(const struct busy_pair *pair)
{
	node_freeze(pair->nodes.b);
	nanosleep(&(struct timespec){ .tv_nsec = 300000000 }, NULL);
	node_thaw(pair->nodes.b);
	assert_ok(put_text(pair->b, "1", "k", "alive"));
}

static void move_bulk(const struct busy_pair *pair)
{
	struct tensorfs_tensor tensor = alloc_bytes(pair->b, 96 * MIB, TENSORFS_HOST);

	assert_ok(tensorfs_publish(pair->b, "1", "k", NULL, &tensor));
	assert_ok(try_view(pair->a, "1", "k", NULL));
}

static void run_huge_batch(const struct busy_pair *pair)
{
	struct tensorfs_item *items = items_make(HUGE_BATCH);

	for (size_t i = 0; i < HUGE_BATCH; i++)
		items[i].tensor = host_bytes("tiny", 4);
	assert_ok(tensorfs_run(pair->b, TENSORFS_OP_PUT, "1", items, HUGE_BATCH, NULL));
	assert_ok(tensorfs_run(pair->a, TENSORFS_OP_VIEW, "1", items, HUGE_BATCH, NULL));
	assert_ok(tensorfs_run(pair->a, TENSORFS_OP_RELEASE, NULL, items, HUGE_BATCH, NULL));
}

static void starved_node_is_not_taken_for_dead(void **state)
{
	assert_never_suspected(starve);
}

static void node_in_bulk_transfers_is_not_taken_for_dead(void **state)
{
	assert_never_suspected(move_bulk);
}

static void node_in_huge_batches_is_not_taken_for_dead(void **state)
{
	assert_never_suspected(run_huge_batch);
}

/* Returns once the node has spoken. Its own greeting will do as an answer. */
static int dial(const struct node *node, char greeting[GREETING_SIZE])
{
	int fd = loopback_connect(node->address);

	await_readable(fd);
	assert_int_equal(recv(fd, greeting, GREETING_SIZE, MSG_WAITALL), GREETING_SIZE);
	return fd;
}

static void strangers_are_bounded_in_number(void **state)
{
	struct node *a = node_lead("");
	size_t before = descriptor_count(a->daemon->pid);
	char greeting[GREETING_SIZE];

	for (int i = 0; i < STRANGERS_MAX + 100; i++)
		dial(a, greeting);
	assert_in_range(descriptor_count(a->daemon->pid), 0, before + STRANGERS_MAX);
	assert_int_equal(sys_rows(node_join(a, ""), "nodes"), 2);
}

static void stranger_is_bounded_in_bytes(void **state)
{
	const struct timeval patience = { .tv_sec = patience_ms() / 1000 };
	const char *noise = pattern_make(64 * KIB, 1);
	struct node *a = node_lead("");
	char greeting[GREETING_SIZE];
	int fd = dial(a, greeting);
	size_t sent = 0;

	must(setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ 64 * KIB }, sizeof(int)));
	must(setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)));
	must(send(fd, greeting, GREETING_SIZE, 0));
	for (ssize_t size; (size = send(fd, noise, 64 * KIB, 0)) > 0; sent += (size_t)size)
		assert_in_range(sent, 0, MIB);
	assert_true(errno == EPIPE || errno == ECONNRESET);
	assert_true(sys_has_event(a, "secret"));
}

static void dawdling_stranger_is_bounded_in_time(void **state)
{
	struct node *a = node_lead("");
	char greeting[GREETING_SIZE];
	int fd = dial(a, greeting);

	/* Each byte comes well in time, but the whole would not. */
	for (size_t i = 0; !readable(fd, 500); i++) {
		assert_in_range(i, 0, GREETING_SIZE - 1);
		send(fd, &greeting[i], 1, 0);
	}
	assert_true(read(fd, greeting, 1) <= 0);
	assert_true(sys_has_event(a, "in time"));
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(thirty_two_nodes_form_at_once_and_exchange_all_to_all),
		cmocka_unit_test(suspected_peer_holds_up_nothing_that_does_not_need_it),
		cmocka_unit_test(waiters_outlive_a_killed_home),
		cmocka_unit_test(waiters_outlive_a_frozen_home),
		cmocka_unit_test(starved_node_is_not_taken_for_dead),
		cmocka_unit_test(node_in_bulk_transfers_is_not_taken_for_dead),
		cmocka_unit_test(node_in_huge_batches_is_not_taken_for_dead),
		cmocka_unit_test(strangers_are_bounded_in_number),
		cmocka_unit_test(stranger_is_bounded_in_bytes),
		cmocka_unit_test(dawdling_stranger_is_bounded_in_time),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
