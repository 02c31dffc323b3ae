/* Carries out fetches: allocates a block, and fills it from a message, a local pool or a peer. */
#ifndef TFS_FS_STORE_FETCH_H
#define TFS_FS_STORE_FETCH_H

#include "fs/store/store.h"

/* As struct tfs_core_io describes them. The store's own copies and slices use them too. */
struct tfs_fetch *tfs_fetch_start(struct tfs_core_io *io, const struct tfs_fetch *wanted);
void tfs_fetch_cancel(struct tfs_core_io *io, struct tfs_fetch *base);

/* Whether the pool has found a place for it, although its memory may not be mapped yet. */
bool tfs_fetch_has_room(struct tfs_fetch *base);

/* What a peer can pull of a value: a whole copy, a slice, or as much as a fetch has so far. */
struct tfs_found tfs_fetch_find(struct tfs_exchange *exchange, uint64_t id, uint32_t space,
				struct tfs_why *why);

#endif
