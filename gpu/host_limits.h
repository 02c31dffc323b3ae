/* How much memory the host and this process's control groups allow. Any thread; it can block. */
#ifndef TFS_GPU_HOST_LIMITS_H
#define TFS_GPU_HOST_LIMITS_H

#include <stdint.h>

#include "common/why.h"

/* What is installed, or the least limit of a group. */
uint64_t tfs_host_memory_limit(void);

/* -ENOMEM, and "cause; mend", if a host pool of that size could not be filled under that limit. */
int tfs_host_pool_check(uint64_t size, uint64_t limit, struct tfs_why *why);

/*
 * How many more bytes can be taken before the host, or some group, has only a safe margin left.
 * Negative once it has less. Page cache counts as free, since the kernel takes it back by itself.
 */
int64_t tfs_host_headroom(void);

#endif
