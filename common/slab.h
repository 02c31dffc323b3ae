/*
 * Zeroed memory for the small records that each key and each request has. A batch makes and frees
 * them by the ten thousand. malloc() would scatter those over the heap, so that every visit missed
 * the cache; here records of one size lie side by side, in the order of their making.
 *
 * For the loop thread only. Like tfs_alloc(), it never fails.
 */
#ifndef TFS_COMMON_SLAB_H
#define TFS_COMMON_SLAB_H

#include "common/alloc.h"

#define TFS_SLAB_RECORD_MAX 8192

void *tfs_slab_alloc(size_t size) TFS_NEVER_NULL;
void tfs_slab_free(void *record); /* takes NULL */

#endif
