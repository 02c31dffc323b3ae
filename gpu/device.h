/*
 * GPUs, without CUDA's types. A GPU is named by its ordinal in this process, and by its UUID
 * between processes. Any thread may call these, and every one of them can block.
 */
#ifndef TFS_GPU_DEVICE_H
#define TFS_GPU_DEVICE_H

#include "common/why.h"

/* Stands for the host wherever a GPU's ordinal is expected. */
#define TFS_HOST (-1)

struct tfs_gpu_info {
	int ordinal;
	uint8_t uuid[16];
	char name[96];
	char pci_address[16];
	uint64_t memory;
	uint8_t major, minor; /* its compute capability */
	bool can_share;	      /* has virtual memory management, with export by descriptor */
};

struct tfs_address {
	void *data;
	int gpu;
};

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

/*
 * Loads the driver, once. Gives -ENODEV, with the reason, where there is no GPU to use. Balance
 * each success with tfs_gpus_close(); the last one releases the contexts that were retained.
 */
int tfs_gpus_open(int *count, struct tfs_why *why);
void tfs_gpus_close(void);

/* Needs no context, so it costs no GPU memory. */
int tfs_gpu_describe(int gpu, struct tfs_gpu_info *info, struct tfs_why *why);

/* Makes the GPU's primary context current, and afterwards restores the caller's own. */
int tfs_gpu_enter(int gpu, struct tfs_why *why);
void tfs_gpu_leave(void);

/* What no process has taken of its memory. This does need a context. */
int tfs_gpu_unused_memory(int gpu, uint64_t *size, struct tfs_why *why);

/* A stream whose copies wait for no other stream, not even the default one. */
int tfs_gpu_stream_create(int gpu, void **stream, struct tfs_why *why);
void tfs_gpu_stream_destroy(int gpu, void *stream);

/* Waits for the work that `stream` holds now. Gives -ETIMEDOUT at the deadline. */
int tfs_gpu_wait(int gpu, void *stream, uint64_t deadline_ms, struct tfs_why *why);

/*
 * Queues a copy on `stream`. One end is a GPU; the other is the host or the same GPU. Neither end
 * may be reused before tfs_gpu_drain(), which has no deadline because a copy cannot be recalled.
 */
int tfs_gpu_queue_copy(struct tfs_address to, struct tfs_address from, size_t size, void *stream,
		       struct tfs_why *why);
int tfs_gpu_queue_box(struct tfs_pitched to, struct tfs_pitched from, struct tfs_box_size extent,
		      void *stream, struct tfs_why *why);
int tfs_gpu_drain(int gpu, void *stream, struct tfs_why *why);

/* Waits for all of this process's work on the GPU, as unmapping what it may still use requires. */
void tfs_gpu_quiesce(int gpu);

#endif
