/* Waiting for a GPU's work, and queueing copies on it. Any thread; all can block. */
#ifndef TFS_GPU_STREAM_H
#define TFS_GPU_STREAM_H

#include "gpu/device.h"

/* CUDA's own names. The second is another stream on each thread, and the first waits for those. */
#define TFS_LEGACY_STREAM ((void *)1)
#define TFS_PER_THREAD_STREAM ((void *)2)

/* All of this process's work on a GPU. Using it spoils any capture of a graph there. */
#define TFS_ALL_STREAMS ((void *)UINTPTR_MAX)

/* What every GPU gives as CU_DEVICE_ATTRIBUTE_MAX_PITCH. */
#define TFS_PITCH_MAX INT32_MAX

/* Memory whose rows start `pitch` bytes apart, and whose layers start `height` rows apart. */
struct tfs_pitched {
	struct tfs_address start;
	uint64_t pitch, height;
};

/* Bytes in a row, rows in a layer, and layers. */
struct tfs_box_size {
	uint64_t width, height, depth;
};

struct tfs_gpu_copy {
	struct tfs_pitched to, from;
	struct tfs_box_size extent;
};

/* Lends a stream that waits for no other, not even the default one. Return it idle. */
int tfs_gpu_borrow_stream(int gpu, void **stream, struct tfs_why *why);
void tfs_gpu_return_stream(int gpu, void *stream);

/*
 * Marks the work that `stream` holds now. Gives -EBUSY while a graph is being captured from it, and
 * -ENOTSUP for TFS_ALL_STREAMS before CUDA 12.5.
 */
int tfs_gpu_event_record(int gpu, void *stream, void **event, struct tfs_why *why);
int tfs_gpu_event_query(int gpu, void *event, struct tfs_why *why); /* -EAGAIN until it is done */
void tfs_gpu_event_destroy(int gpu, void *event);

bool tfs_gpu_is_capturing(int gpu, void *const *streams, size_t count); /* from any of them */

struct tfs_patience {
	uint64_t deadline_ms;
	int (*poll)(void *context); /* optional: runs every 100 ms, and its error ends the wait */
	void *context;
};

/* Waits for the work that `stream` holds now. Gives -ETIMEDOUT at the deadline. */
int tfs_gpu_wait(int gpu, void *stream, struct tfs_patience patience, struct tfs_why *why);

/* The same for all streams, with no deadline: unmapping what they may still use requires it. */
int tfs_gpu_quiesce(int gpu, struct tfs_why *why);

/*
 * Queues copies on a borrowed stream, to run in any order. One end of each is on `gpu`. The other
 * is there too, or on the host, or in a segment of another GPU. Neither end may be reused before
 * tfs_gpu_drain(), which has no deadline because a copy cannot be recalled.
 */
int tfs_gpu_queue_copies(int gpu, void *stream, const struct tfs_gpu_copy *copies, size_t count,
			 bool is_background, struct tfs_why *why);
int tfs_gpu_drain(int gpu, void *stream, struct tfs_why *why);

#endif
