#ifndef TFS_DOUBLES_CUDA_REPORT_H
#define TFS_DOUBLES_CUDA_REPORT_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

/* Writes one line to stderr and to the test's report, which fails the test. Needs no lock. */
void report(const char *subject, const char *complaint);

/* Adds to one of this process's counts, if the test keeps any. Needs no lock. */
void report_count(const char *name, uint64_t amount);

/* The path of a file in the test's folder; false if no folder is set. */
bool report_folder_path(const char *prefix, const char *name, char path[PATH_MAX]);

#endif
