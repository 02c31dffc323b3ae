/* Carries out the core's fetches: finds room, and fills it from a message, a pool or a peer. */
#ifndef TFS_FS_STORE_FETCH_H
#define TFS_FS_STORE_FETCH_H

#include "fs/rendezvous/rendezvous.h"
#include "transport/exchange.h"

void tfs_landing_start(struct tfs_core_io *io, struct tfs_fetch *fetch);
void tfs_landing_cancel(struct tfs_core_io *io, struct tfs_fetch *fetch);

/* What a peer can pull of a value: a whole copy, or as much as a landing has so far. */
struct tfs_found tfs_landing_find(struct tfs_exchange *exchange, uint64_t id, uint32_t space);

#endif
