/*
 * A tensor in a few numbers. Its *values* are its elements, but for a packed dtype, which has two
 * in each. The statistics are of the finite values, and of the magnitudes of complex ones.
 */
#ifndef TFS_TOOLS_CLI_FILES_SUMMARY_H
#define TFS_TOOLS_CLI_FILES_SUMMARY_H

#include "tools/cli/files/staging.h"

#define TFS_BINS_MAX 10
#define TFS_CORNER 3 /* rows and columns at each end */

struct tfs_value {
	long double real, imaginary;
};

/* The first and last few positions along an axis, or all of a short one. */
struct tfs_ends {
	uint64_t at[2 * TFS_CORNER];
	size_t count;
};

/* The values as a matrix, with the last dimension across and all the others down. */
struct tfs_corners {
	struct tfs_ends rows, columns;
	struct tfs_value values[2 * TFS_CORNER][2 * TFS_CORNER];
};

/*
 * Integers from `low` to `high`. Floats the same, but `high` is in the next bin, if there is one.
 */
struct tfs_bin {
	long double low, high;
	uint64_t count;
};

struct tfs_summary {
	struct tensorfs_desc desc;
	uint64_t finite, nans, infinities, zeros;
	long double min, max, mean, deviation; /* only if some value is finite */
	struct tfs_bin bins[TFS_BINS_MAX];
	size_t bin_count;
	struct tfs_corners corners;
};

int tfs_summarise(const struct tensorfs_tensor *tensor, struct tfs_staging_buffer *staging,
		  struct tfs_summary *summary, struct tfs_why *why);

/* The position of one of the corners' rows in all the dimensions but the last. Gives how many. */
size_t tfs_summary_row_index(const struct tfs_summary *summary, size_t row,
			     uint64_t index[TENSORFS_RANK_MAX]);

#endif
