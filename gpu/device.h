/*
 * GPUs, without CUDA's types. A GPU is named by its ordinal in this process, and by its UUID
 * between processes. Any thread may call these, and every one of them can block.
 */
#ifndef TFS_GPU_DEVICE_H
#define TFS_GPU_DEVICE_H

#include "common/why.h"

/* Stands for the host wherever a GPU's ordinal is expected. */
#define TFS_HOST (-1)

/* How many processes can have a context on a GPU. */
enum tfs_gpu_mode {
	TFS_GPU_SHARED,
	TFS_GPU_UNDER_MPS, /* many, through one server */
	TFS_GPU_EXCLUSIVE,
	TFS_GPU_PROHIBITED,
};

struct tfs_gpu_info {
	int ordinal;
	uint8_t uuid[16];
	char name[96];
	char pci_address[16];
	uint64_t memory;
	uint8_t major, minor; /* its compute capability */
	bool can_share;	      /* has virtual memory management, with export by descriptor */
	bool is_mig;	      /* a part of a GPU, which has the PCI address of the whole */
	enum tfs_gpu_mode mode;
};

struct tfs_address {
	void *data;
	int gpu;
};

/*
 * Loads the driver, once. Gives -ENODEV, with the reason, where there is no GPU to use. Balance
 * each success with tfs_gpus_close(); the last one gives back every context.
 */
int tfs_gpus_open(int *count, struct tfs_why *why);
void tfs_gpus_close(void);

/* These need no context, so they cost no GPU memory. */
int tfs_gpu_describe(int gpu, struct tfs_gpu_info *info, struct tfs_why *why);
bool tfs_gpu_can_access(int gpu, int owner); /* its own memory, or a peer's */

/*
 * A GPU's primary context is made by the first hold, and stays until it has been given back and
 * nobody holds it. Whatever is made in a context, such as pinned memory, must hold it.
 */
int tfs_gpu_hold(int gpu, struct tfs_why *why);
void tfs_gpu_unhold(int gpu);
void tfs_gpu_give_back(int gpu);

/* Holds the context and makes it current, and afterwards restores the caller's own. */
int tfs_gpu_enter(int gpu, struct tfs_why *why);
void tfs_gpu_leave(void);

/* What no process has taken of its memory. This does need a context. */
int tfs_gpu_unused_memory(int gpu, uint64_t *size, struct tfs_why *why);

#endif
