/*
 * Blocks whose bytes lie in a client's own memory. They are counted and sliced like a pool's
 * blocks, and name the pool of their memory space, but have no address here. The only way to their
 * bytes is a move, which that client's library carries out. Loop thread only.
 */
#ifndef TFS_GPU_EXTERNAL_H
#define TFS_GPU_EXTERNAL_H

#include <stdatomic.h>

#include "gpu/pool.h"
#include "tensor/layout.h"

struct tfs_budget;
struct tfs_external;
struct tfs_move;

typedef void tfs_move_fn(struct tfs_move *move, int err, const char *why);

/* Between external blocks, and either a block of a pool or a connected socket. */
struct tfs_move {
	bool is_write; /* into the external blocks */
	tfs_move_fn *done;

	/* Either two blocks of one size, which the move references while it needs them: */
	struct tfs_block *external, *pooled;
	/* or, if those are NULL, a range of some blocks of one lender laid end to end: */
	struct tfs_block *const *blocks;
	uint64_t offset, size;
	int socket;
	bool lends_pages;	 /* the socket may borrow the client's pages, and not copy them */
	_Atomic uint64_t *moved; /* counts the bytes as they go */

	uint64_t landed; /* after -EHOSTDOWN: the first bytes of a write that are in place */

	/* The lender's. */
	struct tfs_lender *lender; /* NULL unless it is under way */
	struct tfs_list link;
	void *job;
};

/* Whoever lends some blocks together: the tensors of one call of one client. */
struct tfs_lender {
	const struct tfs_lender_ops *ops;
	uint64_t id;
	struct tfs_budget *budget; /* of destinations that keep no copy in the pool; else NULL */
};

struct tfs_lender_ops {
	void (*start)(struct tfs_move *move);
	void (*cancel)(struct tfs_move *move);
	bool (*is_valid)(const struct tfs_external *external);
	/* For a destination without a budget: so much of its value has arrived in `block`. */
	void (*follow)(struct tfs_external *external, struct tfs_block *block, uint64_t arrived);
	void (*on_last_reader)(struct tfs_external *external);
	void (*destroy)(struct tfs_external *external);
};

struct tfs_external {
	struct tfs_block block;
	struct tfs_lender *lender;
	struct tfs_external *whole; /* itself, unless it is a part; then referenced */
	struct tfs_layout *part;

	/* Of a whole one. */
	size_t readers;
	bool is_closed;		/* to new readers */
	struct tfs_fetch *fill; /* of a put: copies it into the pool, and serves peers instead */
};

void tfs_external_init(struct tfs_external *external, struct tfs_lender *lender,
		       struct tfs_pool *pool, uint64_t size);

/* What an external block is, or is a slice of. That slice starts at its extent's offset. */
struct tfs_external *tfs_external_of(const struct tfs_block *block);

/* NULL for a block of a pool. */
static inline struct tfs_lender *tfs_lender_of(const struct tfs_block *block)
{
	return block->is_external ? tfs_external_of(block)->lender : NULL;
}

static inline uint64_t tfs_lender_id(const struct tfs_block *block)
{
	return block->is_external ? tfs_lender_of(block)->id : 0;
}

/*
 * A reference to a whole external block, or with `part` to those bytes of it, for a reader that a
 * withdrawal must wait for. NULL if it is closed. tfs_external_close() gives both back.
 */
struct tfs_block *tfs_external_open(struct tfs_block *block, const struct tfs_layout *part);
void tfs_external_close(struct tfs_block *block);

/* Whether its client has yet to take the memory back, so that what was read of it is good. */
bool tfs_external_is_valid(const struct tfs_block *block);

/* `done` runs once, later. -ENOENT: the memory was taken back. -EHOSTDOWN: the socket broke. */
void tfs_move_start(struct tfs_move *move);
/* `done` will not run. Returns whether it was under way. */
bool tfs_move_cancel(struct tfs_move *move);

/* For tfs_block_unref(). */
void tfs_external_destroy(struct tfs_block *block);

#endif
