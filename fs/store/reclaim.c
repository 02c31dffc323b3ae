#include "fs/store/reclaim.h"

#include "common/buf.h"
#include "fs/store/slice_cache.h"

#define EVICTIONS_PER_TURN 1024
#define DEMOTIONS_MAX 256

/* One walk over a pool's victims. */
struct walk {
	struct tfs_demoter *demoter;
	uint64_t lacking;    /* bytes that have yet to be dropped or moved down */
	uint64_t room_below; /* that is left */
	bool may_overfill;
	size_t evictions;
};

static struct walk walk_for(struct tfs_demoter *demoter, bool may_overfill, uint64_t lacking)
{
	return (struct walk){ demoter, lacking, tfs_demoter_room(demoter, NULL),
			      may_overfill && tfs_demoter_is_well(demoter, NULL) };
}

static bool note_freed(struct walk *walk, uint64_t size)
{
	walk->lacking -= tfs_min(size, walk->lacking);
	return walk->lacking;
}

static bool fits_below(struct walk *walk, const struct tfs_victim *victim)
{
	uint64_t size = victim->block->size;
	bool fits = victim->worth && size &&
		    (size <= walk->room_below ||
		     (walk->may_overfill && victim->worth == TFS_WORTH_KEPT));

	walk->room_below -= fits ? tfs_min(size, walk->room_below) : 0;
	return fits;
}

static bool count_victim(void *walk, const struct tfs_victim *victim)
{
	bool can_go = victim->worth != TFS_WORTH_KEPT || fits_below(walk, victim);

	return note_freed(walk, can_go ? victim->block->extent.size : 0);
}

static bool evict_victim(void *context, const struct tfs_victim *victim)
{
	struct walk *walk = context;
	struct tfs_demoter *demoter = walk->demoter;
	uint64_t size = victim->block->extent.size;
	bool goes_down = fits_below(walk, victim);

	if (goes_down && (demoter->count >= DEMOTIONS_MAX || demoter->bytes >= TFS_DEMOTING_MAX))
		return false;
	goes_down = goes_down && tfs_demote(demoter, victim,
					    walk->may_overfill && victim->worth == TFS_WORTH_KEPT);
	if (!size || (!goes_down && victim->worth == TFS_WORTH_KEPT))
		return true;
	if (!goes_down)
		tfs_victim_drop(victim);
	walk->evictions++;
	return note_freed(walk, size) && walk->evictions < EVICTIONS_PER_TURN;
}

/* Without --spill, a published value stays where it was published. */
static void walk_victims(struct walk *walk, tfs_victim_fn *visit)
{
	struct tfs_store *store = walk->demoter->store;

	if (walk->lacking)
		tfs_core_each_victim(store->core, walk->demoter->pool->space, store->spill, visit,
				     walk);
}

/* Counting also what is in use. */
static uint64_t most_evictable(const struct tfs_store *store, const struct tfs_pool *pool)
{
	uint64_t bytes = tfs_core_bytes(store->core, pool->space, false) +
			 (store->spill ? tfs_core_bytes(store->core, pool->space, true) : 0);

	return bytes ? bytes + pool->block_count * TENSORFS_ALIGNMENT : 0;
}

bool tfs_reclaim_could_free(struct tfs_demoter *demoter, bool may_overfill, uint64_t size)
{
	struct walk walk = walk_for(demoter, may_overfill, size);

	note_freed(&walk, tfs_slice_cache_evictable(demoter->store, demoter->pool->space, size));
	if (walk.lacking <= most_evictable(demoter->store, demoter->pool))
		walk_victims(&walk, count_victim);
	return !walk.lacking;
}

uint64_t tfs_reclaim_lacking(const struct tfs_demoter *demoter, uint64_t free_wanted)
{
	uint64_t coming = tfs_demoter_is_working(demoter) ? demoter->bytes : 0;

	return free_wanted - tfs_min(tfs_pool_free_size(demoter->pool) + coming, free_wanted);
}

bool tfs_reclaim(struct tfs_demoter *demoter, bool may_overfill, uint64_t free_wanted)
{
	while (tfs_reclaim_lacking(demoter, free_wanted) &&
	       tfs_slice_cache_evict(demoter->store, demoter->pool->space))
		continue;

	struct walk walk =
		walk_for(demoter, may_overfill, tfs_reclaim_lacking(demoter, free_wanted));

	walk_victims(&walk, evict_victim);
	return walk.lacking && walk.evictions == EVICTIONS_PER_TURN;
}

static bool is_spare_slice(const struct tfs_block *block)
{
	return block->is_cached && block->refs == 1 && block->idle_refs;
}

static bool find_victim(const struct walk *walk, struct tfs_block *block, struct tfs_victim *victim)
{
	return block->owner && tfs_victim_of(block->owner, victim) &&
	       (victim->worth != TFS_WORTH_KEPT || walk->demoter->store->spill);
}

/* Returns whether more is lacking after that extent. */
static bool count_extent(struct walk *walk, struct tfs_extent *extent)
{
	struct tfs_victim victim;

	if (extent->is_free || is_spare_slice(tfs_block_of(extent)))
		return note_freed(walk, extent->size);
	return !find_victim(walk, tfs_block_of(extent), &victim) || count_victim(walk, &victim);
}

/* Appends the blocks of the first stretch that could give all that `fresh` lacks, if any can. */
static void list_stretch(const struct walk *fresh, struct tfs_buf *blocks)
{
	const struct tfs_extents *extents = &fresh->demoter->pool->extents;
	struct walk walk = *fresh;

	for (struct tfs_extent *it = NULL; (it = tfs_extent_after(extents, it));) {
		struct tfs_block *block = it->is_free ? NULL : tfs_block_of(it);

		if (block && !tfs_block_is_movable(block)) {
			walk = *fresh;
			blocks->size = 0;
			continue;
		}

		uint64_t lacking = walk.lacking;
		bool lacks_more = count_extent(&walk, it);

		if (block && walk.lacking < lacking)
			tfs_buf_append(blocks, &block, sizeof(struct tfs_block *));
		if (!lacks_more)
			return;
	}
	blocks->size = 0;
}

/* Takes over a reference. Returns whether to go on. */
static bool evict_block(struct walk *walk, struct tfs_block *block)
{
	bool is_gone = block->refs == 1;
	struct tfs_victim victim;

	tfs_block_unref(block);
	if (is_gone)
		return true;
	if (!is_spare_slice(block))
		return !find_victim(walk, block, &victim) || evict_victim(walk, &victim);
	tfs_slice_cache_drop_block(walk->demoter->store, block);
	return ++walk->evictions < EVICTIONS_PER_TURN;
}

bool tfs_reclaim_stretch(struct tfs_demoter *demoter, bool may_overfill, uint64_t size)
{
	struct walk walk = walk_for(demoter, may_overfill, size);
	struct tfs_buf list = { 0 };
	bool goes_on = true;

	list_stretch(&walk, &list);

	struct tfs_block **blocks = (struct tfs_block **)list.data;
	size_t count = list.size / sizeof(struct tfs_block *);

	/* Dropping a value drops its slices too, which may be among them. */
	for (size_t i = 0; i < count; i++)
		tfs_block_ref(blocks[i]);
	for (size_t i = 0; i < count; i++) {
		if (goes_on)
			goes_on = evict_block(&walk, blocks[i]);
		else
			tfs_block_unref(blocks[i]);
	}
	tfs_buf_finish(&list);
	return walk.evictions;
}
