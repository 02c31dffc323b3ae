/* What the Python side of a case answers: rows, or why it has none. */
#ifndef TFS_TOOLS_BENCH_ANSWER_H
#define TFS_TOOLS_BENCH_ANSWER_H

#include "common/why.h"
#include "tools/bench/report.h"

/*
 * Adds the rows in a JSON file to the report. Returns -ENODEV if it holds only a reason for having
 * none, and -EINVAL if it is no answer. Neither adds a row.
 */
int tfs_bench_answer_read(struct tfs_bench_report *report, const char *path, struct tfs_why *why);

#endif
