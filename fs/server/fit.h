/*
 * A batch holds all its tensors in their pools at once. Room is made for one tensor at a time, so a
 * batch that is larger than a pool would evict all that it can, and only then fail.
 */
#ifndef TFS_FS_SERVER_FIT_H
#define TFS_FS_SERVER_FIT_H

#include "fs/server/call.h"

/* Whether the call has TENSORFS_MUST_FIT, and is one whose needs can be known beforehand. */
bool tfs_fit_is_wanted(const struct tfs_call *call);

/*
 * Gives -ENOSPC if the entries that have not failed are larger than a pool. What the pool holds now
 * does not count, since it may go in time. Entries that `are_found` have their values' ids.
 */
int tfs_fit_check(const struct tfs_call *call, bool are_found, struct tfs_why *why);

#endif
