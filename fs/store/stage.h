/*
 * Copies what a peer pulls of a client's memory into the pool, for a transport that needs it there.
 */
#ifndef TFS_FS_STORE_STAGE_H
#define TFS_FS_STORE_STAGE_H

#include "fs/store/store.h"

/* For struct tfs_exchange. */
struct tfs_stage *tfs_stage_start(struct tfs_transfer *transfer);
void tfs_stage_destroy(struct tfs_stage *stage);

#endif
