/* Finding memory for a tensor: room in a pool, and segments under that. */
#ifndef TFS_FS_STORE_ALLOCATION_H
#define TFS_FS_STORE_ALLOCATION_H

#include "fs/store/room.h"

struct tfs_allocation;

/* Hands over the reference to `block`, which is backed, or NULL after an error. */
typedef void tfs_allocation_fn(struct tfs_allocation *allocation, struct tfs_block *block, int err,
			       const char *why);

struct tfs_allocation {
	struct tfs_store *store;
	uint32_t space;
	uint64_t size;
	struct tfs_room_request room;
	struct tfs_block *block;
	char *why; /* that its GPU or its pool has refused it */
	struct tfs_backing backing;
	struct tfs_task task;
	tfs_allocation_fn *done;
};

/* Gives the block at once where it can. Otherwise gives NULL, and `done` runs later. */
struct tfs_block *tfs_allocate(struct tfs_allocation *allocation, struct tfs_store *store,
			       uint32_t space, uint64_t size, tfs_allocation_fn *done);

/* The same, for one that the caller has filled in. */
struct tfs_block *tfs_allocation_start(struct tfs_allocation *allocation);

/* `done` will not run. Harmless on an allocation that is zeroed or finished. */
void tfs_allocation_cancel(struct tfs_allocation *allocation);

#endif
