#include "gpu/host_copies.h"

#include <stdlib.h>
#include <string.h>

#include "common/parallel.h"

/* A smaller tensor is moved at once, since keeping its layout would cost about as much. */
#define DEFERRED_MIN (16 * TFS_KIB)

struct tfs_host_copy {
	char *to, *from;
	uint64_t end;		   /* with all of them laid end to end */
	struct tfs_layout *layout; /* owned, or NULL if both ends are dense */
	bool gathers;
};

static bool make_room(struct tfs_host_copies *copies)
{
	size_t capacity = 2 * copies->capacity + 16;
	struct tfs_host_copy *grown = reallocarray(copies->at, capacity, sizeof(*copies->at));

	if (grown) {
		copies->at = grown;
		copies->capacity = capacity;
	}
	return grown;
}

void tfs_host_copies_add(struct tfs_host_copies *copies, void *to, void *from, size_t size)
{
	if (copies->count < copies->capacity || make_room(copies))
		copies->at[copies->count++] =
			(struct tfs_host_copy){ to, from, copies->size += size };
	else
		memcpy(to, from, size);
}

void tfs_host_copies_add_layout(struct tfs_host_copies *copies, void *to, void *from,
				const struct tfs_layout *layout, bool gathers)
{
	uint64_t size = tfs_layout_size(layout);
	bool waits =
		size >= DEFERRED_MIN && (copies->count < copies->capacity || make_room(copies));
	struct tfs_layout *kept = waits ? malloc(sizeof(*kept)) : NULL;

	if (kept) {
		*kept = *layout;
		copies->at[copies->count++] =
			(struct tfs_host_copy){ to, from, copies->size += size, kept, gathers };
	} else if (gathers) {
		tfs_layout_gather(layout, from, to);
	} else {
		tfs_layout_scatter(layout, to, from);
	}
}

static const struct tfs_host_copy *find_copy_at(const struct tfs_host_copies *copies,
						uint64_t offset)
{
	size_t low = 0, high = copies->count - 1;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (copies->at[middle].end > offset)
			high = middle;
		else
			low = middle + 1;
	}
	return &copies->at[low];
}

static struct tfs_layout_move move_of(const struct tfs_host_copy *copy, bool streams)
{
	return (struct tfs_layout_move){ copy->layout, copy->gathers ? copy->from : copy->to,
					 copy->gathers ? copy->to : copy->from, copy->gathers,
					 streams };
}

static void copy_share(void *context, uint64_t start, uint64_t end)
{
	const struct tfs_host_copies *copies = context;
	bool streams = copies->size >= TFS_STREAMED_MIN;

	for (const struct tfs_host_copy *copy = find_copy_at(copies, start); start < end; copy++) {
		uint64_t skipped = start - (copy == copies->at ? 0 : copy[-1].end);
		uint64_t size = tfs_min(copy->end, end) - start;

		if (copy->layout)
			tfs_layout_move(move_of(copy, streams), skipped, skipped + size);
		else if (streams)
			tfs_stream_copy(copy->to + skipped, copy->from + skipped, size);
		else
			memcpy(copy->to + skipped, copy->from + skipped, size);
		start += size;
	}
}

void tfs_host_copies_run(struct tfs_host_copies *copies)
{
	tfs_parallel_run(copies->size, 1, copy_share, copies);
	for (size_t i = 0; i < copies->count; i++)
		free(copies->at[i].layout);
	free(copies->at);
	*copies = (struct tfs_host_copies){ 0 };
}
