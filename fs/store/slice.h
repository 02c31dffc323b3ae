/*
 * Slices: a part of a tensor that its holder has gathered into a block, which a peer then pulls
 * like any value. So every transport can carry any slice, and carries no byte that was not asked
 * for.
 */
#ifndef TFS_FS_STORE_SLICE_H
#define TFS_FS_STORE_SLICE_H

#include "fs/store/store.h"

struct tfs_slice_request;
typedef void tfs_slice_fn(struct tfs_slice_request *request, int err, const char *why);

struct tfs_slice_request {
	struct tfs_slot slot;
	struct tfs_store *store;
	uint64_t peer;
	uint64_t id; /* to pull it by */
	struct tfs_timer deadline;
	tfs_slice_fn *done;
};

/* `done` runs once, later, unless the request is closed first. */
void tfs_slice_request(struct tfs_slice_request *request, struct tfs_store *store,
		       const struct tfs_fetch *fetch, tfs_slice_fn *done);

/* Lets the holder free it. Harmless on a request that is zeroed. */
void tfs_slice_close(struct tfs_slice_request *request);

/* What this node has gathered for a peer, or NULL. Borrowed. */
struct tfs_block *tfs_slice_find(const struct tfs_store *store, uint64_t id);

int tfs_slices_receive(struct tfs_store *store, uint64_t peer, struct tfs_bytes messages);
void tfs_slices_disconnect(struct tfs_store *store, uint64_t peer); /* 0: all */

#endif
