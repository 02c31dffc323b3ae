/* The rows that Python answers with, and how the report holds them to their targets. */
#include <jansson.h>

#include "tests/harness/harness.h"
#include "tools/bench/answer.h"

#define LARGE (64 << 20)

static struct tfs_bench_report report;
static struct tfs_why why;

static const char *row(const char *name, int bytes, const char *baseline, double min_ratio,
		       double limit, const char *samples)
{
	return format("{\"name\": \"%s\", \"unit\": \"u\", \"bytes\": %d, \"transport\": \"new\","
		      " \"baseline\": \"%s\", \"min_ratio\": %g, \"limit\": %g, \"samples\": [%s]}",
		      name, bytes, baseline, min_ratio, limit, samples);
}

static int answer(const char *text)
{
	const char *path = format("%s/answer", case_folder());

	write_text(path, text);
	return tfs_bench_answer_read(&report, path, &why);
}

static int answer_rows(const char *rows)
{
	return answer(format("{\"rows\": [%s]}", rows));
}

static int print_table(void *unused)
{
	tfs_bench_report_print_rows(&report, 0);
	return fflush(stdout);
}

static int print_json(void *unused)
{
	const struct tfs_bench_options options = { .transport = "auto" };

	return tfs_bench_report_print_json(&report, &options) || fflush(stdout);
}

static const char *output_of(int (*print)(void *))
{
	struct child *printer = child_fork(print, NULL);

	assert_exit(printer, 0);
	return child_output(printer);
}

/* A letter for each row: met, missed, or held to no target. */
static void assert_json_verdicts(const char *expected)
{
	json_t *root = json_loads(output_of(print_json), 0, NULL), *result;
	const char *found = "";
	size_t i;

	json_array_foreach (json_object_get(root, "results"), i, result) {
		const json_t *verdict = json_object_get(result, "meets_target");

		found = format("%s%c", found, !verdict ? '-' : json_is_true(verdict) ? 'y' : 'n');
	}
	json_decref(root);
	assert_string_equal(found, expected);
}

static void ratio_of_warm_medians_is_held_to_its_target(void **state)
{
	assert_int_equal(answer_rows(row("own", LARGE, "", 0, 0, "1, 100")), 0);
	assert_int_equal(answer_rows(row("fast", LARGE, "own", 0.8, 0, "1, 80")), 0);
	assert_int_equal(answer_rows(row("slow", LARGE, "own", 0.8, 0, "500, 79")), 0);
	assert_int_equal(answer_rows(row("small", LARGE - 1, "own", 0.8, 0, "1, 10")), 0);
	const char *table = output_of(print_table);

	assert_contains(table, " new    0.80 x own (target 0.80: met)\n");
	assert_contains(table, " 0.79 x own (target 0.80: missed)\n");
	assert_contains(table, " 0.10 x own\n");
	assert_json_verdicts("-yn-");
}

static void median_is_held_under_its_limit(void **state)
{
	assert_int_equal(answer_rows(row("under", LARGE, "", 0, 3, "50, -1, 2.9, 9")), 0);
	assert_int_equal(answer_rows(row("at", LARGE, "", 0, 3, "0, 3")), 0);
	const char *table = output_of(print_table);

	assert_contains(table, " - (target under 3: met)\nat ");
	assert_contains(table, " - (target under 3: missed)\n");
	assert_json_verdicts("yn");
}

static void reason_is_cut_to_one_line(void **state)
{
	assert_int_equal(answer("{\"unavailable\": \"no torch\\nTry this\"}"), -ENODEV);
	assert_string_equal(why.text, "no torch");
}

static const char *list_of(const char *item, size_t count)
{
	const char *list = item;

	while (--count)
		list = format("%s, %s", list, item);
	return list;
}

static void bad_answer_adds_no_row(void **state)
{
	const char *good = row("good", 1, "", 0, 0, "1");
	const char *const bad[] = {
		"7",
		"{\"name\": \"alone\"}",
		row("empty", 1, "", 0, 0, ""),
		row("text", 1, "", 0, 0, "\"1\""),
		row("nan", 1, "", 0, 0, "NaN"),
		row("huge", 1, "", 0, 0, "-1e300"),
		row("long", 1, "", 0, 0, list_of("1", TFS_BENCH_RUNS_MAX + 2)),
		row("negative", -1, "", 0, 0, "1"),
		row("lost", 1, "absent", 0, 0, "1"),
		row("itself", 1, "itself", 0, 0, "1"),
		row("aimless", 1, "", 0.8, 0, "1"),
		list_of(good, TFS_BENCH_RESULTS_MAX),
	};

	assert_int_equal(answer(""), -EINVAL);
	assert_int_equal(answer_rows(""), -EINVAL);
	for (size_t i = 0; i < COUNT_OF(bad); i++) {
		assert_int_equal(answer_rows(format("%s, %s", good, bad[i])), -EINVAL);
		assert_int_equal(report.count, 0);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(ratio_of_warm_medians_is_held_to_its_target),
		cmocka_unit_test(median_is_held_under_its_limit),
		cmocka_unit_test(reason_is_cut_to_one_line),
		cmocka_unit_test(bad_answer_adds_no_row),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
