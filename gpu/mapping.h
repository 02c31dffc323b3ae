/*
 * Address windows, and the segments mapped into them: what a daemon and its clients both do with
 * memory. A segment is a memfd or an exported cuMemCreate handle. Any thread; all can block.
 */
#ifndef TFS_GPU_MAPPING_H
#define TFS_GPU_MAPPING_H

#include "gpu/device.h"

/* Windows and segments are multiples of this: a huge page, and CUDA's granularity. */
#define TFS_SEGMENT_UNIT (2 * TFS_MIB)

/* What other processes can map a segment by. */
struct tfs_export {
	int fd;
	bool has_fabric_handle; /* which other hosts of an NVLink fabric can import too */
	uint8_t fabric_handle[64];
};

struct tfs_mapping_ops {
	int (*reserve)(int gpu, size_t size, void **base, struct tfs_why *why);
	void (*unreserve)(struct tfs_address base, size_t size);

	/* Makes a segment, and maps it writable at `at`. A GPU's peers can reach it too. */
	int (*create)(struct tfs_address at, size_t size, struct tfs_export *export,
		      struct tfs_why *why);

	/*
	 * Maps another process's segment read-only at `view`, and writable at `fill`. On a GPU,
	 * `fill` may be NULL: the segment may then be a peer's, and only `view.gpu` can reach it.
	 * The descriptor stays the caller's. If it is -1, the fabric handle is used.
	 */
	int (*import)(struct tfs_address view, void *fill, size_t size,
		      const struct tfs_export *export, struct tfs_why *why);

	/* Unmaps one whole segment. Its addresses stay reserved. */
	void (*unmap)(struct tfs_address at, size_t size);
};

extern const struct tfs_mapping_ops tfs_host_mapping, tfs_gpu_mapping;

static inline const struct tfs_mapping_ops *tfs_mapping_of(int gpu)
{
	return gpu == TFS_HOST ? &tfs_host_mapping : &tfs_gpu_mapping;
}

/* Backs a host segment with huge pages, where the kernel will. It may be in use meanwhile. */
void tfs_host_use_huge_pages(void *at, size_t size);

/* Page-locks host memory for one GPU's copies, and holds that GPU's context meanwhile. */
int tfs_gpu_pin(int gpu, void *at, size_t size, struct tfs_why *why);
void tfs_gpu_unpin(int gpu, void *at);

/* Frees a host segment's pages, even where a stopped or forked process still has them mapped. */
void tfs_host_discard(int fd, size_t size);

#endif
