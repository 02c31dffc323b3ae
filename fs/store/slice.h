/*
 * Cuts: a part of a tensor that its holder has gathered into a block, which a peer then pulls like
 * any value. So every transport can carry any slice, and carries no byte that was not asked for.
 */
#ifndef TFS_FS_STORE_SLICE_H
#define TFS_FS_STORE_SLICE_H

#include "fs/daemon/node.h"

struct tfs_cut_order;
typedef void tfs_cut_fn(struct tfs_cut_order *order, int err, const char *why);

struct tfs_cut_order {
	struct tfs_slot slot;
	struct tfs_node *node;
	uint64_t peer;
	uint64_t id; /* to pull it by */
	struct tfs_timer deadline;
	tfs_cut_fn *done;
};

/* `done` runs once, later, unless the order is closed first. */
void tfs_cut_order(struct tfs_cut_order *order, struct tfs_node *node,
		   const struct tfs_fetch *fetch, const struct tfs_layout *layout,
		   tfs_cut_fn *done);

/* Lets the holder free it. Harmless on an order that is zeroed. */
void tfs_cut_close(struct tfs_cut_order *order);

/* What this node has cut for a peer, or NULL. Borrowed. */
struct tfs_block *tfs_cut_find(const struct tfs_node *node, uint64_t id);

int tfs_cuts_receive(struct tfs_node *node, uint64_t peer, struct tfs_bytes messages);
void tfs_cuts_disconnect(struct tfs_node *node, uint64_t peer); /* 0: all */

#endif
