#include "gpu/extents.h"

#include <assert.h>
#include <search.h>

#include "common/slab.h"

static int compare_holes(const void *left, const void *right)
{
	const struct tfs_extent *a = left, *b = right;

	if (a->size != b->size)
		return a->size < b->size ? -1 : 1;
	return (a->offset > b->offset) - (a->offset < b->offset);
}

static struct tfs_extent *as_hole(struct tfs_extents *extents, struct tfs_list *link)
{
	struct tfs_extent *extent =
		tfs_list_item(&extents->all, link, offsetof(struct tfs_extent, link));

	return extent && extent->is_free ? extent : NULL;
}

static uint64_t hole_size(struct tfs_extents *extents, struct tfs_list *link)
{
	struct tfs_extent *hole = as_hole(extents, link);

	return hole ? hole->size : 0;
}

/* Removes the hole at `link`, if that is one, and returns its size. */
static uint64_t swallow(struct tfs_extents *extents, struct tfs_list *link)
{
	struct tfs_extent *hole = as_hole(extents, link);

	if (!hole)
		return 0;

	uint64_t size = hole->size;

	if (hole == extents->newest)
		extents->newest = NULL;
	else
		tdelete(hole, &extents->holes, compare_holes);
	tfs_list_remove(&hole->link);
	tfs_slab_free(hole);
	return size;
}

static void add_hole(struct tfs_extents *extents, struct tfs_list *after, uint64_t offset,
		     uint64_t size)
{
	if (!size)
		return;

	struct tfs_extent *hole = tfs_slab_alloc(sizeof(*hole));

	*hole = (struct tfs_extent){ .offset = offset, .size = size, .is_free = true };
	tfs_list_insert_after(after, &hole->link);
	if (extents->newest && !tsearch(extents->newest, &extents->holes, compare_holes))
		tfs_out_of_memory();
	extents->newest = hole;
}

void tfs_extents_init(struct tfs_extents *extents, uint64_t capacity)
{
	*extents = (struct tfs_extents){ 0 };
	tfs_list_init(&extents->all);
	add_hole(extents, &extents->all, 0, capacity);
}

void tfs_extents_finish(struct tfs_extents *extents)
{
	assert(!extents->used);
	swallow(extents, extents->all.next);
}

struct search {
	uint64_t size;
	struct tfs_extent **best;
};

/* Never matches, so tfind() descends to a leaf, and passes the smallest hole that fits last. */
static int note_fit(const void *key, const void *node)
{
	const struct search *search = key;
	const struct tfs_extent *hole = node;

	if (hole->size < search->size)
		return 1;
	*search->best = (struct tfs_extent *)hole;
	return -1;
}

static void take_from(struct tfs_extents *extents, struct tfs_extent *extent,
		      struct tfs_extent *hole, uint64_t size)
{
	*extent = (struct tfs_extent){ .offset = hole->offset };
	tfs_list_insert_after(hole->link.prev, &extent->link);
	tfs_extent_resize(extents, extent, size);
}

bool tfs_extent_take(struct tfs_extents *extents, struct tfs_extent *extent, uint64_t size)
{
	struct tfs_extent *best = NULL;

	tfind(&(struct search){ size, &best }, &extents->holes, note_fit);
	if (extents->newest && extents->newest->size >= size &&
	    (!best || compare_holes(extents->newest, best) < 0))
		best = extents->newest;
	if (best)
		take_from(extents, extent, best, size);
	return best;
}

void tfs_extent_take_hole(struct tfs_extents *extents, struct tfs_extent *extent,
			  struct tfs_extent *hole)
{
	take_from(extents, extent, hole, hole->size);
}

/* Never matches, so tfind() passes the largest hole last. */
static int note_larger(const void *largest, const void *hole)
{
	*(const void **)largest = hole;
	return 1;
}

struct tfs_extent *tfs_extents_largest_hole(const struct tfs_extents *extents)
{
	struct tfs_extent *largest = NULL;

	tfind(&largest, &extents->holes, note_larger);
	return !largest || (extents->newest && extents->newest->size > largest->size)
		       ? extents->newest
		       : largest;
}

struct tfs_extent *tfs_extent_after(const struct tfs_extents *extents,
				    const struct tfs_extent *extent)
{
	return extent ? tfs_list_after(extent, &extents->all, struct tfs_extent, link)
		      : tfs_list_first(&extents->all, struct tfs_extent, link);
}

bool tfs_extent_resize(struct tfs_extents *extents, struct tfs_extent *extent, uint64_t size)
{
	if (size > extent->size + hole_size(extents, extent->link.next))
		return false;

	uint64_t room = extent->size + swallow(extents, extent->link.next);

	add_hole(extents, &extent->link, extent->offset + size, room - size);
	extents->used += size - extent->size;
	extent->size = size;
	return true;
}

static void take_hole_below(struct tfs_extents *extents, struct tfs_extent *extent)
{
	uint64_t below = swallow(extents, extent->link.prev);

	extent->offset -= below;
	extent->size += below;
	extents->used += below;
}

bool tfs_extent_grow_down(struct tfs_extents *extents, struct tfs_extent *extent, uint64_t size)
{
	if (size > hole_size(extents, extent->link.prev) + extent->size +
			   hole_size(extents, extent->link.next))
		return false;
	take_hole_below(extents, extent);
	return tfs_extent_resize(extents, extent, tfs_max(size, extent->size));
}

void tfs_extent_take_neighbours(struct tfs_extents *extents, struct tfs_extent *extent)
{
	take_hole_below(extents, extent);
	tfs_extent_resize(extents, extent, extent->size + hole_size(extents, extent->link.next));
}

void tfs_extents_swap(struct tfs_extent *low, struct tfs_extent *high)
{
	struct tfs_list place_of_low;
	uint64_t offset = low->offset;

	low->offset = low->size == high->size ? high->offset : offset + high->size;
	high->offset = offset;
	tfs_list_insert_after(&low->link, &place_of_low);
	tfs_list_remove(&low->link);
	tfs_list_insert_after(&high->link, &low->link);
	tfs_list_remove(&high->link);
	tfs_list_insert_after(&place_of_low, &high->link);
	tfs_list_remove(&place_of_low);
}

void tfs_extent_free(struct tfs_extents *extents, struct tfs_extent *extent)
{
	take_hole_below(extents, extent);
	tfs_extent_resize(extents, extent, 0);
	tfs_list_remove(&extent->link);
}
