/* Many small tensors: how often their bytes cross, and what they hold up. It counts bytes. */
#include "tests/harness/harness.h"
#include "tests/harness/hosts.h"

#define COUNT 1500
#define SIZE 8000
#define TOTAL ((uint64_t)COUNT * SIZE)

/* With the messages about each key, and the headers of the packets. */
#define ONCE (TOTAL + TOTAL / 5)

/* The member is the home of every key. */
struct ends {
	struct host *writing, *reading;
	struct tensorfs *writer, *reader;
	struct tensorfs_item *puts, *views;
};

static struct ends ends_create(bool writer_is_home)
{
	hosts_begin();

	struct host *lead = host_with_node(NULL, ""), *member = host_with_node(lead, "");
	struct ends ends = { .writing = writer_is_home ? member : lead,
			     .reading = writer_is_home ? lead : member,
			     .puts = items_make(COUNT),
			     .views = items_make(COUNT) };

	ends.writer = client_connect(ends.writing->node);
	ends.reader = client_connect(ends.reading->node);
	for (unsigned i = 0; i < COUNT; i++)
		ends.puts[i].tensor = host_bytes(pattern_make(SIZE, i), SIZE);
	return ends;
}

static struct tensorfs_request *start(struct tensorfs *fs, enum tensorfs_op op,
				      struct tensorfs_item *items)
{
	struct tensorfs_request *request;

	assert_ok(tensorfs_start(fs, op, "1", items, COUNT, NULL, &request));
	return request;
}

static void finish(struct tensorfs_request *request)
{
	assert_ok(tensorfs_wait(request));
	tensorfs_request_free(request);
}

static void check_crossed_once(const struct ends *ends)
{
	for (unsigned i = 0; i < COUNT; i++)
		assert_pattern(ends->views[i].tensor.data, SIZE, i);
	assert_in_range(host_sent_bytes(ends->writing), TOTAL, ONCE);
	await_metric(ends->writing->node, "tensorfs_sent_bytes_total", TOTAL);
}

static void batch_that_is_published_first_crosses_once(void **state)
{
	struct ends ends = ends_create(false);

	finish(start(ends.writer, TENSORFS_OP_PUT, ends.puts));
	finish(start(ends.reader, TENSORFS_OP_VIEW, ends.views));
	check_crossed_once(&ends);
}

static void tensors_that_are_published_first_one_by_one_cross_once(void **state)
{
	struct ends ends = ends_create(false);

	for (size_t i = 0; i < COUNT; i++)
		assert_ok(tensorfs_run(ends.writer, TENSORFS_OP_PUT, "1", &ends.puts[i], 1, NULL));
	for (size_t i = 0; i < COUNT; i++)
		assert_ok(
			tensorfs_run(ends.reader, TENSORFS_OP_VIEW, "1", &ends.views[i], 1, NULL));
	check_crossed_once(&ends);
}

/* At this rate the batch takes 24 s, and the other get must not wait for even a third of it. */
static void pass_batch_on_slow_link(bool writer_is_home, bool is_reader_first)
{
	struct ends ends = ends_create(writer_is_home);
	struct tensorfs_request *viewing = NULL;

	host_limit_rate(ends.writing, "4mbit");
	if (is_reader_first) {
		viewing = start(ends.reader, TENSORFS_OP_VIEW, ends.views);
		await_waiters(ends.reading->node, COUNT);
	}
	finish(start(ends.writer, TENSORFS_OP_PUT, ends.puts));
	if (!is_reader_first)
		viewing = start(ends.reader, TENSORFS_OP_VIEW, ends.views);
	assert_eventually(host_sent_bytes(ends.writing) > TOTAL / 20);

	/* Whichever node is the home, each of these needs a message from the writer's. */
	assert_ok(put_text(ends.writer, "2", "other", "news"));
	assert_string_equal(view_text(ends.reader, "2", "other"), "news");
	assert_in_range(host_sent_bytes(ends.writing), 0, TOTAL / 3);

	host_limit_rate(ends.writing, "10gbit");
	finish(viewing);
	for (unsigned i = 0; i < COUNT; i++)
		assert_pattern(ends.views[i].tensor.data, SIZE, i);
	assert_in_range(host_sent_bytes(ends.writing), TOTAL, ONCE);
}

static void batch_to_waiting_readers_holds_up_no_other_get(void **state)
{
	pass_batch_on_slow_link(false, true);
}

static void batch_that_is_read_later_holds_up_no_other_get(void **state)
{
	pass_batch_on_slow_link(false, false);
}

static void batch_from_its_home_holds_up_no_other_get(void **state)
{
	pass_batch_on_slow_link(true, false);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(batch_that_is_published_first_crosses_once),
		cmocka_unit_test(tensors_that_are_published_first_one_by_one_cross_once),
		cmocka_unit_test(batch_to_waiting_readers_holds_up_no_other_get),
		cmocka_unit_test(batch_that_is_read_later_holds_up_no_other_get),
		cmocka_unit_test(batch_from_its_home_holds_up_no_other_get),
	};

	return cases_run(cases, COUNT_OF(cases), CASES_NO_MOUNT);
}
