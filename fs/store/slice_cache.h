/*
 * Slices fan out as whole values do. A node keeps a slice that it has read, as a spare copy. The
 * holder of the value serves the first reader of each slice, and sends each later one to an earlier
 * one, so that they form a tree. A value's id never names other bytes, so a slice cannot be stale;
 * the holder tells its readers when the value goes only so that they free the memory.
 */
#ifndef TFS_FS_STORE_SLICE_CACHE_H
#define TFS_FS_STORE_SLICE_CACHE_H

#include "fs/store/store.h"

/* Below this, the extra round trips cost more than the holder is spared. */
#define TFS_SLICE_CACHED_MIN (64 * TFS_KIB)

struct tfs_slice_waiter;
/* `block` is borrowed, and NULL after an error. */
typedef void tfs_slice_waiter_fn(struct tfs_slice_waiter *waiter, struct tfs_block *block, int err,
				 const char *why, uint32_t transport);

struct tfs_slice_waiter {
	struct tfs_list link;
	struct tfs_cached_slice *slice; /* NULL unless it waits */
	tfs_slice_waiter_fn *done;
};

/*
 * Both run `done`, perhaps at once, unless they return false. The first fetches the slice if this
 * node lacks it, unless it has too many of that value. The second never fetches.
 */
bool tfs_slice_cache_get(struct tfs_store *store, const struct tfs_fetch *wanted,
			 struct tfs_slice_waiter *waiter, tfs_slice_waiter_fn *done);
bool tfs_slice_cache_await(struct tfs_store *store, const struct tfs_fetch *wanted,
			   struct tfs_slice_waiter *waiter, tfs_slice_waiter_fn *done);
/* A reference to a slice that the host has already, or NULL. */
struct tfs_block *tfs_slice_cache_find(struct tfs_store *store, uint64_t id,
				       const struct tfs_layout *part);
/* `done` will not run. Returns whether it was waiting. */
bool tfs_slice_cache_cancel(struct tfs_slice_waiter *waiter);

/* On the value's holder: the earlier reader that this one should ask, or 0 to serve it here. */
uint64_t tfs_slice_cache_route(struct tfs_store *store, const struct tfs_fetch *wanted,
			       uint64_t reader);

/* The node `holder`, which may be this one, no longer has that value. */
void tfs_slice_cache_drop(struct tfs_store *store, uint64_t id, uint64_t holder);
void tfs_slice_cache_disconnect(struct tfs_store *store, uint64_t peer); /* 0: all */

/* Drops the unused slice in `space` that was read least recently. False if there is none. */
bool tfs_slice_cache_evict(struct tfs_store *store, uint32_t space);
uint64_t tfs_slice_cache_evictable(struct tfs_store *store, uint32_t space,
				   uint64_t enough); /* in bytes */
void tfs_slice_cache_drop_block(struct tfs_store *store, const struct tfs_block *block);

#endif
