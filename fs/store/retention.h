/*
 * --keep-steps: removes the numbered steps that are older than the newest few, once they are idle.
 */
#ifndef TFS_FS_STORE_RETENTION_H
#define TFS_FS_STORE_RETENTION_H

#include "fs/store/store.h"

struct tfs_retention;

/* NULL if the node keeps every step. Destroy it once the core has been stopped. */
struct tfs_retention *tfs_retention_create(struct tfs_store *store);
void tfs_retention_destroy(struct tfs_retention *retention);

#endif
