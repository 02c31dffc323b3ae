#include "fs/store/demotion.h"

#include "common/alloc.h"
#include "common/text.h"
#include "fs/store/fetch.h"
#include "fs/store/spill.h"

/* After the host's pool has refused a GPU's value. */
#define HOST_REST_MS 100

struct demotion {
	struct tfs_demoter *demoter;
	uint64_t id;
	struct tfs_block *from, *to;
};

static bool goes_to_disk(const struct tfs_demoter *demoter)
{
	return demoter->pool->space == TENSORFS_HOST;
}

/* A copy to the host has deadlines of its own. */
static bool is_stuck(const struct tfs_demoter *demoter)
{
	return demoter->count && goes_to_disk(demoter) &&
	       tfs_now_ms() > tfs_max(demoter->started_ms, demoter->store->spill->progress_ms) +
				      TFS_SPILL_PATIENCE_MS;
}

bool tfs_demoter_is_working(const struct tfs_demoter *demoter)
{
	return demoter->count && !is_stuck(demoter);
}

bool tfs_demoter_is_well(const struct tfs_demoter *demoter, struct tfs_why *why)
{
	const struct tfs_spill *spill = demoter->store->spill;

	if (tfs_now_ms() < demoter->resting_until_ms)
		tfs_why_set(why, "%s", demoter->failure.text);
	else if (is_stuck(demoter))
		tfs_why_set(why, "the disk of %s does not answer", spill->folder);
	else
		return spill || !goes_to_disk(demoter);
	return false;
}

uint64_t tfs_demoter_room(const struct tfs_demoter *demoter, struct tfs_why *why)
{
	const struct tfs_store *store = demoter->store;
	const struct tfs_spill *spill = store->spill;
	const struct tfs_pool *host = store->memory.pools[TENSORFS_HOST];

	if (!tfs_demoter_is_well(demoter, why))
		return 0;
	if (!goes_to_disk(demoter))
		return spill ? UINT64_MAX
			     : tfs_pool_free_size(host) +
				       tfs_core_bytes(store->core, TENSORFS_HOST, false);
	if (why)
		tfs_why_set(why, "%s of --spill-size %s is in use too",
			    tfs_size_text(spill->used).text,
			    tfs_size_text(spill->pool.capacity).text);

	uint64_t most = spill->pool.capacity + tfs_core_bytes(store->core, TFS_SPACE_DISK, false);

	return most - tfs_min(spill->used, most);
}

static void on_moved(void *context, int err, const char *why)
{
	struct demotion *demotion = context;
	struct tfs_demoter *demoter = demotion->demoter;
	struct tfs_store *store = demoter->store;

	if (err && goes_to_disk(demoter) && tfs_now_ms() >= demoter->resting_until_ms)
		tfs_event(store->events, "spill",
			  "%s; tensors stay in memory, and it is tried again later", why);
	if (err) {
		tfs_why_set(&demoter->failure, "%s", why);
		demoter->resting_until_ms =
			tfs_now_ms() +
			(goes_to_disk(demoter) ? TFS_SPILL_PATIENCE_MS : HOST_REST_MS);
	} else {
		tfs_core_add_placement(store->core, demotion->id, demotion->to, false);
	}
	demoter->count--;
	demoter->bytes -= demotion->from->extent.size;
	tfs_block_unref(demotion->from);
	tfs_block_unref(demotion->to);
	free(demotion);
	demoter->ended(demoter);
}

static void on_copied(struct tfs_core *core, struct tfs_fetch *fetch, int err, const char *why,
		      struct tfs_block *block, uint32_t transport)
{
	struct demotion *demotion = fetch->owner;

	demotion->to = block;
	on_moved(demotion, err, why);
}

static struct tfs_block *allocate_on_disk(struct tfs_store *store, uint64_t size, bool may_overfill)
{
	while (!tfs_spill_has_room(store->spill, size) &&
	       tfs_core_evict(store->core, TFS_SPACE_DISK))
		continue;
	return may_overfill || tfs_spill_has_room(store->spill, size)
		       ? tfs_spill_alloc(store->spill, size)
		       : NULL;
}

bool tfs_demote(struct tfs_demoter *demoter, const struct tfs_victim *victim, bool may_overfill)
{
	struct tfs_block *from = victim->block;
	struct tfs_block *to = goes_to_disk(demoter)
				       ? allocate_on_disk(demoter->store, from->size, may_overfill)
				       : NULL;

	if (!to && goes_to_disk(demoter))
		return false;

	struct demotion *demotion =
		tfs_memdup(&(struct demotion){ demoter, victim->id, tfs_block_ref(from), to },
			   sizeof(*demotion));

	if (!demoter->count++)
		demoter->started_ms = tfs_now_ms();
	demoter->bytes += from->extent.size;
	if (to)
		tfs_spill_write(to, from, victim->worth == TFS_WORTH_KEPT, on_moved, demotion);
	else
		tfs_fetch_start(&demoter->store->io, &(struct tfs_fetch){ .size = from->size,
									  .space = TENSORFS_HOST,
									  .local = from,
									  .done = on_copied,
									  .owner = demotion });
	return true;
}
