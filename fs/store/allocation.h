/* Finding memory for a tensor. Spare copies give way to it; a published tensor never does. */
#ifndef TFS_FS_STORE_ALLOCATION_H
#define TFS_FS_STORE_ALLOCATION_H

#include "fs/daemon/node.h"

struct tfs_room;

/* Hands over the reference to `block`, which is backed, or NULL after an error. */
typedef void tfs_room_fn(struct tfs_room *room, struct tfs_block *block, int err, const char *why);

struct tfs_room {
	struct tfs_node *node;
	uint32_t space;
	uint64_t size;
	struct tfs_block *block;
	struct tfs_backing backing;
	struct tfs_task task;
	tfs_room_fn *done;
};

/* Gives the block at once where it can. Otherwise gives NULL, and `done` runs later. */
struct tfs_block *tfs_room_find(struct tfs_room *room, struct tfs_node *node, uint32_t space,
				uint64_t size, tfs_room_fn *done);

/* `done` will not run. Harmless on a room that is zeroed or finished. */
void tfs_room_cancel(struct tfs_room *room);

/* Gives -ENOSPC, and says what would help. */
int tfs_room_explain(const struct tfs_pool *pool, uint64_t size, struct tfs_why *why);

#endif
