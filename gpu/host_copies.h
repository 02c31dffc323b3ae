/* Copies within the host, which are collected so that the cores can share them evenly. */
#ifndef TFS_GPU_HOST_COPIES_H
#define TFS_GPU_HOST_COPIES_H

#include "tensor/layout.h"

/* Zeroed, it is empty. */
struct tfs_host_copies {
	struct tfs_host_copy *at;
	size_t count, capacity;
	uint64_t size;
};

/* Either may copy at once. The layout is that of `from` if it gathers, and else of `to`. */
void tfs_host_copies_add(struct tfs_host_copies *copies, void *to, void *from, size_t size);
void tfs_host_copies_add_layout(struct tfs_host_copies *copies, void *to, void *from,
				const struct tfs_layout *layout, bool gathers);

/* Leaves it empty. */
void tfs_host_copies_run(struct tfs_host_copies *copies);

#endif
