/*
 * Pulls one tensor from one node. Where others may want it too, it comes in pieces, so that this
 * node can pass on the first while it receives the rest.
 */
#ifndef TFS_FS_STORE_CHUNKS_H
#define TFS_FS_STORE_CHUNKS_H

#include "transport/exchange.h"

struct tfs_haul;
typedef void tfs_haul_fn(struct tfs_haul *haul, int err, const char *why,
			 enum tensorfs_transport via);

struct tfs_piece {
	struct tfs_pull pull; /* its block is NULL unless it is under way */
	struct tfs_haul *haul;
};

struct tfs_haul {
	struct tfs_exchange *exchange;
	uint64_t peer, id;
	uint64_t offset; /* in the tensor, of the block's first byte */
	struct tfs_block *block;
	bool is_piecewise;
	tfs_haul_fn *done;

	uint64_t asked;		    /* bytes, from the start */
	struct tfs_piece pieces[2]; /* one moves while the other is being asked for */
	uint64_t carried[TFS_VIAS];
	int err;
	char *why;
};

/* The members above `asked` are the caller's to set, and the rest zero. `done` runs once, later. */
void tfs_haul_start(struct tfs_haul *haul);
void tfs_haul_cancel(struct tfs_haul *haul);

/* How many bytes from the start have arrived for good. */
uint64_t tfs_haul_arrived(const struct tfs_haul *haul);

#endif
