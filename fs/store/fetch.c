#include "fs/store/fetch.h"

#include <errno.h>

#include "common/slab.h"
#include "fs/store/chunks.h"

static struct tfs_fetch_state *state_of(struct tfs_fetch *base)
{
	return tfs_container_of(base, struct tfs_fetch_state, base);
}

void tfs_fetch_set_error(struct tfs_fetch_state *fetch, int err, const char *why)
{
	if (!err || fetch->err)
		return;
	fetch->err = err;
	fetch->why = tfs_strdup(why);
}

static void finish(struct tfs_task *task)
{
	struct tfs_fetch_state *fetch = tfs_container_of(task, struct tfs_fetch_state, task);
	struct tfs_fetch *base = &fetch->base;
	bool is_restored = base->local && tfs_block_is_on_disk(base->local);

	if (fetch->err)
		tfs_block_unref(fetch->block);
	tfs_slice_close(&fetch->slice);
	tfs_delta_work_destroy(fetch);
	fetch->store->fetch_count--;
	tfs_block_set_busy(&fetch->busy_in, NULL);
	/* `done` may evict the source, which it cannot while this fetch refers to it. */
	if (base->local && !base->local->is_external) {
		tfs_block_unref(base->local);
		base->local = NULL;
	}
	base->done(fetch->store->core, base, fetch->err, fetch->why,
		   fetch->err ? NULL : fetch->block, fetch->transport);
	if (is_restored)
		tfs_restore_relieve_disk(fetch->store, base->id, base->size);
	if (base->local)
		tfs_external_close(base->local);
	tfs_block_unref(base->sink);
	free((void *)base->part);
	free((void *)base->bytes.data);
	tfs_slab_free(fetch->chunks);
	free(fetch->why);
	tfs_slab_free(fetch);
}

void tfs_fetch_finish_soon(struct tfs_fetch_state *fetch)
{
	tfs_loop_defer(fetch->store->loop, &fetch->task, finish);
}

static void fail(struct tfs_fetch_state *fetch, int err, const char *why)
{
	tfs_fetch_set_error(fetch, err, why);
	tfs_fetch_finish_soon(fetch);
}

static tfs_slice_fn on_opened;

static void open_slice(struct tfs_fetch_state *fetch, uint64_t peer, enum tfs_slice_mode mode)
{
	tfs_slice_close(&fetch->slice);
	tfs_slice_open(&fetch->slice, fetch->store, &fetch->base, peer, mode, on_opened);
}

static void on_opened(struct tfs_slice_request *request, int err, const char *why)
{
	struct tfs_fetch_state *fetch = tfs_container_of(request, struct tfs_fetch_state, slice);

	if (!err && fetch->base.is_of_delta && (!request->size || request->size > fetch->base.size))
		fail(fetch, -EPROTO, "its delta has an impossible size");
	else if (!err && fetch->base.is_of_delta)
		tfs_fetch_allocate(fetch, request->size);
	else if (!err)
		tfs_fetch_move(fetch, request->peer, request->id, 0);
	else if (err == -EREMOTE && request->mode == TFS_SLICE_FROM_ANY)
		open_slice(fetch, request->redirect, TFS_SLICE_FROM_CACHE);
	else if (request->mode == TFS_SLICE_FROM_CACHE)
		open_slice(fetch, fetch->base.node, TFS_SLICE_FROM_WHOLE);
	else /* A share that has gone before the first byte was not withdrawn under this reader. */
		fail(fetch, err == -ENOENT && fetch->base.is_shared ? -EAGAIN : err, why);
}

void tfs_fetch_from_peer(struct tfs_fetch_state *fetch)
{
	const struct tfs_fetch *base = &fetch->base;

	if (base->part && base->may_be_relayed)
		open_slice(fetch, base->node, TFS_SLICE_FROM_ANY);
	else if (base->is_shared || (base->part && !tfs_slice_can_be_pulled_in_place(base->part)))
		open_slice(fetch, base->node, TFS_SLICE_FROM_WHOLE);
	else
		tfs_fetch_move(fetch, base->node, base->id,
			       base->part ? (uint64_t)base->part->offset : 0);
}

static void fill(struct tfs_fetch_state *fetch, struct tfs_block *block, const void *bytes)
{
	fetch->block = block;
	tfs_block_set_busy(&fetch->busy_in, block);
	if (fetch->base.is_of_delta && fetch->base.local) {
		tfs_delta_fill(fetch);
	} else if (fetch->base.is_of_delta) {
		tfs_fetch_move(fetch, fetch->slice.peer, fetch->slice.id, 0);
	} else if (fetch->base.base_id && tfs_block_is_addressable(block) &&
		   block->size >= TFS_SLICE_CACHED_MIN) {
		tfs_delta_rebuild(fetch);
	} else if (block->size && fetch->base.local) {
		tfs_fetch_move(fetch, 0, 0, 0);
	} else if (block->size && fetch->base.node) {
		tfs_fetch_from_peer(fetch);
	} else {
		if (block->size && bytes)
			memcpy(tfs_block_data(block), bytes, block->size);
		fetch->store->exchange.received_bytes[TENSORFS_VIA_INLINE] += block->size;
		fetch->transport = fetch->base.local ? TENSORFS_VIA_COPY : TENSORFS_VIA_INLINE;
		tfs_fetch_finish_soon(fetch);
	}
}

static void on_allocated(struct tfs_allocation *allocation, struct tfs_block *block, int err,
			 const char *why)
{
	struct tfs_fetch_state *fetch =
		tfs_container_of(allocation, struct tfs_fetch_state, allocation);

	if (err)
		fail(fetch, err, why);
	else
		fill(fetch, block, fetch->base.bytes.data);
}

void tfs_fetch_allocate(struct tfs_fetch_state *fetch, uint64_t size)
{
	struct tfs_block *block = tfs_allocate(&fetch->allocation, fetch->store, fetch->base.space,
					       fetch->base.size = size, on_allocated);

	if (block)
		fill(fetch, block, NULL);
}

static void on_cached(struct tfs_slice_waiter *waiter, struct tfs_block *block, int err,
		      const char *why, uint32_t transport)
{
	struct tfs_fetch_state *fetch = tfs_container_of(waiter, struct tfs_fetch_state, waiter);

	fetch->block = err ? NULL : tfs_block_ref(block);
	fetch->transport = transport;
	fail(fetch, err, why);
}

static bool goes_through_cache(const struct tfs_fetch *wanted)
{
	return wanted->node && wanted->part && !wanted->may_be_relayed &&
	       wanted->size >= TFS_SLICE_CACHED_MIN;
}

static void find_target(struct tfs_fetch_state *fetch, const struct tfs_fetch *wanted)
{
	if (wanted->sink && tfs_lender_of(wanted->sink)->budget) {
		fill(fetch, tfs_block_ref(wanted->sink), NULL);
		return;
	}
	if (goes_through_cache(wanted) &&
	    tfs_slice_cache_get(fetch->store, wanted, &fetch->waiter, on_cached))
		return;

	struct tfs_block *block = tfs_allocate(&fetch->allocation, fetch->store, wanted->space,
					       wanted->size, on_allocated);

	if (block)
		fill(fetch, block, wanted->bytes.data);
	else if (wanted->bytes.size)
		fetch->base.bytes.data = tfs_memdup(wanted->bytes.data, wanted->bytes.size);
}

/* The fetch goes on as a copy from there, or without it if the host has no room. */
static void on_host_copy(struct tfs_slice_waiter *waiter, struct tfs_block *block, int err,
			 const char *why, uint32_t transport)
{
	struct tfs_fetch_state *fetch = tfs_container_of(waiter, struct tfs_fetch_state, waiter);
	struct tfs_fetch *base = &fetch->base;

	if (err && err != -ENOSPC) {
		fail(fetch, err, why);
		return;
	}
	if (!err) {
		free((void *)base->part);
		base->part =
			tfs_memdup(&(struct tfs_layout){ .run = base->size }, sizeof(*base->part));
		base->local = tfs_block_ref(block);
		base->node = 0;
	}
	base->base_id = 0;
	find_target(fetch, base);
}

/* A GPU does not keep what it has read, so the host does, as the next value's base. */
static bool go_through_host(struct tfs_fetch_state *fetch)
{
	struct tfs_fetch on_host = fetch->base;

	on_host.space = TENSORFS_HOST;
	on_host.part = on_host.part ? on_host.part : &(struct tfs_layout){ .run = on_host.size };
	return tfs_slice_cache_get(fetch->store, &on_host, &fetch->waiter, on_host_copy);
}

static void start(struct tfs_fetch_state *fetch, const struct tfs_fetch *wanted)
{
	if (wanted->is_of_delta && wanted->local)
		tfs_delta_make(fetch);
	else if (wanted->is_of_delta)
		tfs_fetch_from_peer(fetch);
	else if (!wanted->publisher || wanted->space == TENSORFS_HOST ||
		 wanted->size < TFS_SLICE_CACHED_MIN || !go_through_host(fetch))
		find_target(fetch, wanted);
}

/* The fetch goes on from the host's pool, unless that is where it was to end. */
static void on_restored(struct tfs_restore_waiter *waiter, struct tfs_block *block, int err,
			const char *why)
{
	struct tfs_fetch_state *fetch = tfs_container_of(waiter, struct tfs_fetch_state, restore);
	struct tfs_fetch *base = &fetch->base;

	if (err) {
		fail(fetch, err, why);
	} else if (base->part || base->space != TENSORFS_HOST) {
		tfs_block_unref(base->local);
		base->local = tfs_block_ref(block);
		start(fetch, base);
	} else {
		fetch->block = tfs_block_ref(block);
		fetch->transport = TENSORFS_VIA_COPY;
		tfs_fetch_finish_soon(fetch);
	}
}

static void restore(struct tfs_fetch_state *fetch)
{
	struct tfs_why why;

	fetch->restore.done = on_restored;

	int err = tfs_restore_await(fetch->store, fetch->base.id, fetch->base.local,
				    &fetch->restore, &why);

	if (err)
		fail(fetch, err, why.text);
}

struct tfs_fetch *tfs_fetch_start(struct tfs_core_io *io, const struct tfs_fetch *wanted)
{
	struct tfs_fetch_state *fetch = tfs_slab_alloc(sizeof(*fetch));
	struct tfs_block *local = wanted->local;

	fetch->base = *wanted;
	fetch->base.bytes.data = NULL;
	if (local)
		fetch->base.local = local->is_external ? tfs_external_open(local, wanted->part)
						       : tfs_block_ref(local);
	if (wanted->sink)
		tfs_block_ref(wanted->sink);
	if (wanted->part)
		fetch->base.part = tfs_memdup(wanted->part, sizeof(*wanted->part));
	fetch->store = tfs_store_of(io);
	fetch->store->fetch_count++;
	if (local && !fetch->base.local)
		fail(fetch, -EAGAIN, "it is being withdrawn, or is still being put");
	else if (local && local->is_moving)
		fail(fetch, -EAGAIN, "it is being moved");
	else if (local && tfs_block_is_on_disk(local))
		restore(fetch);
	else
		start(fetch, wanted);
	return &fetch->base;
}

void tfs_fetch_cancel(struct tfs_core_io *io, struct tfs_fetch *base)
{
	struct tfs_fetch_state *fetch = state_of(base);

	if (fetch->task.run)
		return;
	if (fetch->is_busy) {
		tfs_fetch_set_error(fetch, -ECANCELED, "it was cancelled");
		return;
	}
	if (fetch->chunks) {
		tfs_fetch_stop(fetch, -ECANCELED, "nobody wants it any more");
		return;
	}
	tfs_list_remove(&fetch->restore.link);
	tfs_slice_cache_cancel(&fetch->waiter);
	tfs_slice_close(&fetch->slice);
	tfs_allocation_cancel(&fetch->allocation);
	fail(fetch, -ECANCELED, "it was cancelled");
}

bool tfs_fetch_has_room(struct tfs_fetch *base)
{
	return state_of(base)->block || state_of(base)->allocation.block;
}

static struct tfs_found found_in(struct tfs_fetch *base)
{
	return (struct tfs_found){ state_of(base)->block, tfs_fetch_arrived(state_of(base)), true };
}

static struct tfs_found found_out_of_reach(struct tfs_store *store, uint64_t id,
					   struct tfs_block *block, struct tfs_why *why)
{
	int err = block->is_moving ? 0 : tfs_restore_for_peer(store, id, block, why);

	return (struct tfs_found){ .is_arriving = !err, .err = err == -ENOENT ? 0 : err };
}

struct tfs_found tfs_fetch_find(struct tfs_exchange *exchange, uint64_t id, uint32_t space,
				struct tfs_why *why)
{
	struct tfs_store *store = tfs_container_of(exchange, struct tfs_store, exchange);
	uint32_t transport;
	struct tfs_block *whole = tfs_core_find_copy(store->core, id, space, &transport);
	struct tfs_fetch *fetch = whole ? NULL : tfs_core_find_fetch(store->core, id);

	/* A share can be pulled only through a slice. A put serves what it has copied in so far. */
	if (whole && whole->is_external)
		return (fetch = tfs_external_of(whole)->fill) ? found_in(fetch)
							      : (struct tfs_found){ 0 };
	if (fetch)
		return found_in(fetch);
	if (whole && (whole->is_moving || tfs_block_is_on_disk(whole)))
		return found_out_of_reach(store, id, whole, why);
	if (!whole)
		whole = tfs_slice_find(store, id);
	if (whole && whole->is_external && !tfs_external_is_valid(whole))
		whole = NULL;
	return (struct tfs_found){ whole, whole ? whole->size : 0, false };
}
