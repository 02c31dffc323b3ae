/*
 * Copies that are waited for together, and run in any order. Those of a GPU have a stream of their
 * own, so the caller first waits for whatever else uses the memory. Any thread; all can block.
 */
#ifndef TFS_GPU_COPIER_H
#define TFS_GPU_COPIER_H

#include "gpu/host_copies.h"
#include "gpu/pinning.h"
#include "gpu/stream.h"

/* All but the first two members start zeroed. */
struct tfs_copier {
	struct tfs_pinning *pinning; /* of the host's pool, or NULL */
	bool is_background;	     /* a job computes meanwhile, so no kernel should be used */
	struct tfs_host_copies host;

	int gpu; /* the one that `stream` is of */
	void *stream;
	struct tfs_gpu_copy *copies; /* that wait to be queued as one batch */
	size_t count, capacity;
	int err; /* of an earlier batch */
};

/* Between two GPUs, `to` is in a pool. */
int tfs_copier_copy(struct tfs_copier *copier, struct tfs_address to, struct tfs_address from,
		    size_t size, struct tfs_why *why);

/*
 * Gathers a tensor that lies as `layout` says from `spread` into `dense`, or else scatters it back.
 * Between two GPUs, `dense` is in a pool. The layout's picks must last until tfs_copier_finish().
 */
int tfs_copier_move(struct tfs_copier *copier, struct tfs_address spread,
		    const struct tfs_layout *layout, struct tfs_address dense, bool gathers,
		    struct tfs_why *why);

/* The same for `size` bytes from `offset` of the dense tensor, which lie at `dense`. */
int tfs_copier_copy_range(struct tfs_copier *copier, struct tfs_address spread,
			  const struct tfs_layout *layout, uint64_t offset, uint64_t size,
			  struct tfs_address dense, bool gathers, struct tfs_why *why);

/* For a copy that the caller queues itself, at once. It is waited for like the others. */
int tfs_copier_stream(struct tfs_copier *copier, int gpu, void **stream, struct tfs_why *why);

/*
 * Even after an error, nothing that was copied may be reused before this. Returns `err`, which is
 * the caller's result so far, or else its own.
 */
int tfs_copier_finish(struct tfs_copier *copier, int err, struct tfs_why *why);

/* One copy, which is over when this returns. */
int tfs_copy_now(struct tfs_address to, struct tfs_address from, size_t size, struct tfs_why *why);

#endif
