/* What a NIC needs of a GPU. For workers: all of it can block. */
#ifndef TFS_GPU_RDMA_H
#define TFS_GPU_RDMA_H

#include <sys/uio.h>

#include "gpu/device.h"

/* When a NIC's writes to a GPU become visible to the work that is then started on it. */
enum tfs_gpu_visibility {
	TFS_VISIBLE_AT_ONCE,
	TFS_VISIBLE_AFTER_FLUSH,
	TFS_VISIBLE_UNKNOWN, /* it needs a flush, and the driver offers none */
};

enum tfs_gpu_visibility tfs_gpu_visibility(int gpu);
int tfs_gpu_flush_writes(int gpu, struct tfs_why *why);

bool tfs_gpu_has_dmabuf(int gpu); /* needs no context */

/* A dma-buf of mapped, page-aligned memory. The caller closes it. */
int tfs_gpu_export_dmabuf(struct tfs_address at, size_t size, int *fd, struct tfs_why *why);

/* Pinned host memory, which every GPU can copy to and from. Free it through the same GPU. */
int tfs_gpu_alloc_pinned(int gpu, size_t size, void **pinned, struct tfs_why *why);
void tfs_gpu_free_pinned(int gpu, void *pinned);

/* Spans of a GPU's memory, and the pinned memory in which they lie end to end. */
struct tfs_pinned_copy {
	int gpu;
	const struct iovec *spans;
	size_t count;
	void *pinned;
	bool is_inward; /* to the GPU */
};

/* Whatever the result, the GPU has finished with the memory when this returns. */
int tfs_gpu_copy_pinned(const struct tfs_pinned_copy *copy, struct tfs_why *why);

#endif
