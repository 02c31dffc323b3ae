/*
 * The insides of a fetch. fetch.c finds its source and its room, chunks.c moves its bytes, and
 * fetch_delta.c computes them where a base allows that.
 *
 * The source is a peer, a block of a pool, or a client's memory. The target is a new block, or a
 * client's memory alone: the sink. Where no transport or client can join the two directly, each
 * chunk passes through a staging block, so a value of any size needs only a few of those.
 */
#ifndef TFS_FS_STORE_CHUNKS_H
#define TFS_FS_STORE_CHUNKS_H

#include "fs/store/allocation.h"
#include "fs/store/restore.h"
#include "fs/store/slice.h"
#include "fs/store/slice_cache.h"
#include "gpu/external.h"

struct tfs_fetch_state {
	struct tfs_fetch base; /* with a `local`, `sink`, `bytes` and `part` of its own */
	struct tfs_store *store;
	struct tfs_allocation allocation;
	struct tfs_block *block; /* the target, once there is one */
	struct tfs_pool *busy_in;
	uint32_t transport;
	struct tfs_task task;
	int err; /* the first */
	char *why;

	struct tfs_slice_waiter waiter;
	struct tfs_restore_waiter restore;
	struct tfs_slice_request slice;
	struct tfs_delta_work *delta;
	bool is_busy;		   /* with a step of that, which cannot be recalled */
	struct tfs_chunks *chunks; /* once the bytes move */
};

/* fetch.c */
void tfs_fetch_set_error(struct tfs_fetch_state *fetch, int err, const char *why);
void tfs_fetch_finish_soon(struct tfs_fetch_state *fetch);
void tfs_fetch_allocate(struct tfs_fetch_state *fetch, uint64_t size); /* and then fills it */
void tfs_fetch_from_peer(struct tfs_fetch_state *fetch);

/* fetch_delta.c */
void tfs_delta_make(struct tfs_fetch_state *fetch); /* goes on with tfs_fetch_allocate() */
void tfs_delta_fill(struct tfs_fetch_state *fetch);
void tfs_delta_rebuild(struct tfs_fetch_state *fetch); /* or goes on with tfs_fetch_from_peer() */
void tfs_delta_work_destroy(struct tfs_fetch_state *fetch);

/* chunks.c. From base.local, or else from the bytes that `peer` has under `id`, at `offset`. */
void tfs_fetch_move(struct tfs_fetch_state *fetch, uint64_t peer, uint64_t id, uint64_t offset);
void tfs_fetch_stop(struct tfs_fetch_state *fetch, int err, const char *why);
/* How many bytes from the target's start have arrived for good. */
uint64_t tfs_fetch_arrived(const struct tfs_fetch_state *fetch);

#endif
