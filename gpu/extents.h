/* Carves a range of offsets into extents, by best fit, and joins free neighbours. */
#ifndef TFS_GPU_EXTENTS_H
#define TFS_GPU_EXTENTS_H

#include "common/list.h"

struct tfs_extent {
	struct tfs_list link; /* in order of offset */
	uint64_t offset;
	uint64_t size : 63, is_free : 1;
};

struct tfs_extents {
	struct tfs_list all;
	void *holes; /* a tsearch() tree of the free ones, by size and then offset */
	struct tfs_extent
		*newest; /* a hole that is not in it: a batch changes one hole again and again */
	uint64_t used;
};

void tfs_extents_init(struct tfs_extents *extents, uint64_t capacity);
void tfs_extents_finish(struct tfs_extents *extents); /* everything must have been freed */

/* The caller owns the struct of an extent in use. Sizes are never 0. False means no room. */
bool tfs_extent_take(struct tfs_extents *extents, struct tfs_extent *extent, uint64_t size);
void tfs_extent_free(struct tfs_extents *extents, struct tfs_extent *extent);

/* Keeps the offset. */
bool tfs_extent_resize(struct tfs_extents *extents, struct tfs_extent *extent, uint64_t size);

/* Grows to at least `size` by taking all of the hole below it too, which lowers its offset. */
bool tfs_extent_grow_down(struct tfs_extents *extents, struct tfs_extent *extent, uint64_t size);

/* Holes and extents in use alike, in order of offset. NULL stands before the first and after the
 * last. */
struct tfs_extent *tfs_extent_after(const struct tfs_extents *extents,
				    const struct tfs_extent *extent);
struct tfs_extent *tfs_extents_largest_hole(const struct tfs_extents *extents); /* or NULL */

/* Takes all of that hole. */
void tfs_extent_take_hole(struct tfs_extents *extents, struct tfs_extent *extent,
			  struct tfs_extent *hole);
void tfs_extent_take_neighbours(struct tfs_extents *extents, struct tfs_extent *extent); /* holes */

/* They change places. Either they are of one size, or `high` starts where `low` ends. */
void tfs_extents_swap(struct tfs_extent *low, struct tfs_extent *high);

#endif
