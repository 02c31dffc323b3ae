/* Large copies, shared among the cores: one core moves less than a fast NIC does. */
#ifndef TFS_COMMON_PARALLEL_H
#define TFS_COMMON_PARALLEL_H

#include <stddef.h>
#include <stdint.h>

#include "common/util.h"

/* Less than this is not worth starting a thread for. */
#define TFS_PARALLEL_MIN (8 * TFS_MIB)

/* Less than this may well still be in the cache when it is next read. */
#define TFS_STREAMED_MIN (16 * TFS_MIB)

typedef void tfs_share_fn(void *context, uint64_t start, uint64_t end);

/* Has `work` done on all the bytes of [0, size), in shares that are multiples of `unit`. */
void tfs_parallel_run(uint64_t size, uint64_t unit, tfs_share_fn *work, void *context);

/* memcpy() for bytes that are too many to stay in the cache, and so are written past it. */
void tfs_stream_copy(void *to, const void *from, size_t size);

#endif
