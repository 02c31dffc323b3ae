/*
 * Where the bytes of a tensor lie when they are not side by side: a slice, a transpose, or the
 * pages of a cache. A layout lists equal runs of bytes, in the order that the dense tensor has
 * them.
 */
#ifndef TFS_TENSOR_LAYOUT_H
#define TFS_TENSOR_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <tensorfs/types.h>

#include "common/why.h"

struct tfs_axis {
	uint64_t count;
	int64_t stride;	      /* in bytes */
	const int64_t *picks; /* which `count` positions to visit; NULL for the first ones */
};

struct tfs_layout {
	int64_t offset;
	uint64_t run;
	size_t rank;
	struct tfs_axis axes[TENSORFS_RANK_MAX]; /* outermost first */
};

/* Whether its positions are the addresses of separate tensors. */
static inline bool tfs_axis_is_stack(const struct tfs_axis *axis)
{
	return axis->picks && axis->stride == 1;
}

/* One axis for each dimension of a sound `desc`. NULL strides are those of a dense tensor. */
void tfs_layout_init(struct tfs_layout *layout, const struct tensorfs_desc *desc,
		     const int64_t *strides);

/* What an index selects of a dense tensor, by NumPy's rules. */
int tfs_layout_select(const struct tensorfs_desc *whole, const struct tensorfs_range *ranges,
		      size_t count, struct tensorfs_desc *part, struct tfs_layout *layout,
		      struct tfs_why *why);

/* Makes the runs as long as they can be, and the axes as few. */
void tfs_layout_simplify(struct tfs_layout *layout);

uint64_t tfs_layout_size(const struct tfs_layout *layout);

/* The first byte and the end of all the runs. False if either overflows, or there are none. */
bool tfs_layout_span(const struct tfs_layout *layout, int64_t *start, int64_t *end);

/* Whether the runs of a simplified layout fill their span, each byte once, as a transpose's do. */
bool tfs_layout_is_gapless(const struct tfs_layout *layout);

bool tfs_layout_has_stack(const struct tfs_layout *layout);

/* Where the run with that number starts. */
int64_t tfs_layout_locate(const struct tfs_layout *layout, uint64_t number);

/*
 * The first bytes of a range, counted as the dense tensor has them, that form a layout themselves.
 * Returns how many they are. Any range is at most two pieces for each axis, and two more.
 */
uint64_t tfs_layout_piece(const struct tfs_layout *layout, uint64_t offset, uint64_t size,
			  struct tfs_layout *piece);

/* In host memory. */
void tfs_layout_gather(const struct tfs_layout *layout, const void *spread, void *dense);
void tfs_layout_scatter(const struct tfs_layout *layout, void *spread, const void *dense);

struct tfs_layout_move {
	const struct tfs_layout *layout;
	char *spread, *dense;
	bool gathers;
	bool streams; /* writes long runs past the cache */
};

/* Part of either, on this thread: the runs that end after byte `start` and no later than `end`. */
void tfs_layout_move(struct tfs_layout_move move, uint64_t start, uint64_t end);

#endif
