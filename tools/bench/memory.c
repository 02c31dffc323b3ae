#include "tools/bench/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tools/bench/case.h"

#define BLOCK_WORDS (TFS_BENCH_BLOCK_BYTES / sizeof(uint64_t))

static void *host_allocate(size_t size)
{
	return tfs_bench_allocate(1, size);
}

static void host_copy(void *to, const void *from, size_t size)
{
	memcpy(to, from, size);
}

static void host_close(void)
{
}

const struct tfs_bench_memory tfs_bench_host_memory = {
	.copy_name = "memcpy",
	.allocate = host_allocate,
	.release = free,
	.copy = host_copy,
	.upload = host_copy,
	.download = host_copy,
	.close = host_close,
};

/*
 * Up to a block of the pattern, valid until the next call. Only a case's first thread comes here.
 */
static const void *pattern(size_t size, uint64_t seed, size_t offset)
{
	static uint64_t words[BLOCK_WORDS];
	uint64_t first = (seed << 40) + offset / sizeof(*words) + 1;

	/* An odd factor keeps the words distinct, and spreads the difference over their bytes. */
	for (size_t i = 0; i * sizeof(*words) < size; i++)
		words[i] = (first + i) * 0x9e3779b97f4a7c15;
	return words;
}

void tfs_bench_fill(const struct tfs_bench_memory *memory, void *data, size_t size, uint64_t seed,
		    size_t offset)
{
	for (size_t at = 0; at < size; at += TFS_BENCH_BLOCK_BYTES) {
		size_t bytes = tfs_bench_block_bytes(size, at);

		memory->upload((char *)data + at, pattern(bytes, seed, offset + at), bytes);
	}
}

void tfs_bench_verify(const struct tfs_bench_memory *memory, const void *data, size_t size,
		      uint64_t seed, size_t offset)
{
	static char found[TFS_BENCH_BLOCK_BYTES];

	for (size_t at = 0; at < size; at += TFS_BENCH_BLOCK_BYTES) {
		size_t bytes = tfs_bench_block_bytes(size, at);

		memory->download(found, (const char *)data + at, bytes);
		if (memcmp(found, pattern(bytes, seed, offset + at), bytes))
			tfs_bench_fail("wrong data arrived in the %zu bytes at offset %zu", bytes,
				       offset + at);
	}
}

void tfs_bench_verify_tensor(const struct tfs_bench_memory *memory,
			     const struct tensorfs_tensor *tensor, size_t size, uint64_t seed,
			     size_t offset)
{
	if (tensor->desc.size != size)
		tfs_bench_fail("a tensor of %zu bytes arrived with %" PRIu64, size,
			       tensor->desc.size);
	tfs_bench_verify(memory, tensor->data, size, seed, offset);
}
