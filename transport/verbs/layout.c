#include "transport/verbs/layout.h"

#include <string.h>

#include "common/alloc.h"

void tfs_layout_finish(struct tfs_layout *layout)
{
	free(layout->runs);
	*layout = (struct tfs_layout){ 0 };
}

static bool continues(const struct tfs_run *last, const struct tfs_run *run)
{
	return last->address + last->size == run->address &&
	       !memcmp(last->keys, run->keys, sizeof(run->keys));
}

void tfs_layout_add(struct tfs_layout *layout, const struct tfs_run *run)
{
	if (layout->count && continues(&layout->runs[layout->count - 1], run)) {
		layout->runs[layout->count - 1].size += run->size;
	} else {
		if (layout->count == layout->capacity) {
			layout->capacity = 2 * layout->capacity + 1;
			layout->runs = tfs_realloc(layout->runs, layout->capacity * sizeof(*run));
		}
		layout->runs[layout->count] = *run;
		layout->runs[layout->count++].offset = layout->size;
	}
	layout->size += run->size;
}

const struct tfs_run *tfs_layout_find(const struct tfs_layout *layout, uint64_t offset)
{
	size_t first = 0, end = layout->count;

	while (end - first > 1) {
		size_t middle = first + (end - first) / 2;

		if (layout->runs[middle].offset <= offset)
			first = middle;
		else
			end = middle;
	}
	return &layout->runs[first];
}

size_t tfs_layout_spans(const struct tfs_layout *layout, uint64_t offset, uint64_t size,
			struct iovec *spans)
{
	size_t count = 0;

	for (const struct tfs_run *run = tfs_layout_find(layout, offset); size; run++) {
		uint64_t skipped = offset - run->offset;
		uint64_t taken = tfs_min(size, run->size - skipped);

		spans[count++] =
			(struct iovec){ (void *)(uintptr_t)(run->address + skipped), taken };
		offset += taken;
		size -= taken;
	}
	return count;
}

void tfs_put_run(struct tfs_buf *buf, const struct tfs_run *run, uint32_t set)
{
	tfs_put_u64(buf, run->address);
	tfs_put_u64(buf, run->size);
	tfs_for_each_nic (i, set)
		tfs_put_u32(buf, run->keys[i]);
}

void tfs_get_run(struct tfs_reader *reader, uint32_t set, struct tfs_run *run)
{
	*run = (struct tfs_run){ .address = tfs_get_u64(reader) };
	run->size = tfs_get_u64(reader);
	tfs_for_each_nic (i, set)
		run->keys[i] = tfs_get_u32(reader);
	tfs_reader_require(reader, run->size && run->size <= UINT64_MAX - run->address);
}

void tfs_put_layout(struct tfs_buf *buf, const struct tfs_layout *layout, uint32_t set)
{
	tfs_put_u32(buf, (uint32_t)layout->count);
	for (size_t i = 0; i < layout->count; i++)
		tfs_put_run(buf, &layout->runs[i], set);
}

void tfs_get_layout(struct tfs_reader *reader, uint32_t set, uint64_t size,
		    struct tfs_layout *layout)
{
	uint32_t count = tfs_get_count(reader, 2 * sizeof(uint64_t));
	struct tfs_run run;

	while (count--) {
		tfs_get_run(reader, set, &run);
		tfs_reader_require(reader, run.size <= size - layout->size);
		if (reader->failed)
			return;
		tfs_layout_add(layout, &run);
	}
	tfs_reader_require(reader, layout->size == size);
}
