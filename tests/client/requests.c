/* Batches and asynchronous requests, and the library under threads, signals and fork. */
#include <pthread.h>
#include <sys/time.h>

#include "tests/harness/harness.h"

enum {
	THREADS = 6,
	ROUNDS = 40
};

struct exchanger {
	pthread_t thread;
	struct tensorfs *from, *to;
	unsigned number;
	unsigned rounds_done;
};

static size_t varied_size(size_t index)
{
	return index * 331 % (20 * KIB);
}

static void batch_is_allocated_published_viewed_and_released(void **state)
{
	enum {
		COUNT = 500
	};
	struct cluster nodes = cluster_trio("");
	struct tensorfs *producer = client_connect(nodes.a);
	struct tensorfs *consumer = client_connect(nodes.c);
	struct tensorfs_item *made = items_make(COUNT);
	struct tensorfs_item *seen = items_make(COUNT);

	for (size_t i = 0; i < COUNT; i++)
		made[i].tensor.desc = bytes_desc(varied_size(i));
	assert_ok(tensorfs_run(producer, TENSORFS_OP_ALLOC, NULL, made, COUNT, NULL));
	for (unsigned i = 0; i < COUNT; i++)
		pattern_fill(made[i].tensor.data, varied_size(i), i, 0);
	assert_ok(tensorfs_run(producer, TENSORFS_OP_PUBLISH, "1", made, COUNT, NULL));
	assert_ok(tensorfs_run(consumer, TENSORFS_OP_VIEW, "1", seen, COUNT, NULL));
	for (unsigned i = 0; i < COUNT; i++) {
		assert_int_equal(seen[i].tensor.desc.size, varied_size(i));
		assert_pattern(seen[i].tensor.data, varied_size(i), i);
	}
	assert_ok(tensorfs_run(consumer, TENSORFS_OP_RELEASE, NULL, seen, COUNT, NULL));
	assert_ok(tensorfs_run(consumer, TENSORFS_OP_UNLINK, "1", seen, COUNT, NULL));
	assert_settles(nodes.a, 0);
	assert_settles(nodes.b, 0);
	assert_settles(nodes.c, 0);
}

static void items_succeed_or_fail_on_their_own(void **state)
{
	struct tensorfs *fs = client_connect(node_alone(""));
	struct tensorfs_item *items = items_make(4);

	assert_ok(put_text(fs, "1", "k0", "zero"));
	assert_ok(put_text(fs, "1", "k3", "three"));
	items[1].key = "";
	assert_status(tensorfs_run(fs, TENSORFS_OP_VIEW, "1", items, 4, OPTIONS(.timeout_ms = 50)),
		      -EINVAL);
	assert_int_equal(items[0].status, 0);
	assert_int_equal(items[1].status, -EINVAL);
	assert_int_equal(items[2].status, -ETIMEDOUT);
	assert_int_equal(items[2].tensor.handle, 0);
	assert_int_equal(items[3].status, 0);
	assert_string_equal(take_text(fs, &items[0].tensor), "zero");
	assert_string_equal(take_text(fs, &items[3].tensor), "three");
}

static void batch_may_be_empty_but_not_past_the_limit(void **state)
{
	const size_t too_many = TENSORFS_BATCH_MAX + 1;
	struct tensorfs *fs = client_connect(node_alone(""));
	struct tensorfs_item *items = items_make(1);

	assert_ok(tensorfs_run(fs, TENSORFS_OP_VIEW, "1", items, 0, NULL));
	assert_status(tensorfs_run(fs, 1000, "1", items, 1, NULL), -EINVAL);
	items = scratch(too_many * sizeof(*items));
	assert_status(tensorfs_run(fs, TENSORFS_OP_STAT, "1", items, too_many, NULL), -E2BIG);
}

static void descriptor_polls_readable_once_the_last_key_has_come(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *fs = client_connect(nodes.b);
	struct tensorfs_item *items = items_make(2);
	struct tensorfs_request *request;

	assert_ok(tensorfs_start(fs, TENSORFS_OP_VIEW, "1", items, 2, NULL, &request));
	await_waiters(nodes.b, 2);
	write_text(at(nodes.a, "1/k1"), "one");
	await_waiters(nodes.b, 1);
	assert_false(readable(tensorfs_request_fd(request), 0));
	write_text(at(nodes.a, "1/k0"), "zero");
	await_readable(tensorfs_request_fd(request));
	assert_ok(tensorfs_wait(request));
	tensorfs_request_free(request);
	assert_string_equal(take_text(fs, &items[0].tensor), "zero");
	assert_string_equal(take_text(fs, &items[1].tensor), "one");
}

static void started_put_has_already_copied_its_source(void **state)
{
	struct tensorfs *fs = client_connect(node_alone(""));
	struct tensorfs_item item = { .key = "w", .tensor = host_bytes(pattern_make(MIB, 1), MIB) };
	struct tensorfs_request *request;

	assert_ok(tensorfs_start(fs, TENSORFS_OP_PUT, "1", &item, 1, NULL, &request));
	memset(item.tensor.data, 0, MIB);
	assert_ok(tensorfs_wait(request));
	tensorfs_request_free(request);
	assert_key_pattern(fs, "1", "w", MIB, 1);
}

static void cancel_fails_only_the_unfinished_items(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);
	struct tensorfs_item *items = items_make(2);
	struct tensorfs_request *request;

	items[0].tensor = host_bytes(pattern_make(KIB, 9), KIB);
	items[1].tensor = host_bytes(pattern_make(KIB, 9), KIB);
	assert_ok(tensorfs_start(fs, TENSORFS_OP_GET, "1", items, 2, NULL, &request));
	await_waiters(a, 2);
	assert_ok(put_pattern(fs, "1", "k0", KIB, 1));
	await_waiters(a, 1);
	tensorfs_cancel(request);
	assert_status(tensorfs_wait(request), -ECANCELED);
	tensorfs_request_free(request);
	assert_int_equal(items[0].status, 0);
	assert_pattern(items[0].tensor.data, KIB, 1);
	assert_int_equal(items[1].status, -ECANCELED);
	assert_ok(put_pattern(fs, "1", "k1", KIB, 2));
	assert_settles(a, 2 * KIB);
	assert_pattern(items[1].tensor.data, KIB, 9);
}

static void *wait_for_request(void *argument)
{
	struct pending *pending = argument;

	tensorfs_wait(pending->request);
	return NULL;
}

static void cancel_ends_the_wait_of_another_thread(void **state)
{
	struct node *a = node_alone("");
	struct pending *view = pending_start(client_connect(a), TENSORFS_OP_VIEW, "1", "x", NULL);
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, wait_for_request, view), 0);
	await_waiters(a, 1);
	tensorfs_cancel(view->request);
	pthread_join(thread, NULL);
	assert_int_equal(view->item.status, -ECANCELED);
	tensorfs_request_free(view->request);
	assert_settles(a, 0);
}

static void freeing_an_unwaited_request_gives_everything_back(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);
	struct tensorfs_item *items = items_make(2);
	struct tensorfs_request *request;

	assert_ok(put_pattern(fs, "1", "k0", MIB, 1));
	assert_ok(tensorfs_start(fs, TENSORFS_OP_VIEW, "1", items, 2, NULL, &request));
	await_waiters(a, 1);
	tensorfs_request_free(request);
	assert_null(items[0].tensor.data);
	assert_ok(tensorfs_unlink(fs, "1", "k0"));
	assert_settles(a, 0);
}

static void ten_thousand_waiters_need_no_more_threads_than_one(void **state)
{
	enum {
		COUNT = 10000,
		READERS = 50
	};
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);
	struct tensorfs_item *wanted = items_make(COUNT);
	struct tensorfs_item *given = items_make(COUNT);
	struct tensorfs_request *request;

	waiter_start(a, "2/x");
	size_t theirs = thread_count(a->daemon->pid);
	size_t ours = thread_count(getpid());

	for (size_t i = 1; i < READERS; i++)
		reader_start(at(a, "2/x%zu", i));
	assert_ok(tensorfs_start(fs, TENSORFS_OP_VIEW, "1", wanted, COUNT, NULL, &request));
	await_waiters(a, COUNT + READERS);
	assert_int_equal(sys_rows(a, "waiting"), COUNT + READERS);
	assert_int_equal(thread_count(a->daemon->pid), theirs);
	assert_int_equal(thread_count(getpid()), ours);

	for (size_t i = 0; i < COUNT; i++)
		given[i].tensor = host_bytes(given[i].key, strlen(given[i].key));
	assert_ok(tensorfs_run(fs, TENSORFS_OP_PUT, "1", given, COUNT, NULL));
	assert_ok(tensorfs_wait(request));
	tensorfs_request_free(request);
	for (size_t i = 0; i < COUNT; i++)
		assert_memory_equal(wanted[i].tensor.data, wanted[i].key, strlen(wanted[i].key));
}

static bool exchange_once(const struct exchanger *self, unsigned seed)
{
	uint8_t bytes[20 * KIB] = { 0 };
	struct tensorfs_tensor tensor = host_bytes(bytes, varied_size(seed));
	char key[16];

	snprintf(key, sizeof(key), "t%u", self->number);
	pattern_fill(bytes, tensor.desc.size, seed, 0);
	if (tensorfs_put(self->from, "1", key, &tensor, NULL) != 0)
		return false;
	memset(bytes, 0, sizeof(bytes));
	return tensorfs_get(self->to, "1", key, NULL, &tensor) == 0 &&
	       pattern_match(bytes, tensor.desc.size, seed, 0) == tensor.desc.size;
}

static void *exchange(void *argument)
{
	struct exchanger *self = argument;

	while (self->rounds_done < ROUNDS &&
	       exchange_once(self, self->number * ROUNDS + self->rounds_done))
		self->rounds_done++;
	if (self->rounds_done < ROUNDS)
		fprintf(stderr, "thread %u: %s\n", self->number, tensorfs_error());
	return NULL;
}

static void threads_share_connections_in_both_directions(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *fs[] = { client_connect(nodes.a), client_connect(nodes.b) };
	struct exchanger threads[THREADS];

	for (unsigned i = 0; i < THREADS; i++) {
		threads[i] =
			(struct exchanger){ .from = fs[i % 2], .to = fs[1 - i % 2], .number = i };
		assert_int_equal(pthread_create(&threads[i].thread, NULL, exchange, &threads[i]),
				 0);
	}
	for (size_t i = 0; i < THREADS; i++)
		pthread_join(threads[i].thread, NULL);
	for (size_t i = 0; i < THREADS; i++)
		assert_int_equal(threads[i].rounds_done, ROUNDS);
	assert_ok(tensorfs_remove(fs[0], "1"));
	assert_settles(nodes.a, 0);
	assert_settles(nodes.b, 0);
}

static void *fail_on_another_key(void *fs)
{
	try_view(fs, "1", "theirs", OPTIONS(.flags = TENSORFS_NO_WAIT));
	return NULL;
}

static void each_thread_has_its_own_error(void **state)
{
	struct tensorfs *fs = client_connect(node_alone(""));
	pthread_t thread;

	assert_status(try_view(fs, "1", "mine", OPTIONS(.flags = TENSORFS_NO_WAIT)), -ENOENT);
	assert_int_equal(pthread_create(&thread, NULL, fail_on_another_key, fs), 0);
	pthread_join(thread, NULL);
	assert_contains(tensorfs_error(), "mine");
}

static volatile sig_atomic_t alarms;

static void count_alarm(int number)
{
	alarms++;
}

static void signals_neither_end_nor_prolong_a_wait(void **state)
{
	const struct itimerval often = { { .tv_usec = 5000 }, { .tv_usec = 5000 } };
	struct tensorfs *fs = client_connect(node_alone(""));

	must(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = count_alarm }, NULL));
	must(setitimer(ITIMER_REAL, &often, NULL));
	int status = try_view(fs, "1", "x", OPTIONS(.timeout_ms = 100));

	must(setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));
	assert_status(status, -ETIMEDOUT);
	assert_true(alarms > 0);
}

struct inheritance {
	const struct node *node;
	struct tensorfs *fs;
};

static int use_after_fork(void *argument)
{
	const struct inheritance *parent = argument;

	assert_status(put_text(parent->fs, "1", "x", "inherited"), -ENOTCONN);
	tensorfs_disconnect(parent->fs);
	assert_ok(put_text(client_connect(parent->node), "1", "x", "own"));
	return 0;
}

static void forked_child_needs_its_own_connection(void **state)
{
	struct inheritance parent = { .node = node_alone("") };

	parent.fs = client_connect(parent.node);
	struct pending *view = pending_start(parent.fs, TENSORFS_OP_VIEW, "1", "x", NULL);

	assert_exit(child_fork(use_after_fork, &parent), 0);
	assert_string_equal(pending_text(view), "own");
	assert_ok(put_text(parent.fs, "1", "y", "still connected"));
}

static void forked_child_does_not_keep_its_parents_memory_held(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);

	alloc_bytes(fs, MIB, TENSORFS_HOST);
	child_idle();
	client_disconnect(fs);
	assert_settles(a, 0);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(batch_is_allocated_published_viewed_and_released),
		cmocka_unit_test(items_succeed_or_fail_on_their_own),
		cmocka_unit_test(batch_may_be_empty_but_not_past_the_limit),
		cmocka_unit_test(descriptor_polls_readable_once_the_last_key_has_come),
		cmocka_unit_test(started_put_has_already_copied_its_source),
		cmocka_unit_test(cancel_fails_only_the_unfinished_items),
		cmocka_unit_test(cancel_ends_the_wait_of_another_thread),
		cmocka_unit_test(freeing_an_unwaited_request_gives_everything_back),
		cmocka_unit_test(ten_thousand_waiters_need_no_more_threads_than_one),
		cmocka_unit_test(threads_share_connections_in_both_directions),
		cmocka_unit_test(each_thread_has_its_own_error),
		cmocka_unit_test(signals_neither_end_nor_prolong_a_wait),
		cmocka_unit_test(forked_child_needs_its_own_connection),
		cmocka_unit_test(forked_child_does_not_keep_its_parents_memory_held),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
