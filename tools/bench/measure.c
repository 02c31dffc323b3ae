/* Small things that every case needs. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/bench/case.h"

#define ITEM_KEY_BYTES 24

void tfs_bench_fail(const char *format, ...)
{
	va_list arguments;

	fputs("tensorfs bench: ", stderr);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	_exit(EXIT_FAILURE);
}

void tfs_bench_require(int err, const char *action)
{
	if (err)
		tfs_bench_fail("cannot %s: %s", action, tensorfs_error());
}

long tfs_bench_require_system(long result, const char *action)
{
	if (result < 0)
		tfs_bench_fail("cannot %s: %s", action, strerror(errno));
	return result;
}

/*
 * On a page, as dd's buffer and a framework's tensors are: some processors copy slowly otherwise.
 */
void *tfs_bench_allocate(size_t count, size_t size)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE), bytes = tfs_round_up(count * size + 1, page);
	void *data = aligned_alloc(page, bytes);

	if (!data)
		tfs_bench_fail("out of memory; try a smaller --size");
	return memset(data, 0, bytes);
}

void tfs_bench_write_all(int fd, const void *data, size_t size)
{
	for (size_t done = 0; done < size;)
		done += tfs_bench_require_system(write(fd, (const char *)data + done, size - done),
						 "write");
}

void tfs_bench_read_all(int fd, void *data, size_t size)
{
	for (size_t done = 0, count; done < size; done += count) {
		count = tfs_bench_require_system(read(fd, (char *)data + done, size - done),
						 "read");
		if (count == 0)
			tfs_bench_fail("the data ended %zu bytes early", size - done);
	}
}

void tfs_bench_use_device(struct tfs_bench *bench, uint32_t device)
{
	bench->memory = device == TENSORFS_HOST
				? &tfs_bench_host_memory
				: tfs_bench_cuda_open((int)(device - TENSORFS_GPU(0)));
}

double tfs_bench_now_s(void)
{
	return (double)tfs_clock_ns(CLOCK_MONOTONIC) / 1e9;
}

double tfs_bench_gb_per_s(size_t bytes, double seconds)
{
	return (double)bytes / seconds / 1e9;
}

size_t tfs_bench_block_bytes(size_t size, size_t offset)
{
	return tfs_min(size - offset, TFS_BENCH_BLOCK_BYTES);
}

struct tensorfs_desc tfs_bench_describe_bytes(uint64_t size)
{
	struct tensorfs_desc desc;

	tfs_bench_require(tensorfs_describe(TENSORFS_UINT8, 1, &size, &desc), "describe a tensor");
	return desc;
}

void tfs_bench_note_transport(struct tfs_bench_result *result, const struct tensorfs_tensor *tensor)
{
	const char *name = tensorfs_transport_name(tensor->transport);

	snprintf(result->transport, sizeof(result->transport), "%s", name ? name : "unknown");
}

struct tensorfs_item *tfs_bench_create_items(size_t count)
{
	struct tensorfs_item *items = tfs_bench_allocate(count, sizeof(*items) + ITEM_KEY_BYTES);
	char *key = (char *)(items + count);

	for (size_t i = 0; i < count; i++, key += ITEM_KEY_BYTES) {
		snprintf(key, ITEM_KEY_BYTES, "%zu", i);
		items[i].key = key;
	}
	return items;
}

void tfs_bench_point_items(struct tensorfs_item *items, size_t count, uint32_t device, void *data,
			   size_t size)
{
	struct tensorfs_tensor part = { .device = device, .desc = tfs_bench_describe_bytes(size) };

	for (size_t i = 0; i < count; i++) {
		part.data = (char *)data + i * size;
		items[i].tensor = part;
	}
}

void tfs_bench_verify_items(struct tfs_bench *bench, const struct tfs_bench_memory *memory,
			    struct tensorfs_item *items, size_t count, size_t size, uint64_t seed)
{
	for (size_t i = 0; i < count; i++)
		tfs_bench_verify_tensor(memory, &items[i].tensor, size, seed, i * size);
	tfs_bench_require(
		tensorfs_run(bench->consumer, TENSORFS_OP_RELEASE, NULL, items, count, NULL),
		"release a batch");
}
