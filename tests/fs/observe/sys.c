/* The files of .sys that watch: events as a log, pins, traffic and the inquiry. */
#include <sys/file.h>

#include "tests/fixtures/observing.h"

#define EVENTS_KEPT 1024
#define ROWS_MAX 32768

/* Each refusal is an event that names the key. */
static void cause_events(const struct node *node, const char *key, size_t count)
{
	publish_text(at(node, "1/%s", key), "x");

	int fd = open_to_read(at(node, "1/.npy/%s", key));

	while (count--)
		assert_errno(flock(fd, LOCK_EX), ENOLCK);
	must(close(fd));
}

static size_t occurrences(const char *text, const char *part)
{
	size_t count = 0;

	for (; (text = strstr(text, part)); text++)
		count++;
	return count;
}

static void tail_follows_events_though_old_ones_go(void **state)
{
	struct node *a = node_alone("");

	cause_events(a, "early", EVENTS_KEPT + 10);
	struct child *tail = child_shell("exec tail -s 0.02 -n 3 -f %s", at(a, ".sys/events"));

	assert_eventually(occurrences(child_output(tail), "\n") == 3);
	cause_events(a, "late", 5);
	assert_eventually(occurrences(child_output(tail), "'late'") == 5);
	assert_int_equal(occurrences(child_output(tail), "'early'"), 3);
	assert_int_equal(occurrences(child_output(tail), "\n"), 8);
	assert_int_equal(sys_rows(a, "events"), EVENTS_KEPT);
	assert_int_equal(size_of(at(a, ".sys/events")), strlen(read_text(at(a, ".sys/events"))));
}

static void a_reader_that_falls_behind_goes_on_at_the_oldest_event(void **state)
{
	struct node *a = node_alone("");
	int fd = open_to_read(at(a, ".sys/events"));
	char *text = scratch(MIB);

	assert_true(must(read(fd, text, MIB - 1)) > 0);
	assert_int_equal(must(read(fd, text, MIB - 1)), 0);
	cause_events(a, "missed", 10);
	cause_events(a, "kept", EVENTS_KEPT);
	for (size_t size = 0, more = 1; more; size += more)
		more = (size_t)must(read(fd, text + size, MIB - 1 - size));
	assert_string_equal(text, strchr(read_text(at(a, ".sys/events")), '\n') + 1);
	assert_int_equal(occurrences(text, "'kept'"), EVENTS_KEPT);
	must(close(fd));
}

static void pins_name_each_kind_of_holder_until_it_lets_go(void **state)
{
	struct node *a = node_alone("");
	struct child *writer = writer_start(at(a, "1/draft"), MIB, 1);
	struct tensorfs *fs = client_connect(a);

	publish_pattern(at(a, "1/w"), 2 * MIB, 1);
	struct tensorfs_tensor view = view_on(fs, "1", "w", TENSORFS_HOST);
	struct tensorfs_tensor buffer = alloc_bytes(fs, 3 * MIB, TENSORFS_HOST);
	int fd = open_to_read(at(a, "1/w"));

	assert_string_equal(sys_cell(a, "pins", "KIND", "writing", "PID"),
			    format("%d", writer->pid));
	assert_string_equal(sys_cell(a, "pins", "KIND", "writing", "KEY"), "draft");
	assert_string_equal(sys_cell(a, "pins", "KIND", "open", "PID"), format("%d", getpid()));
	assert_string_equal(sys_cell(a, "pins", "KIND", "view", "KEY"), "w");
	assert_string_equal(sys_cell(a, "pins", "KIND", "buffer", "SIZE"), format("%zu", 3 * MIB));
	must(close(fd));
	release(fs, &view);
	release(fs, &buffer);
	child_kill(writer);
	assert_eventually(!sys_rows(a, "pins"));
}

static void a_whole_step_as_one_file_pins_each_of_its_tensors(void **state)
{
	struct node *a = node_alone("");

	publish_pattern(at(a, "1/bias"), KIB, 1);
	publish_pattern(at(a, "1/weight"), MIB, 1);

	int fd = open_to_read(at(a, "1/.safetensors"));

	assert_string_equal(sys_cell(a, "pins", "KEY", "bias", "KIND"), "open");
	assert_string_equal(sys_cell(a, "pins", "KEY", "weight", "PID"), format("%d", getpid()));
	must(close(fd));
}

static void a_huge_batch_is_abridged_but_hides_nobody(void **state)
{
	const size_t count = ROWS_MAX + 1000;
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);
	struct tensorfs_item *items = items_make(count);
	struct tensorfs_request *batch;

	assert_ok(tensorfs_start(fs, TENSORFS_OP_VIEW, "1", items, count, NULL, &batch));
	await_waiters(a, count);
	struct child *lone = waiter_start(a, "2/lone");

	assert_string_equal(shell("wc -l <%s", at(a, ".sys/waiting")),
			    format("%d\n", ROWS_MAX + 2));
	assert_contains(shell("tail -n 1 %s", at(a, ".sys/waiting")), format(" %d ", lone->pid));
	tensorfs_request_free(batch);

	assert_ok(put_text(fs, "1", "w", "x"));
	for (size_t i = 0; i < count; i++)
		items[i] = (struct tensorfs_item){ .key = "w" };
	assert_ok(tensorfs_start(fs, TENSORFS_OP_VIEW, "1", items, count, NULL, &batch));
	assert_ok(tensorfs_wait(batch));
	assert_string_equal(
		shell("awk 'NR > 1 { n += $6 } END { print NR, n }' %s", at(a, ".sys/pins")),
		format("%d %zu\n", ROWS_MAX + 2, count));
	tensorfs_request_free(batch);
}

static void traffic_is_counted_by_peer_at_both_ends(void **state)
{
	struct cluster nodes = cluster_pair("");

	publish_pattern(at(nodes.a, "1/w"), MIB, 1);
	assert_file_pattern(at(nodes.b, "1/w"), MIB, 1);
	assert_string_equal(sys_cell(nodes.b, "traffic", "PEER", "a", "RECEIVED"), "1048576");
	assert_string_equal(sys_cell(nodes.a, "traffic", "PEER", "b", "SENT"), "1048576");
	assert_string_equal(sys_cell(nodes.a, "traffic", "PEER", "b", "TRANSPORT"), "tcp");
	node_stop(nodes.b);
	assert_eventually(!*sys_cell(nodes.a, "traffic", "TRANSPORT", "tcp", "SENT"));
}

static void a_shell_can_ask_every_node_for_a_table(void **state)
{
	struct cluster nodes = cluster_pair("");
	const char *answers = shell("exec 3<>%s; echo memory >&3; echo no such topic >&3; cat <&3",
				    at(nodes.a, ".sys/inquiry"));

	assert_contains(answers, "a memory\nSPACE ");
	assert_contains(answers, "\n\nb memory\nSPACE ");
	assert_int_equal(occurrences(answers, "\n\n"), 2);
	assert_null(strstr(listing(at(nodes.a, ".sys")), "inquiry"));
	assert_string_equal(shell("cat %s", at(nodes.a, ".sys/inquiry")), "");
}

static void a_malformed_or_oversized_question_does_no_harm(void **state)
{
	const char *const questions[] = {
		"clues\nclues 7\nspans\nspans x end\nevents\ninquiry\n\n \n\\x\\x0",
		format("clues %s %s \\x00 \\xff", repeated('s', 5000), repeated('k', 5000)),
	};
	struct cluster nodes = cluster_pair("");
	char answer[4096] = "";

	for (size_t i = 0; i < COUNT_OF(questions); i++) {
		int fd = must(open(at(nodes.a, ".sys/inquiry"), O_RDWR));

		fd_write_text(fd, questions[i]);
		must(read(fd, answer, sizeof(answer) - 1));
		assert_contains(answer, "b clues\nSTEP ");
		assert_errno(write(fd, "x", 1), EBUSY);
		must(close(fd));
	}

	int fd = must(open(at(nodes.a, ".sys/inquiry"), O_RDWR));

	fd_write_text(fd, repeated('x', MIB));
	assert_errno(write(fd, "x", 1), E2BIG);
	must(close(fd));
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(tail_follows_events_though_old_ones_go),
		cmocka_unit_test(a_reader_that_falls_behind_goes_on_at_the_oldest_event),
		cmocka_unit_test(pins_name_each_kind_of_holder_until_it_lets_go),
		cmocka_unit_test(a_whole_step_as_one_file_pins_each_of_its_tensors),
		cmocka_unit_test(a_huge_batch_is_abridged_but_hides_nobody),
		cmocka_unit_test(traffic_is_counted_by_peer_at_both_ends),
		cmocka_unit_test(a_shell_can_ask_every_node_for_a_table),
		cmocka_unit_test(a_malformed_or_oversized_question_does_no_harm),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
