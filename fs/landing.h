/* Carries out the core's fetches: finds room, and fills it from a message, a pool or a peer. */
#ifndef TFS_FS_LANDING_H
#define TFS_FS_LANDING_H

#include "fs/rendezvous/rendezvous.h"

void tfs_landing_start(struct tfs_core_io *io, struct tfs_fetch *fetch);
void tfs_landing_cancel(struct tfs_core_io *io, struct tfs_fetch *fetch);

#endif
