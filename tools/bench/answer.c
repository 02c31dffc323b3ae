#include "tools/bench/answer.h"

#include <errno.h>
#include <jansson.h>
#include <string.h>

#include "common/text.h"

/* Far beyond any real figure, and within what the table can print. */
#define SAMPLE_MAX 1e12

static int read_samples(struct tfs_bench_result *result, const json_t *samples, struct tfs_why *why)
{
	size_t count = json_array_size(samples);

	if (count == 0 || count > TFS_COUNT(result->samples))
		return tfs_fail(why, -EINVAL, "%s has %zu samples", result->name, count);
	for (size_t i = 0; i < count; i++) {
		const json_t *sample = json_array_get(samples, i);
		double value = json_number_value(sample);

		if (!json_is_number(sample) || value < -SAMPLE_MAX || value > SAMPLE_MAX)
			return tfs_fail(why, -EINVAL, "%s has a sample that is no figure",
					result->name);
		tfs_bench_result_sample(result, value);
	}
	return 0;
}

static int find_baseline(struct tfs_bench_report *report, struct tfs_bench_result *result,
			 const char *name, struct tfs_why *why)
{
	const struct tfs_bench_result *baseline = tfs_bench_report_find(report, name);

	if (!*name && result->min_ratio == 0)
		return 0;
	if (!baseline || baseline == result || strcmp(baseline->unit, result->unit))
		return tfs_fail(why, -EINVAL, "%s has no baseline in its unit", result->name);
	tfs_bench_report_compare(report, result, baseline);
	return 0;
}

static int read_row(struct tfs_bench_report *report, json_t *row, struct tfs_why *why)
{
	const char *name, *unit, *transport, *baseline;
	struct tfs_bench_result *result;
	double min_ratio, limit;
	json_error_t error;
	json_int_t bytes;
	json_t *samples;
	int err;

	if (json_unpack_ex(row, &error, 0, "{ss ss sI ss ss sF sF so}", "name", &name, "unit",
			   &unit, "bytes", &bytes, "transport", &transport, "baseline", &baseline,
			   "min_ratio", &min_ratio, "limit", &limit, "samples", &samples))
		return tfs_fail(why, -EINVAL, "%s", error.text);
	if (report->count == TFS_BENCH_RESULTS_MAX)
		return tfs_fail(why, -EINVAL, "it has too many rows");
	if (bytes < 0)
		return tfs_fail(why, -EINVAL, "%s has a negative size", name);
	result = tfs_bench_report_add(report, name, unit, bytes);
	tfs_copy_text(result->transport, sizeof(result->transport), transport);
	result->min_ratio = min_ratio;
	result->limit = limit;
	err = read_samples(result, samples, why);
	return err ? err : find_baseline(report, result, baseline, why);
}

static int read_answer(struct tfs_bench_report *report, const json_t *answer, struct tfs_why *why)
{
	const char *reason = json_string_value(json_object_get(answer, "unavailable"));
	const json_t *rows = json_object_get(answer, "rows");
	int err = 0;

	/* A note is one line, and an ImportError may have many. */
	if (reason)
		return tfs_fail(why, -ENODEV, "%.*s", (int)strcspn(reason, "\n"), reason);
	if (json_array_size(rows) == 0)
		return tfs_fail(why, -EINVAL, "it has no rows");
	for (size_t i = 0; i < json_array_size(rows) && !err; i++)
		err = read_row(report, json_array_get(rows, i), why);
	return err;
}

int tfs_bench_answer_read(struct tfs_bench_report *report, const char *path, struct tfs_why *why)
{
	size_t count_before = report->count;
	json_error_t error;
	json_t *answer = json_load_file(path, 0, &error);
	int err;

	if (!answer)
		return tfs_fail(why, -EINVAL, "%s", error.text);
	err = read_answer(report, answer, why);
	json_decref(answer);
	if (err)
		report->count = count_before;
	return err;
}
