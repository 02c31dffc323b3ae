/* What was measured. There are no pointers in it, so that the cases' processes can share it. */
#ifndef TFS_TOOLS_BENCH_REPORT_H
#define TFS_TOOLS_BENCH_REPORT_H

#include "common/util.h"
#include "tools/bench/host.h"
#include "tools/bench/options.h"

#define TFS_BENCH_RESULTS_MAX 96
#define TFS_BENCH_BASELINES_MAX 5
#define TFS_BENCH_NOTES_MAX 16

struct tfs_bench_result {
	char name[32];
	char unit[8];
	char transport[8]; /* what carried the bytes; empty where that has no meaning */
	size_t bytes;	   /* of one tensor or file; 0 where that has no meaning */
	size_t sample_count;
	double samples[TFS_BENCH_RUNS_MAX + 1]; /* the first is cold, unless it is alone */
	size_t baseline_count;
	size_t baselines[TFS_BENCH_BASELINES_MAX]; /* indexes of other results */
	double min_ratio;			   /* a target against its first baseline, or 0 */
	double limit;				   /* a target that its median stays under, or 0 */
	char withheld[32]; /* what it ran on, if that makes its figures no result */
};

struct tfs_bench_report {
	size_t count;
	struct tfs_bench_result results[TFS_BENCH_RESULTS_MAX];
	struct tfs_bench_host host;
	size_t note_count;
	char notes[TFS_BENCH_NOTES_MAX][2 * TFS_BENCH_REASON_MAX];
};

/* A sentence for the end of the report. */
void tfs_bench_report_note(struct tfs_bench_report *report, const char *format, ...)
	TFS_PRINTF(2, 3);

/* Withholds the figures, from `first` on, that these options had a stand-in produce. */
void tfs_bench_report_withhold(struct tfs_bench_report *report, size_t first,
			       const struct tfs_bench_options *options);

struct tfs_bench_result *tfs_bench_report_add(struct tfs_bench_report *report, const char *name,
					      const char *unit, size_t bytes);

/* NULL if it has not been measured. */
struct tfs_bench_result *tfs_bench_report_find(struct tfs_bench_report *report, const char *name);

/* Has the result shown as a multiple of a baseline in the same unit. NULL is ignored. */
void tfs_bench_report_compare(const struct tfs_bench_report *report,
			      struct tfs_bench_result *result,
			      const struct tfs_bench_result *baseline);

void tfs_bench_result_sample(struct tfs_bench_result *result, double value);

/* Sorts the values, of which there is at least one. */
double tfs_bench_median(double *values, size_t count);

void tfs_bench_report_print_heading(const struct tfs_bench_options *options);
void tfs_bench_report_print_rows(const struct tfs_bench_report *report, size_t first);
void tfs_bench_report_print_notes(const struct tfs_bench_report *report);
int tfs_bench_report_print_json(const struct tfs_bench_report *report,
				const struct tfs_bench_options *options);

#endif
