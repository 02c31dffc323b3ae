/*
 * Streams GPU memory to and from the host through pinned buffers. There are two, so that the GPU's
 * copy engine works on one while the caller works on the other. For workers: all of it blocks.
 * Whatever the result, the GPU has finished with the memory when a call returns.
 */
#ifndef TFS_GPU_STAGING_H
#define TFS_GPU_STAGING_H

#include <sys/uio.h>

#include "gpu/device.h"

/* Fills or drains `size` bytes of host memory. A negative errno ends the transfer. */
typedef int tfs_chunk_fn(void *context, void *chunk, size_t size);

/* The spans, end to end, are one stream of bytes: many small ones share a chunk. */
struct tfs_staged {
	int gpu;
	const struct iovec *spans;
	size_t count;
	tfs_chunk_fn *handle;
	void *context;
};

int tfs_stage_out(const struct tfs_staged *staged, struct tfs_why *why);
int tfs_stage_in(const struct tfs_staged *staged, struct tfs_why *why);

/* Frees the buffers that are kept between calls. The GPU's pool holds its context until then. */
void tfs_staging_trim(int gpu);

#endif
