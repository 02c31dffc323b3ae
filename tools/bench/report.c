#include "tools/bench/report.h"

#include <assert.h>
#include <errno.h>
#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <tensorfs/types.h>

#include "common/text.h"

#define ROW_FORMAT "%-17s %9s %-7s %8s %8s %8s %8s  %-6s "

/* With smaller tensors, the fixed cost of a call decides the figures. */
#define TARGET_FROM_BYTES (64 * TFS_MIB)

struct summary {
	bool has_cold;
	double median;
	double min;
	double max;
};

struct tfs_bench_result *tfs_bench_report_add(struct tfs_bench_report *report, const char *name,
					      const char *unit, size_t bytes)
{
	struct tfs_bench_result *result;

	assert(report->count < TFS_BENCH_RESULTS_MAX);
	result = &report->results[report->count++];
	*result = (struct tfs_bench_result){ .bytes = bytes };
	tfs_copy_text(result->name, sizeof(result->name), name);
	tfs_copy_text(result->unit, sizeof(result->unit), unit);
	return result;
}

struct tfs_bench_result *tfs_bench_report_find(struct tfs_bench_report *report, const char *name)
{
	for (size_t i = 0; i < report->count; i++)
		if (!strcmp(report->results[i].name, name))
			return &report->results[i];
	return NULL;
}

void tfs_bench_report_compare(const struct tfs_bench_report *report,
			      struct tfs_bench_result *result,
			      const struct tfs_bench_result *baseline)
{
	if (!baseline)
		return;
	assert(result->baseline_count < TFS_BENCH_BASELINES_MAX);
	assert(!strcmp(result->unit, baseline->unit));
	result->baselines[result->baseline_count++] = baseline - report->results;
}

void tfs_bench_report_note(struct tfs_bench_report *report, const char *format, ...)
{
	va_list arguments;

	assert(report->note_count < TFS_BENCH_NOTES_MAX);
	va_start(arguments, format);
	vsnprintf(report->notes[report->note_count++], sizeof(report->notes[0]), format, arguments);
	va_end(arguments);
}

void tfs_bench_report_withhold(struct tfs_bench_report *report, size_t first,
			       const struct tfs_bench_options *options)
{
	for (size_t i = first; i < report->count; i++) {
		struct tfs_bench_result *result = &report->results[i];
		const char *stand_in = "";

		if (report->host.rdma_is_software && !strcmp(result->transport, "rdma"))
			stand_in = "a software RDMA device";
		else if (report->host.gpu_is_double && options->device != TENSORFS_HOST)
			stand_in = "the test double of CUDA";
		tfs_copy_text(result->withheld, sizeof(result->withheld), stand_in);
	}
}

void tfs_bench_result_sample(struct tfs_bench_result *result, double value)
{
	assert(result->sample_count <= TFS_BENCH_RUNS_MAX);
	result->samples[result->sample_count++] = value;
}

static int compare_values(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

double tfs_bench_median(double *values, size_t count)
{
	qsort(values, count, sizeof(*values), compare_values);
	return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static struct summary summarize(const struct tfs_bench_result *result)
{
	struct summary summary = { .has_cold = result->sample_count > 1 };
	size_t count = result->sample_count - summary.has_cold;
	double warm[TFS_BENCH_RUNS_MAX];

	assert(count > 0);
	memcpy(warm, result->samples + summary.has_cold, count * sizeof(*warm));
	summary.median = tfs_bench_median(warm, count);
	summary.min = warm[0];
	summary.max = warm[count - 1];
	return summary;
}

static double ratio(const struct tfs_bench_result *result, const struct tfs_bench_result *baseline)
{
	return summarize(result).median / summarize(baseline).median;
}

static bool is_held_to_target(const struct tfs_bench_result *result)
{
	return (result->min_ratio > 0 || result->limit > 0) && result->bytes >= TARGET_FROM_BYTES;
}

static bool meets_target(const struct tfs_bench_report *report,
			 const struct tfs_bench_result *result)
{
	if (result->limit > 0)
		return summarize(result).median < result->limit;
	return ratio(result, &report->results[result->baselines[0]]) >= result->min_ratio;
}

static struct tfs_word number_cell(double value)
{
	bool whole = value >= 100 || value == (double)(long)value;
	struct tfs_word cell;

	snprintf(cell.text, sizeof(cell.text), "%.*f", whole ? 0 : 2, value);
	return cell;
}

void tfs_bench_report_print_heading(const struct tfs_bench_options *options)
{
	printf("tensorfs %s: two nodes on loopback, device %s, transport %s, %ld cores\n"
	       "COLD is the first run; the rest are of the warm runs. RATIO divides medians.\n\n",
	       TFS_VERSION, tfs_space_text(options->device).text, options->transport,
	       sysconf(_SC_NPROCESSORS_ONLN));
	printf(ROW_FORMAT "RATIO\n", "NAME", "SIZE", "UNIT", "COLD", "MEDIAN", "MIN", "MAX", "VIA");
}

static void print_target(const struct tfs_bench_report *report,
			 const struct tfs_bench_result *result)
{
	if (!is_held_to_target(result))
		return;
	const char *outcome = meets_target(report, result) ? "met" : "missed";

	if (result->limit > 0)
		printf(" (target under %g: %s)", result->limit, outcome);
	else
		printf(" (target %.2f: %s)", result->min_ratio, outcome);
}

static void print_row(const struct tfs_bench_report *report, const struct tfs_bench_result *result)
{
	struct summary summary = summarize(result);
	struct tfs_word size = { "-" }, cold = { "-" }, min = { "-" }, max = { "-" };
	struct tfs_word median = number_cell(summary.median);
	const char *via = result->transport[0] ? result->transport : "-";

	if (result->bytes)
		size = tfs_size_text(result->bytes);
	if (result->withheld[0]) {
		printf(ROW_FORMAT "no result: it ran on %s\n", result->name, size.text,
		       result->unit, "-", "-", "-", "-", via, result->withheld);
		return;
	}
	if (summary.has_cold) {
		cold = number_cell(result->samples[0]);
		min = number_cell(summary.min);
		max = number_cell(summary.max);
	}
	printf(ROW_FORMAT, result->name, size.text, result->unit, cold.text, median.text, min.text,
	       max.text, via);
	for (size_t i = 0; i < result->baseline_count; i++) {
		const struct tfs_bench_result *baseline = &report->results[result->baselines[i]];
		double times = ratio(result, baseline);

		printf("%s%.*f x %s", i ? ", " : "", times < 0.1 ? 5 : 2, times, baseline->name);
		if (i == 0)
			print_target(report, result);
	}
	if (result->baseline_count == 0) {
		putchar('-');
		print_target(report, result);
	}
	putchar('\n');
}

void tfs_bench_report_print_rows(const struct tfs_bench_report *report, size_t first)
{
	for (size_t i = first; i < report->count; i++)
		print_row(report, &report->results[i]);
}

void tfs_bench_report_print_notes(const struct tfs_bench_report *report)
{
	for (size_t i = 0; i < report->note_count; i++)
		printf("%s%s.\n", i ? "" : "\n", report->notes[i]);
}

static json_t *withheld_to_json(const struct tfs_bench_result *result)
{
	return json_pack("{ss ss sI ss? ss}", "name", result->name, "unit", result->unit, "bytes",
			 (json_int_t)result->bytes, "transport",
			 result->transport[0] ? result->transport : NULL, "withheld",
			 result->withheld);
}

static json_t *result_to_json(const struct tfs_bench_report *report,
			      const struct tfs_bench_result *result)
{
	struct summary summary = summarize(result);
	json_t *samples = json_array(), *ratios = json_object();

	for (size_t i = 0; i < result->sample_count; i++)
		json_array_append_new(samples, json_real(result->samples[i]));
	for (size_t i = 0; i < result->baseline_count; i++) {
		const struct tfs_bench_result *baseline = &report->results[result->baselines[i]];

		json_object_set_new(ratios, baseline->name, json_real(ratio(result, baseline)));
	}
	return json_pack("{ss ss sI ss? so? sf sf sf so so so*}", "name", result->name, "unit",
			 result->unit, "bytes", (json_int_t)result->bytes, "transport",
			 result->transport[0] ? result->transport : NULL, "cold",
			 summary.has_cold ? json_real(result->samples[0]) : NULL, "median",
			 summary.median, "min", summary.min, "max", summary.max, "samples", samples,
			 "ratios", ratios, "meets_target",
			 is_held_to_target(result) ? json_boolean(meets_target(report, result))
						   : NULL);
}

int tfs_bench_report_print_json(const struct tfs_bench_report *report,
				const struct tfs_bench_options *options)
{
	json_t *results = json_array(), *notes = json_array(), *root;
	struct utsname host;
	int err = 0;

	uname(&host);
	for (size_t i = 0; i < report->count; i++)
		json_array_append_new(results,
				      report->results[i].withheld[0]
					      ? withheld_to_json(&report->results[i])
					      : result_to_json(report, &report->results[i]));
	for (size_t i = 0; i < report->note_count; i++)
		json_array_append_new(notes, json_string(report->notes[i]));
	root = json_pack("{ss ss ss si ss ss sb so so}", "version", TFS_VERSION, "kernel",
			 host.release, "machine", host.machine, "cores",
			 (int)sysconf(_SC_NPROCESSORS_ONLN), "device",
			 tfs_space_text(options->device).text, "transport", options->transport,
			 "quick", options->quick, "results", results, "notes", notes);
	if (!root)
		return -ENOMEM;
	if (json_dumpf(root, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(5)) || puts("") == EOF)
		err = -EIO;
	json_decref(root);
	return err;
}
