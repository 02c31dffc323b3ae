/* For pool.c alone: the segments under a pool's blocks. */
#ifndef TFS_GPU_SEGMENTS_H
#define TFS_GPU_SEGMENTS_H

#include "gpu/pool.h"

void tfs_segments_init(struct tfs_pool *pool, uint64_t capacity);
void tfs_segments_finish(struct tfs_pool *pool); /* once the worker has been destroyed */

/* A block has come to overlap these slots, or with -1 no longer does. */
void tfs_segments_count_block(struct tfs_segment_range range, int change);

#endif
