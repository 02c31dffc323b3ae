/*
 * Everything that the double has handed out, by kind and sorted by address. Handles are numbers
 * that are never reused, so a stale one is always caught.
 */
#ifndef TFS_DOUBLES_CUDA_REGISTRY_H
#define TFS_DOUBLES_CUDA_REGISTRY_H

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum kind {
	KIND_HANDLE,
	KIND_MAPPING,
	KIND_RESERVATION,
	KIND_PINNED,
	KIND_STREAM,
	KIND_EVENT,
	KIND_QUEUE,
	KIND_COUNT,
};

struct range {
	uint64_t start;
	uint64_t size;
};

/* The first member of every record. A handle's range is its number, with a size of one. */
struct object {
	struct range range;
	const char *made_by;
	/* NULL for what outlives contexts. */
	struct context *context;
	unsigned context_generation;
};

/* Both return a zeroed record of record_size bytes, and abort if the host is out of memory. */
void *registry_add(enum kind kind, size_t record_size, struct range range, struct context *context);
void *registry_add_handle(enum kind kind, size_t record_size, struct context *context);
/* Frees the record. */
void registry_remove(enum kind kind, struct object *object);

/* These return a record or NULL. */
void *registry_find(enum kind kind, uint64_t address);
void *registry_find_overlap(enum kind kind, struct range range);
/* The first record at or above address: a walk that survives changes between its steps. */
void *registry_next(enum kind kind, uint64_t address);

/* It is a violation to use an object after the last release of its context. */
CUresult object_check_alive(const struct object *object);

void registry_report_leaks(void);

void *must_allocate(size_t size);

static inline uint64_t range_end(struct range range)
{
	return range.start + range.size;
}

static inline bool ranges_overlap(struct range a, struct range b)
{
	return a.size && b.size && a.start < range_end(b) && b.start < range_end(a);
}

static inline uint64_t smaller(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
	return (value + unit - 1) / unit * unit;
}

static inline void *as_pointer(uint64_t address)
{
	return (void *)(uintptr_t)address;
}

#endif
