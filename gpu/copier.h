/* Copies that are ordered against a stream, and waited for together. Any thread; all can block. */
#ifndef TFS_GPU_COPIER_H
#define TFS_GPU_COPIER_H

#include "gpu/device.h"
#include "tensor/layout.h"

struct tfs_copier {
	void *stream;
	uint64_t deadline_ms;	 /* for the work that the stream holds already */
	uint64_t waited, queued; /* a bit for each GPU */

	/* Copies within the host wait for tfs_copier_finish(), which shares them among the cores.
	 */
	struct tfs_host_copy *host_copies;
	size_t host_count, host_capacity;
	uint64_t host_size;
};

int tfs_copier_wait(struct tfs_copier *copier, int gpu, struct tfs_why *why);
int tfs_copier_copy(struct tfs_copier *copier, struct tfs_address to, struct tfs_address from,
		    size_t size, struct tfs_why *why);

/*
 * The layout is that of `from` in the first, and of `to` in the second. Its picks must last until
 * tfs_copier_finish().
 */
int tfs_copier_gather(struct tfs_copier *copier, struct tfs_address to, struct tfs_address from,
		      const struct tfs_layout *layout, struct tfs_why *why);
int tfs_copier_scatter(struct tfs_copier *copier, struct tfs_address to, struct tfs_address from,
		       const struct tfs_layout *layout, struct tfs_why *why);

/* Either of those, for `size` bytes from `offset` of the dense tensor, which lie at `dense`. */
int tfs_copier_copy_range(struct tfs_copier *copier, struct tfs_address spread,
			  const struct tfs_layout *layout, uint64_t offset, uint64_t size,
			  struct tfs_address dense, bool gathers, struct tfs_why *why);

/* Even after an error, nothing that was copied may be reused before this. */
int tfs_copier_finish(struct tfs_copier *copier, struct tfs_why *why);

#endif
