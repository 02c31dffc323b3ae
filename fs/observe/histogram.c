#include "fs/observe/histogram.h"

#include <inttypes.h>

/* From a tensor that is already on the node, to the default timeout. */
static const uint64_t bounds_us[TFS_HISTOGRAM_BOUNDS] = {
	10,	30,	100,	 300,	  1000,	    3000,     10000,	 30000,
	100000, 300000, 1000000, 3000000, 10000000, 30000000, 100000000, 300000000,
};

void tfs_histogram_add(struct tfs_histogram *histogram, uint64_t duration_ns)
{
	size_t bucket = 0;

	while (bucket < TFS_HISTOGRAM_BOUNDS && duration_ns > bounds_us[bucket] * 1000)
		bucket++;
	histogram->counts[bucket]++;
	histogram->sum_ns += (double)duration_ns;
}

void tfs_histogram_print(const struct tfs_histogram *histogram, const char *name, const char *label,
			 struct tfs_buf *out)
{
	const char *open = *label ? "{" : "", *close = *label ? "}" : "";
	uint64_t count = 0;

	for (size_t bucket = 0; bucket <= TFS_HISTOGRAM_BOUNDS; bucket++) {
		count += histogram->counts[bucket];
		tfs_buf_printf(out, "%s_bucket{%s%sle=\"", name, label, *label ? "," : "");
		if (bucket < TFS_HISTOGRAM_BOUNDS)
			tfs_buf_printf(out, "%g", (double)bounds_us[bucket] / 1e6);
		else
			tfs_buf_printf(out, "+Inf");
		tfs_buf_printf(out, "\"} %" PRIu64 "\n", count);
	}
	tfs_buf_printf(out, "%s_sum%s%s%s %.6f\n", name, open, label, close,
		       histogram->sum_ns / 1e9);
	tfs_buf_printf(out, "%s_count%s%s%s %" PRIu64 "\n", name, open, label, close, count);
}
