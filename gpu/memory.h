/* All the memory spaces of a node: the host's pool, and one for each GPU that it uses. */
#ifndef TFS_GPU_MEMORY_H
#define TFS_GPU_MEMORY_H

#include "gpu/pool.h"

#define TFS_SPACES_MAX TENSORFS_GPU(TENSORFS_GPUS_MAX)

/* For the settings where 0 has a meaning of its own. */
#define TFS_MEMORY_DEFAULT UINT64_MAX

struct tfs_memory_config {
	uint64_t host_size;   /* 0: half of what this process may use */
	uint64_t gpu_size;    /* 0: as much as each GPU has free when it is needed */
	const char *gpus;     /* ordinals or UUIDs, separated by commas; "none"; or NULL for all */
	uint64_t gpu_reserve; /* by default 1 GiB, or a sixteenth of a smaller GPU */
	uint64_t idle_ms;     /* by default never on the host, and 30 s on a GPU */
};

struct tfs_memory {
	struct tfs_pool *pools[TFS_SPACES_MAX]; /* by space */
	struct tfs_gpu_info gpus[TENSORFS_GPUS_MAX];
	uint32_t gpu_count;
	uint64_t gpu_idle_ms;
	bool has_driver;
	struct tfs_why no_gpus;	 /* the reason, where gpu_count is 0 */
	struct tfs_why left_out; /* why a GPU that the driver shows is not used, if any is not */
	struct tfs_pinning pinning;
};

/* Having no GPU is an error only if the configuration names some. */
int tfs_memory_init(struct tfs_memory *memory, struct tfs_loop *loop,
		    const struct tfs_memory_config *config, struct tfs_why *why);
void tfs_memory_finish(struct tfs_memory *memory);

/* What an operator should know: a GPU that is left out, MPS, and MIG. */
typedef void tfs_gpu_note_fn(void *context, const struct tfs_why *note);
void tfs_memory_each_note(const struct tfs_memory *memory, tfs_gpu_note_fn *note, void *context);

/* Gives -ENODEV for a space that this node does not have. */
int tfs_memory_find(const struct tfs_memory *memory, uint32_t space, struct tfs_pool **pool,
		    struct tfs_why *why);

static inline uint32_t tfs_memory_end(const struct tfs_memory *memory)
{
	return TENSORFS_GPU(memory->gpu_count);
}

/* For workers. Copies between blocks of equal size in different spaces. */
int tfs_block_copy(const struct tfs_block *to, const struct tfs_block *from, struct tfs_why *why);

/*
 * For workers. Copies a block's bytes to another place in its pool, which may overlap from below.
 */
int tfs_block_move(const struct tfs_block *from, char *to, struct tfs_why *why);

/* For workers. Copies part of a GPU block to the host. */
int tfs_block_read(const struct tfs_block *from, uint64_t offset, size_t size, void *to,
		   struct tfs_why *why);

#endif
