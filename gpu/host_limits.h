/* How much memory the host and this process's control groups allow. Any thread; both can block. */
#ifndef TFS_GPU_HOST_LIMITS_H
#define TFS_GPU_HOST_LIMITS_H

#include <stdint.h>

/* What is installed, or the least limit of a group. */
uint64_t tfs_host_memory_limit(void);

/*
 * How many more bytes can be taken before the host, or some group, has only a safe margin left.
 * Negative once it has less. Page cache counts as free, since the kernel takes it back by itself.
 */
int64_t tfs_host_headroom(void);

#endif
