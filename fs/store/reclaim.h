/*
 * Frees memory of the demoter's pool, by dropping values or moving them down. With `may_overfill`,
 * published values go to the disk even if that is full.
 */
#ifndef TFS_FS_STORE_RECLAIM_H
#define TFS_FS_STORE_RECLAIM_H

#include "fs/store/demotion.h"

#define TFS_DEMOTING_MAX (256 * TFS_MIB) /* at once, unless it is one value */

/* How much more must go for the pool to have that much free. What is moving down counts as gone. */
uint64_t tfs_reclaim_lacking(const struct tfs_demoter *demoter, uint64_t free_wanted);

bool tfs_reclaim_could_free(struct tfs_demoter *demoter, bool may_overfill, uint64_t size);

/* The least recently read go first. Returns whether it only stopped to let the loop turn. */
bool tfs_reclaim(struct tfs_demoter *demoter, bool may_overfill, uint64_t free_wanted);

/*
 * Evicts the values of one stretch that has nothing in use, so that it has `size` bytes free.
 * Returns whether it evicted any, which it does not unless there is such a stretch.
 */
bool tfs_reclaim_stretch(struct tfs_demoter *demoter, bool may_overfill, uint64_t size);

#endif
