/* tensorfs trace */
#include "tests/fixtures/observing.h"

static struct child *start_recording(const struct node *node)
{
	struct child *trace =
		child_tensorfs("trace %s --seconds 600 -o %s", node->mount, outside("trace.json"));

	assert_eventually(strstr(child_output(trace), "recording"));
	return trace;
}

static json_t *end_recording(struct child *trace)
{
	child_signal(trace, SIGTERM);
	assert_exit(trace, 0);
	return json_object_get(parse_json(read_text(outside("trace.json"))), "traceEvents");
}

static const char *detail_of(const json_t *event, const char *name)
{
	return text_in(json_object_get(event, "args"), name);
}

static const char *node_of(const json_t *events, const json_t *span)
{
	const json_t *event;
	size_t i;

	json_array_foreach (events, i, event)
		if (same_text(text_in(event, "name"), "process_name") &&
		    number_in(event, "pid") == number_in(span, "pid"))
			return detail_of(event, "name");
	return "";
}

static size_t count_of(const json_t *events, const char *phase)
{
	size_t count = 0;

	for (size_t i = 0; i < json_array_size(events); i++)
		count += same_text(text_in(json_array_get(events, i), "ph"), phase);
	return count;
}

static void a_trace_has_both_ends_of_an_exchange_and_what_still_waits(void **state)
{
	struct cluster nodes = cluster_pair("");

	publish_text(at(nodes.a, "1/before"), "x");
	struct child *trace = start_recording(nodes.a);
	struct child *reader = pattern_reader_start(at(nodes.b, "1/w"), MIB, 1);

	await_waiters(nodes.b, 1);
	write_pattern(at(nodes.a, "1/w"), MIB, 1);
	assert_exit(reader, 0);
	waiter_start(nodes.b, "1/" NASTY);

	json_t *events = end_recording(trace), *wait = find_in(events, "name", "wait 1/w");
	json_t *receive = find_in(events, "name", "receive 1 MiB");

	assert_string_equal(node_of(events, find_in(events, "name", "publish 1/w")), "a");
	assert_string_equal(node_of(events, find_in(events, "name", "send 1 MiB")), "a");
	assert_string_equal(node_of(events, wait), "b");
	assert_string_equal(detail_of(wait, "status"), "ok");
	assert_int_equal(number_in(json_object_get(wait, "args"), "pid"), reader->pid);
	assert_string_equal(detail_of(receive, "peer"), "a");
	assert_string_equal(detail_of(receive, "transport"), "tcp");
	assert_true(number_in(wait, "dur") >= number_in(receive, "dur"));
	assert_string_equal(detail_of(find_in(events, "name", "wait 1/" NASTY_IN_JSON), "status"),
			    "EINPROGRESS");
	assert_null(find_in(events, "name", "publish 1/before"));
}

static void a_flood_is_written_or_counted_as_missing(void **state)
{
	const size_t count = 10000;
	struct node *a = node_alone("");
	struct child *trace = start_recording(a);
	struct tensorfs_request *batch;

	assert_ok(tensorfs_start(client_connect(a), TENSORFS_OP_VIEW, "1", items_make(count), count,
				 NULL, &batch));
	await_waiters(a, count);

	json_t *events = end_recording(trace);
	size_t written = count_of(events, "X") + count_of(events, "b");

	assert_in_range(written, 1000, count - 1);
	assert_int_equal(count_of(events, "e"), count_of(events, "b"));
	assert_contains(child_output(trace), format(" %zu spans came too fast", count - written));
	tensorfs_request_free(batch);
}

static void a_node_that_dies_meanwhile_is_named(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct child *trace = start_recording(nodes.a);

	node_kill(nodes.b);
	assert_becomes(sys_peer_state(nodes.a, nodes.b), "unreachable");
	assert_non_null(end_recording(trace));
	assert_contains(child_output(trace), "no answer from b");
}

static void it_ends_by_itself_and_writes_only_where_it_can(void **state)
{
	struct node *a = node_alone("");
	const char *trace = format("trace %s --seconds 0.01", a->mount);
	struct terminal *terminal = terminal_start(24, 80, format("\"$TENSORFS_BIN\" %s", trace));

	assert_non_null(json_object_get(
		parse_json(output_of(child_tensorfs("%s 2>/dev/null", trace), 0)), "traceEvents"));
	assert_contains(output_of(child_tensorfs("%s -o /dev/full", trace), 1), "No space left");
	assert_contains(output_of(child_tensorfs("%s -o %s", trace, outside("no/file")), 1),
			"No such file");
	assert_contains(output_of(terminal->command, 2), "give -o FILE");
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(a_trace_has_both_ends_of_an_exchange_and_what_still_waits),
		cmocka_unit_test(a_flood_is_written_or_counted_as_missing),
		cmocka_unit_test(a_node_that_dies_meanwhile_is_named),
		cmocka_unit_test(it_ends_by_itself_and_writes_only_where_it_can),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
