/* How long things took, in Prometheus's terms. */
#ifndef TFS_FS_OBSERVE_HISTOGRAM_H
#define TFS_FS_OBSERVE_HISTOGRAM_H

#include "common/buf.h"

#define TFS_HISTOGRAM_BOUNDS 16

/* Zeroed, it is empty. */
struct tfs_histogram {
	uint64_t counts[TFS_HISTOGRAM_BOUNDS + 1]; /* the last has no bound */
	double sum_ns; /* a batch of long waits would soon overflow an integer */
};

void tfs_histogram_add(struct tfs_histogram *histogram, uint64_t duration_ns);

/* In seconds. `label` is like `transport="tcp"`, or empty. */
void tfs_histogram_print(const struct tfs_histogram *histogram, const char *name, const char *label,
			 struct tfs_buf *out);

#endif
