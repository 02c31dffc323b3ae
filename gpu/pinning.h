/*
 * Page-locks the segments of a host window that a GPU copies to or from, which makes such copies
 * several times as fast. Any thread; all can block.
 *
 * What is locked is a second mapping of each segment, which only tensorfs uses. CUDA refuses a copy
 * that crosses the edge of a locked range, so locking the window itself would break a program's own
 * copies of any tensor that spans two segments.
 */
#ifndef TFS_GPU_PINNING_H
#define TFS_GPU_PINNING_H

#include <pthread.h>

#include "gpu/device.h"

/* Zeroed, it has no window. */
struct tfs_pinning {
	pthread_mutex_t lock;
	char *view, *fill; /* two windows onto the same segments; the second is writable */
	uint64_t size, segment_size;
	struct tfs_pin **pins; /* for each segment, a list with one for each GPU that has used it */
};

void tfs_pinning_init(struct tfs_pinning *pinning, void *view, void *fill, uint64_t size,
		      uint64_t segment_size);

/* No copy may be under way. A forked child has no pins, and does not call this. */
void tfs_pinning_finish(struct tfs_pinning *pinning);

/*
 * Returns how many of `size` bytes at *at one copy of `gpu` may take, and points *at to their
 * locked mapping if they have one. Takes NULL for `pinning`.
 */
uint64_t tfs_pinning_locate(struct tfs_pinning *pinning, int gpu, void **at, uint64_t size);

/* Before a segment is unmapped, and before a GPU's context is given back. */
void tfs_pinning_drop_segment(struct tfs_pinning *pinning, uint64_t offset);
void tfs_pinning_drop_gpu(struct tfs_pinning *pinning, int gpu);

#endif
