/* The tables and metrics of .sys. */
#include <regex.h>

#include "tests/harness/harness.h"

static bool matches(const char *text, const char *pattern)
{
	regex_t compiled;

	assert_int_equal(regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB), 0);
	bool matched = regexec(&compiled, text, 0, NULL, 0) == 0;

	regfree(&compiled);
	return matched;
}

static void tables_are_listed_and_have_their_headers(void **state)
{
	static const char *const headers[][2] = {
		{ "status", "NAME VALUE" },
		{ "nodes", "NAME INCARNATION ADDRESS TASK ROLE STATE" },
		{ "waiting", "STEP KEY PID COMMAND AGE STATE PEER SPACE SIZE" },
		{ "pins", "KIND PID COMMAND PEER SPACE TENSORS SIZE STEP KEY" },
		{ "traffic", "PEER TRANSPORT SENT RECEIVED" },
		{ "aborted", "STEP REASON" },
		{ "memory", "SPACE CAPACITY USED MAPPED BLOCKS DEVICE KEPT EVICTABLE" },
		{ "steps", "STEP KIND QUOTA GPU HOST DISK KEPT HITS MISSES EVICTIONS" },
		{ "incarnations", "NAME INCARNATION STARTED ENDED STATE" },
		{ "topology",
		  "NODE PARTITION KIND NAME ID UUID NUMA MEMORY CAPABILITY SPEED FABRIC NETWORK MODEL" },
		{ "lost", "STEP KEY SIZE INCARNATION" },
		{ "events", "TIME KIND MESSAGE" },
	};
	struct node *a = node_alone("");

	for (size_t i = 0; i < COUNT_OF(headers); i++) {
		assert_contains(listing(at(a, ".sys")), headers[i][0]);
		assert_string_equal(sys_header(a, headers[i][0]), headers[i][1]);
	}
}

static void tables_cannot_be_changed_and_absent_ones_do_not_wait(void **state)
{
	struct node *a = node_alone("");

	assert_int_not_equal(write_error(at(a, ".sys/status"), 1), 0);
	assert_int_not_equal(write_error(at(a, ".sys/new"), 1), 0);
	assert_int_equal(unlink(at(a, ".sys/status")), -1);
	assert_int_equal(rmdir(at(a, ".sys")), -1);
	assert_errno(open(at(a, ".sys/new"), O_RDONLY), ENOENT);
	assert_string_equal(sys_status(a, "name"), "a");
}

static void status_describes_the_node(void **state)
{
	struct node *a = node_lead("--task worker:3");
	struct stat info;

	publish_text(at(a, "1/x"), "x");
	waiter_start(a, "1/y");
	assert_true(matches(node_incarnation(a), "^[0-9a-f]{16}$"));
	assert_true(matches(sys_status(a, "address"), "^127\\.0\\.0\\.1:[1-9][0-9]*$"));
	assert_true(matches(sys_status(a, "version"), "^[0-9]+\\.[0-9]+"));
	assert_string_equal(sys_status(a, "pid"), format("%d", a->daemon->pid));
	assert_string_equal(sys_status(a, "task"), "worker:3");
	assert_string_equal(sys_status(a, "keys"), "1");
	assert_string_equal(sys_status(a, "waiters"), "1");
	must(stat(sys_status(a, "socket"), &info));
	assert_true(S_ISSOCK(info.st_mode));
}

static void nodes_shows_each_member_until_it_leaves(void **state)
{
	struct node *a = node_lead("");
	struct node *b = node_join(a, "--task worker:1");

	assert_string_equal(sys_cell(b, "nodes", "NAME", "a", "ROLE"), "lead");
	assert_string_equal(sys_cell(a, "nodes", "NAME", "b", "ROLE"), "member");
	assert_string_equal(sys_cell(a, "nodes", "NAME", "b", "ADDRESS"), b->address);
	assert_string_equal(sys_cell(a, "nodes", "NAME", "b", "TASK"), "worker:1");
	assert_string_equal(shell("awk 'NR > 1 { print $1 }' %s | sort", at(b, ".sys/nodes")),
			    "a\nb\n");
	node_stop(b);
	assert_eventually(sys_rows(a, "nodes") == 1);
}

static void waiting_says_who_waits_for_what(void **state)
{
	struct node *a = node_alone("");
	struct child *cat = child_shell("exec cat %s", at(a, "7/grad"));

	await_waiters(a, 1);
	assert_string_equal(sys_cell(a, "waiting", "KEY", "grad", "STEP"), "7");
	assert_string_equal(sys_cell(a, "waiting", "KEY", "grad", "PID"), format("%d", cat->pid));
	assert_string_equal(sys_cell(a, "waiting", "KEY", "grad", "COMMAND"), "cat");
	write_text(at(a, "7/grad"), "x");
	assert_exit(cat, 0);
	assert_int_equal(sys_rows(a, "waiting"), 0);
}

static void text_of_users_cannot_break_a_table(void **state)
{
	struct node *a = node_alone("");
	struct pending *view =
		pending_start(client_connect(a), TENSORFS_OP_VIEW, "my step", "a b\n\\", NULL);

	await_waiters(a, 1);
	assert_int_equal(sys_rows(a, "waiting"), 1);
	assert_string_equal(sys_cell(a, "waiting", "STEP", "my\\x20step", "KEY"),
			    "a\\x20b\\x0a\\x5c");
	assert_string_equal(sys_cell(a, "waiting", "STEP", "my\\x20step", "PID"),
			    format("%d", getpid()));
	tensorfs_request_free(view->request);
}

static void memory_agrees_with_the_metrics(void **state)
{
	struct node *a = node_alone("--host-memory 64M");

	publish_pattern(at(a, "1/w"), 3 * MIB, 1);
	assert_int_equal(sys_rows(a, "memory"), 1);
	assert_int_equal(sys_memory(a, "host", "CAPACITY"), 64 * MIB);
	assert_int_equal(sys_memory(a, "host", "USED"), 3 * MIB);
	assert_int_equal(sys_memory(a, "host", "BLOCKS"), 1);
	assert_in_range(sys_memory(a, "host", "MAPPED"), 3 * MIB, 64 * MIB);
	assert_int_equal(sys_metric(a, POOL_USED "{space=\"host\"}"), 3 * MIB);
}

static void metrics_are_prometheus_text(void **state)
{
	static const char form[] = "^(# (HELP|TYPE) tensorfs_[a-z_]+ .+|"
				   "tensorfs_[a-z_]+(\\{([a-z_]+=\"[^\"]*\",?)+\\})? [0-9.e+]+|)$";
	char *text = read_text(at(node_alone(""), ".sys/metrics"));

	assert_contains(text, "# TYPE tensorfs_sent_bytes_total counter\n");
	assert_contains(text, "# TYPE tensorfs_pool_used_bytes gauge\n");
	for (const char *line; (line = strsep(&text, "\n"));)
		if (!matches(line, form))
			fail_because("malformed line: %s", line);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(tables_are_listed_and_have_their_headers),
		cmocka_unit_test(tables_cannot_be_changed_and_absent_ones_do_not_wait),
		cmocka_unit_test(status_describes_the_node),
		cmocka_unit_test(nodes_shows_each_member_until_it_leaves),
		cmocka_unit_test(waiting_says_who_waits_for_what),
		cmocka_unit_test(text_of_users_cannot_break_a_table),
		cmocka_unit_test(memory_agrees_with_the_metrics),
		cmocka_unit_test(metrics_are_prometheus_text),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
