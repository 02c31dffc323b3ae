/* Finding memory for a tensor. Spare copies give way to it; a published tensor never does. */
#ifndef TFS_FS_STORE_ALLOCATION_H
#define TFS_FS_STORE_ALLOCATION_H

#include "fs/store/store.h"

struct tfs_allocation;

/* Hands over the reference to `block`, which is backed, or NULL after an error. */
typedef void tfs_allocation_fn(struct tfs_allocation *allocation, struct tfs_block *block, int err,
			       const char *why);

struct tfs_allocation {
	struct tfs_store *store;
	uint32_t space;
	uint64_t size;
	struct tfs_block *block;
	struct tfs_backing backing;
	struct tfs_task task;
	tfs_allocation_fn *done;
};

/* Gives the block at once where it can. Otherwise gives NULL, and `done` runs later. */
struct tfs_block *tfs_allocate(struct tfs_allocation *allocation, struct tfs_store *store,
			       uint32_t space, uint64_t size, tfs_allocation_fn *done);

/* `done` will not run. Harmless on an allocation that is zeroed or finished. */
void tfs_allocation_cancel(struct tfs_allocation *allocation);

/* Gives -ENOSPC, and says what would help. */
int tfs_explain_full_pool(const struct tfs_pool *pool, uint64_t size, struct tfs_why *why);

#endif
