/*
 * Joins a pool's free space, where there is enough of it but no hole is large enough. A gap starts
 * at a hole and grows upwards. Each block in its way goes to a hole elsewhere, or is dropped if it
 * may be, or else slides down below the gap. A block that is in use stops it, and it starts again
 * above that.
 */
#ifndef TFS_FS_STORE_COMPACTION_H
#define TFS_FS_STORE_COMPACTION_H

#include "fs/store/store.h"

struct tfs_compaction;

/* Hands over a block of the size that was asked for, or NULL. */
typedef void tfs_compaction_fn(struct tfs_compaction *compaction, struct tfs_block *block);

struct tfs_compaction {
	struct tfs_store *store;
	struct tfs_pool *pool;
	uint64_t size;
	bool drops_cached;
	tfs_compaction_fn *done; /* NULL unless it is under way */
	bool is_cancelled;	 /* set it to have `done` run soon */

	struct tfs_block *gap;
	bool has_tried_largest_hole, moves_parked;
	uint64_t searched;		   /* no gap is left to try below this offset */
	struct tfs_block *moving, *target; /* `target` is NULL for a slide */
	struct tfs_backing backing;
	struct tfs_job job;
	struct tfs_task task;
	int err;
	struct tfs_why why;
};

/* Whether blocks that are in use leave any stretch of that size between them. */
bool tfs_compaction_is_possible(const struct tfs_pool *pool, uint64_t size);

/* The members up to `done` are set, and the rest zero. `done` runs later. */
void tfs_compaction_start(struct tfs_compaction *compaction);

#endif
