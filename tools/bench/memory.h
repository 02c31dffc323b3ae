/* Host or GPU memory behind one table, and the pattern by which the bytes are checked. */
#ifndef TFS_TOOLS_BENCH_MEMORY_H
#define TFS_TOOLS_BENCH_MEMORY_H

#include <tensorfs/tensorfs.h>

/* Any thread may call these. A copy is complete when it returns; a failure ends the case. */
struct tfs_bench_memory {
	const char *copy_name;
	void *(*allocate)(size_t size);
	void (*release)(void *data);
	void (*copy)(void *to, const void *from, size_t size);
	void (*upload)(void *to, const void *host, size_t size);
	void (*download)(void *host, const void *from, size_t size);
	void (*close)(void);
};

extern const struct tfs_bench_memory tfs_bench_host_memory;

/* The table serves the GPU that was opened last, and its close() closes them all. */
const struct tfs_bench_memory *tfs_bench_cuda_open(int ordinal);

/* Waits for that GPU's default stream. */
void tfs_bench_cuda_finish(void);

/* A dma-buf descriptor for its memory, or -1 if the driver gives none. */
int tfs_bench_cuda_export(void *data, size_t size);

/*
 * Each seed names an endless pattern in which no aligned 8 bytes repeat, so stale or misplaced data
 * cannot pass. These take the part of it that starts at `offset`, a multiple of 8.
 */
void tfs_bench_fill(const struct tfs_bench_memory *memory, void *data, size_t size, uint64_t seed,
		    size_t offset);
void tfs_bench_verify(const struct tfs_bench_memory *memory, const void *data, size_t size,
		      uint64_t seed, size_t offset);
void tfs_bench_verify_tensor(const struct tfs_bench_memory *memory,
			     const struct tensorfs_tensor *tensor, size_t size, uint64_t seed,
			     size_t offset);

#endif
