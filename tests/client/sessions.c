/* Completion queues, a connection across its node's restart, and <tensorfs/admin.h>. */
#include <tensorfs/admin.h>

#include "tests/harness/harness.h"

static void *await_tag(struct tensorfs_queue *queue)
{
	await_readable(tensorfs_queue_fd(queue));
	return tensorfs_queue_next(queue);
}

static void queue_reports_each_request_once_as_it_ends(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *a = client_connect(nodes.a), *b = client_connect(nodes.b);
	struct pending *first = pending_start(a, TENSORFS_OP_VIEW, "1", "first", NULL);
	struct pending *second = pending_start(b, TENSORFS_OP_VIEW, "1", "second", NULL);
	struct pending *freed = pending_start(b, TENSORFS_OP_VIEW, "1", "second", NULL);
	struct tensorfs_queue *queue;

	assert_ok(tensorfs_queue_create(&queue));
	tensorfs_queue_add(queue, first->request, first);
	assert_null(tensorfs_queue_next(queue));
	assert_ok(put_text(a, "1", "second", "two"));
	await_readable(tensorfs_request_fd(second->request));
	await_readable(tensorfs_request_fd(freed->request));
	tensorfs_queue_add(queue, freed->request, freed);
	tensorfs_queue_add(queue, second->request, NULL);
	assert_string_equal(pending_text(freed), "two");
	assert_ptr_equal(await_tag(queue), second->request);
	assert_false(readable(tensorfs_queue_fd(queue), 0));
	assert_ok(put_text(b, "1", "first", "one"));
	assert_ptr_equal(await_tag(queue), first);
	assert_string_equal(pending_text(first), "one");
	assert_string_equal(pending_text(second), "two");
	assert_null(tensorfs_queue_next(queue));
	tensorfs_queue_destroy(queue);
}

static void put_that_copies_later_reads_its_source_in_advance(void **state)
{
	static char bytes[64 * KIB];
	const struct tensorfs_options options = { .flags = TENSORFS_COPY_LATER };
	struct tensorfs *fs = client_connect(node_alone(""));
	struct tensorfs_item item = { "k", .tensor = host_bytes(bytes, sizeof(bytes)) };
	struct tensorfs_request *request;
	struct tensorfs_queue *queue;

	assert_ok(tensorfs_queue_create(&queue));
	assert_ok(tensorfs_start(fs, TENSORFS_OP_PUT, "1", &item, 1, &options, &request));
	tensorfs_queue_add(queue, request, NULL);
	assert_ptr_equal(await_tag(queue), request);
	assert_status(tensorfs_stat(fs, "1", "k", NULL), -ENOENT);
	pattern_fill(bytes, sizeof(bytes), 3, 0);
	assert_int_equal(tensorfs_advance(request), 1);
	memset(bytes, 0, sizeof(bytes));
	assert_ptr_equal(await_tag(queue), request);
	assert_int_equal(tensorfs_advance(request), 0);
	assert_ok(tensorfs_wait(request));
	tensorfs_request_free(request);
	tensorfs_queue_destroy(queue);
	assert_key_pattern(fs, "1", "k", sizeof(bytes), 3);
}

static void old_and_new_handles_are_released_in_one_batch(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);
	struct tensorfs_item *items = items_make(2);
	uint64_t first_incarnation = tensorfs_incarnation(fs);

	assert_ok(put_pattern(fs, "1", "k", MIB, 1));
	items[0].tensor = view_on(fs, "1", "k", TENSORFS_HOST);

	struct pending *cut_off = pending_start(fs, TENSORFS_OP_VIEW, "1", "never", NULL);

	node_kill(a);
	assert_status(put_text(fs, "1", "k", "lost"), -ENOTCONN);
	node_start(a);
	assert_ok(put_pattern(fs, "2", "k", MIB, 2));
	assert_int_not_equal(tensorfs_incarnation(fs), first_incarnation);
	assert_status(pending_finish(cut_off), -ENOTCONN);

	struct tensorfs_tensor kept = view_on(fs, "2", "k", TENSORFS_HOST);

	items[1].tensor = view_on(fs, "2", "k", TENSORFS_HOST);
	assert_pattern(items[0].tensor.data, MIB, 1);
	assert_ok(tensorfs_run(fs, TENSORFS_OP_RELEASE, NULL, items, 2, NULL));
	assert_true(!items[0].tensor.handle && !items[1].tensor.handle);
	assert_ok(tensorfs_unlink(fs, "2", "k"));
	assert_ok(put_pattern(fs, "2", "other", MIB, 3));
	assert_pattern(kept.data, MIB, 2);
	release(fs, &kept);
}

static void assert_text_has(char *text, const char *part)
{
	assert_contains(text, part);
	free(text);
}

static void node_is_examined_and_stopped_through_its_socket(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *a = client_connect(nodes.a), *b = client_connect(nodes.b);
	char *text;

	assert_ok(put_pattern(b, "1", "k", MIB, 1));
	assert_ok(tensorfs_holders(a, "1", "k", NULL, &text));
	assert_string_equal(text, "b");
	free(text);
	assert_status(tensorfs_holders(a, "1", "absent", NULL, &text), -ENOENT);
	assert_ok(tensorfs_sys(a, NULL, NULL, &text));
	assert_text_has(text, "\nwaiting\n");
	assert_ok(tensorfs_sys(a, "events", NULL, &text));
	assert_text_has(text, " joined node b ");
	assert_status(tensorfs_sys(a, "../status", NULL, &text), -ENOENT);
	assert_null(text);
	assert_ok(tensorfs_inquire(a, "memory\n", NULL, &text));
	assert_text_has(text, "b memory\n");
	assert_status(tensorfs_forget(a, "b", NULL), -EBUSY);
	assert_status(tensorfs_stop(b, 0x80, NULL, NULL), -EINVAL);
	assert_ok(tensorfs_stop(b, 0, NULL, &text));
	assert_text_has(text, "left 1 key");
	node_await_stop(nodes.b);
	assert_key_pattern(a, "1", "k", MIB, 1);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(queue_reports_each_request_once_as_it_ends),
		cmocka_unit_test(put_that_copies_later_reads_its_source_in_advance),
		cmocka_unit_test(old_and_new_handles_are_released_in_one_batch),
		cmocka_unit_test(node_is_examined_and_stopped_through_its_socket),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
