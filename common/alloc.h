/*
 * The daemon's bookkeeping memory, zeroed. These never fail: a daemon that cannot find a hundred
 * bytes cannot report that either, so it ends, and its peers treat it as any other crash. Tensors
 * come from the pools, where running out is an ordinary error. The client library uses none of it.
 */
#ifndef TFS_COMMON_ALLOC_H
#define TFS_COMMON_ALLOC_H

#include <stdlib.h>

#define TFS_NEVER_NULL __attribute__((returns_nonnull))

void *tfs_alloc(size_t size) TFS_NEVER_NULL;
void *tfs_realloc(void *old, size_t size) TFS_NEVER_NULL; /* does not zero */
void *tfs_memdup(const void *bytes, size_t size) TFS_NEVER_NULL;
char *tfs_strdup(const char *text) TFS_NEVER_NULL;
_Noreturn void tfs_out_of_memory(void);

#endif
