#include "fs/store/slice_cache.h"

#include "common/alloc.h"
#include "fs/store/fetch.h"
#include "fs/store/slice.h"

#define SLICES_PER_VALUE 64
#define READERS_FED 2
/* The job needs a GPU's memory, so a slice stays there only for the readers that ask together. */
#define GPU_LINGER_MS 1000

struct value {
	struct tfs_slot slot;
	uint64_t id;
	struct tfs_list slices;
};

/* On a reader, the slice itself. On the value's holder, only the list of its readers. */
struct tfs_cached_slice {
	struct tfs_list link;
	struct tfs_store *store;
	struct value *value; /* NULL once it has been dropped, while its fetch goes on */
	uint64_t holder;
	struct tfs_layout part;
	uint64_t base_id; /* if this is not that slice, but its difference from another value's */

	struct tfs_buf readers; /* of uint64_t, in the order in which they asked */

	uint32_t space, transport;
	struct tfs_fetch *fetch; /* until it has arrived */
	struct tfs_list waiters;
	struct tfs_block *block;
	struct tfs_list spare; /* in store->spare_slices */
	struct tfs_timer linger;
};

static bool are_equal(const struct tfs_layout *a, const struct tfs_layout *b)
{
	if (a->offset != b->offset || a->run != b->run || a->rank != b->rank)
		return false;
	for (size_t i = 0; i < a->rank; i++)
		if (a->axes[i].count != b->axes[i].count || a->axes[i].stride != b->axes[i].stride)
			return false;
	return true;
}

static uint64_t base_of(const struct tfs_fetch *wanted)
{
	return wanted->is_of_delta ? wanted->base_id : 0;
}

/* `space` is TENSORFS_AUTO for a slice in any, and TFS_SPACE_EXTERNAL for a list of readers. */
static struct tfs_cached_slice *find(struct tfs_store *store, const struct tfs_fetch *wanted,
				     uint32_t space)
{
	struct value *value = tfs_table_find_id(&store->sliced_values, wanted->id);

	if (!value)
		return NULL;
	tfs_list_for_each (slice, &value->slices, struct tfs_cached_slice, link)
		if ((space ? slice->space == space : slice->space != TFS_SPACE_EXTERNAL) &&
		    slice->base_id == base_of(wanted) && are_equal(&slice->part, wanted->part))
			return slice;
	return NULL;
}

static struct tfs_cached_slice *create(struct tfs_store *store, const struct tfs_fetch *wanted,
				       uint32_t space)
{
	struct value *value = tfs_table_find_id(&store->sliced_values, wanted->id);

	if (value && tfs_list_length(&value->slices) >= SLICES_PER_VALUE)
		return NULL;
	if (!value) {
		value = tfs_alloc(sizeof(*value));
		value->id = wanted->id;
		tfs_list_init(&value->slices);
		tfs_table_add_id(&store->sliced_values, &value->slot, &value->id);
	}

	struct tfs_cached_slice *slice = tfs_alloc(sizeof(*slice));

	slice->store = store;
	slice->value = value;
	slice->holder = wanted->node ? wanted->node : store->cluster->incarnation;
	slice->part = *wanted->part;
	slice->base_id = base_of(wanted);
	slice->space = space;
	tfs_list_init(&slice->waiters);
	tfs_list_append(&value->slices, &slice->link);
	return slice;
}

/* One that is still arriving lasts until it has, for those who wait for it. */
static void drop(struct tfs_cached_slice *slice)
{
	struct tfs_store *store = slice->store;

	tfs_list_remove(&slice->link);
	if (slice->value && tfs_list_is_empty(&slice->value->slices)) {
		tfs_table_remove(&store->sliced_values, &slice->value->slot);
		free(slice->value);
	}
	slice->value = NULL;
	if (slice->fetch)
		return;
	tfs_list_remove(&slice->spare);
	tfs_loop_stop_timer(store->loop, &slice->linger);
	if (slice->block) {
		slice->block->idle_refs = 0;
		store->slice_bytes[slice->space] -= slice->block->size;
	}
	tfs_block_unref(slice->block);
	tfs_buf_finish(&slice->readers);
	free(slice);
}

static void on_lingered(struct tfs_timer *timer)
{
	struct tfs_cached_slice *slice = tfs_container_of(timer, struct tfs_cached_slice, linger);

	if (slice->block->refs > 1)
		tfs_loop_after(slice->store->loop, timer, GPU_LINGER_MS, on_lingered);
	else
		drop(slice);
}

static void touch(struct tfs_cached_slice *slice)
{
	tfs_list_remove(&slice->spare);
	tfs_list_append(&slice->store->spare_slices, &slice->spare);
	if (slice->space != TENSORFS_HOST)
		tfs_loop_after(slice->store->loop, &slice->linger, GPU_LINGER_MS, on_lingered);
}

static void on_fetched(struct tfs_core *core, struct tfs_fetch *fetch, int err, const char *why,
		       struct tfs_block *block, uint32_t transport)
{
	struct tfs_cached_slice *slice = fetch->owner;
	struct tfs_slice_waiter *waiter;

	slice->block = block;
	if (block) {
		block->is_cached = true;
		block->idle_refs = 1;
		slice->store->slice_bytes[slice->space] += block->size;
	}
	slice->transport = transport;
	while ((waiter = tfs_list_pop(&slice->waiters, struct tfs_slice_waiter, link))) {
		waiter->slice = NULL;
		waiter->done(waiter, block, err, why, transport);
	}
	slice->fetch = NULL;
	if (err || !slice->value)
		drop(slice);
	else
		touch(slice);
}

static void await(struct tfs_cached_slice *slice, struct tfs_slice_waiter *waiter,
		  tfs_slice_waiter_fn *done)
{
	if (slice->block) {
		touch(slice);
		done(waiter, slice->block, 0, "", slice->transport);
		return;
	}
	*waiter = (struct tfs_slice_waiter){ .slice = slice, .done = done };
	tfs_list_append(&slice->waiters, &waiter->link);
}

bool tfs_slice_cache_get(struct tfs_store *store, const struct tfs_fetch *wanted,
			 struct tfs_slice_waiter *waiter, tfs_slice_waiter_fn *done)
{
	struct tfs_cached_slice *slice = find(store, wanted, wanted->space);
	struct tfs_fetch relayed = *wanted;

	/*
	 * The node that made the delta is the one that will say when the slice is of no more use.
	 */
	relayed.node = wanted->publisher ? wanted->publisher : wanted->node;
	if (!slice && (slice = create(store, &relayed, wanted->space))) {
		relayed.may_be_relayed = true;
		relayed.sink = NULL;
		relayed.done = on_fetched;
		relayed.owner = slice;
		slice->fetch = tfs_fetch_start(&store->io, &relayed);
	}
	if (slice)
		await(slice, waiter, done);
	return slice;
}

struct tfs_block *tfs_slice_cache_find(struct tfs_store *store, uint64_t id,
				       const struct tfs_layout *part)
{
	struct tfs_cached_slice *slice =
		find(store, &(struct tfs_fetch){ .id = id, .part = part }, TENSORFS_HOST);

	return slice && slice->block ? tfs_block_ref(slice->block) : NULL;
}

bool tfs_slice_cache_await(struct tfs_store *store, const struct tfs_fetch *wanted,
			   struct tfs_slice_waiter *waiter, tfs_slice_waiter_fn *done)
{
	struct tfs_cached_slice *slice = find(store, wanted, TENSORFS_AUTO);

	if (slice)
		await(slice, waiter, done);
	return slice;
}

bool tfs_slice_cache_cancel(struct tfs_slice_waiter *waiter)
{
	struct tfs_cached_slice *slice = waiter->slice;

	if (!slice)
		return false;
	waiter->slice = NULL;
	tfs_list_remove(&waiter->link);
	if (tfs_list_is_empty(&slice->waiters)) {
		struct tfs_core_io *io = &slice->store->io;
		struct tfs_fetch *fetch = slice->fetch;

		drop(slice);
		tfs_fetch_cancel(io, fetch);
	}
	return true;
}

/*
 * A reader that asks again has lost its slice, and is served here. Sent to a later reader that is
 * itself waiting for this one, it would close a circle.
 */
uint64_t tfs_slice_cache_route(struct tfs_store *store, const struct tfs_fetch *wanted,
			       uint64_t reader)
{
	struct tfs_cached_slice *slice = find(store, wanted, TFS_SPACE_EXTERNAL);

	if (!slice)
		slice = create(store, wanted, TFS_SPACE_EXTERNAL);
	if (!slice)
		return 0;

	size_t count = slice->readers.size / sizeof(reader);
	const uint64_t *readers = (const void *)slice->readers.data;
	uint64_t earlier = count ? readers[(count - 1) / READERS_FED] : 0;

	for (size_t i = 0; i < count; i++)
		if (readers[i] == reader)
			return 0;
	tfs_buf_append(&slice->readers, &reader, sizeof(reader));
	return tfs_links_reach(&store->cluster->links, earlier) ? earlier : 0;
}

static void drop_of_holder(struct value *value, uint64_t holder)
{
	struct tfs_list dropped;
	struct tfs_cached_slice *slice;

	/* The last one frees `value`, so they are first taken aside. */
	tfs_list_init(&dropped);
	tfs_list_for_each (it, &value->slices, struct tfs_cached_slice, link) {
		if (!holder || it->holder == holder) {
			tfs_list_remove(&it->spare);
			tfs_list_append(&dropped, &it->spare);
		}
	}
	while ((slice = tfs_list_pop(&dropped, struct tfs_cached_slice, spare))) {
		const uint64_t *readers = (const void *)slice->readers.data;

		for (size_t i = 0; holder && i < slice->readers.size / sizeof(*readers); i++)
			tfs_slices_tell_dropped(slice->store, readers[i], slice->value->id);
		drop(slice);
	}
}

void tfs_slice_cache_drop(struct tfs_store *store, uint64_t id, uint64_t holder)
{
	struct value *value = tfs_table_find_id(&store->sliced_values, id);

	if (value)
		drop_of_holder(value, holder);
}

void tfs_slice_cache_disconnect(struct tfs_store *store, uint64_t peer)
{
	tfs_table_for_each (value, &store->sliced_values, struct value)
		drop_of_holder(value, peer);
}

bool tfs_slice_cache_evict(struct tfs_store *store, uint32_t space)
{
	tfs_list_for_each (slice, &store->spare_slices, struct tfs_cached_slice, spare) {
		if (slice->space == space && slice->block->refs == 1) {
			drop(slice);
			return true;
		}
	}
	return false;
}

uint64_t tfs_slice_cache_evictable(struct tfs_store *store, uint32_t space, uint64_t enough)
{
	uint64_t bytes = 0;

	tfs_list_for_each (slice, &store->spare_slices, struct tfs_cached_slice, spare) {
		if (bytes >= enough || !store->slice_bytes[space])
			break;
		if (slice->space == space && slice->block->refs == 1)
			bytes += slice->block->extent.size;
	}
	return bytes;
}

void tfs_slice_cache_drop_block(struct tfs_store *store, const struct tfs_block *block)
{
	tfs_list_for_each (slice, &store->spare_slices, struct tfs_cached_slice, spare)
		if (slice->block == block)
			drop(slice);
}
