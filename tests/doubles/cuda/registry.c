#include "registry.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "call.h"
#include "context.h"
#include "report.h"

struct table {
	/* NULL for the double's own records, which the caller cannot leak. */
	const char *plural;
	void **objects;
	size_t count;
	size_t capacity;
};

static struct table tables[KIND_COUNT] = {
	[KIND_HANDLE] = { .plural = "memory handles" },
	[KIND_MAPPING] = { .plural = "mappings" },
	[KIND_RESERVATION] = { .plural = "reservations" },
	[KIND_PINNED] = { .plural = "pinned host ranges" },
	[KIND_STREAM] = { .plural = "streams" },
	[KIND_EVENT] = { .plural = "events" },
};

/* Clear of the small numbers that name default streams. */
static uint64_t next_handle = 0x1000;

void *must_allocate(size_t size)
{
	void *bytes = calloc(1, size);

	if (!bytes) {
		report(call_name(), "the double itself is out of memory");
		abort();
	}
	return bytes;
}

/* The index of the first object that ends above address. */
static size_t search(const struct table *table, uint64_t address)
{
	size_t low = 0;
	size_t high = table->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;
		const struct object *object = table->objects[middle];

		if (range_end(object->range) <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static void grow(struct table *table)
{
	size_t capacity = table->capacity * 2 + 16;
	void **objects = must_allocate(capacity * sizeof(void *));

	if (table->count)
		memcpy(objects, table->objects, table->count * sizeof(void *));
	free(table->objects);
	table->objects = objects;
	table->capacity = capacity;
}

void *registry_add(enum kind kind, size_t record_size, struct range range, struct context *context)
{
	struct object *object = must_allocate(record_size);
	struct table *table = &tables[kind];
	size_t index = search(table, range.start);

	*object = (struct object){
		.range = range,
		.made_by = call_name(),
		.context = context,
		.context_generation = context ? context->generation : 0,
	};
	if (table->count == table->capacity)
		grow(table);
	memmove(&table->objects[index + 1], &table->objects[index],
		(table->count - index) * sizeof(void *));
	table->objects[index] = object;
	table->count++;
	return object;
}

void *registry_add_handle(enum kind kind, size_t record_size, struct context *context)
{
	return registry_add(kind, record_size, (struct range){ next_handle++, 1 }, context);
}

void registry_remove(enum kind kind, struct object *object)
{
	struct table *table = &tables[kind];
	size_t index = search(table, object->range.start);

	table->count--;
	memmove(&table->objects[index], &table->objects[index + 1],
		(table->count - index) * sizeof(void *));
	free(object);
}

void *registry_next(enum kind kind, uint64_t address)
{
	const struct table *table = &tables[kind];
	size_t index = search(table, address);

	return index < table->count ? table->objects[index] : NULL;
}

void *registry_find_overlap(enum kind kind, struct range range)
{
	struct object *object = registry_next(kind, range.start);

	return object && ranges_overlap(object->range, range) ? object : NULL;
}

void *registry_find(enum kind kind, uint64_t address)
{
	return registry_find_overlap(kind, (struct range){ address, 1 });
}

CUresult object_check_alive(const struct object *object)
{
	if (object->context && object->context->generation != object->context_generation)
		return violation(CUDA_ERROR_CONTEXT_IS_DESTROYED,
				 "what %s made ended with the last release of its context",
				 object->made_by);
	return CUDA_SUCCESS;
}

void registry_report_leaks(void)
{
	for (const struct table *table = tables; table < tables + KIND_COUNT; table++) {
		const struct object *first;
		char complaint[128];

		if (!table->plural || !table->count)
			continue;
		first = table->objects[0];
		snprintf(complaint, sizeof(complaint), "%s: %zu, the first from %s", table->plural,
			 table->count, first->made_by);
		report("leak", complaint);
	}
}
