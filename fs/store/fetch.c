#include "fs/store/fetch.h"

#include <errno.h>

#include "common/alloc.h"
#include "fs/store/allocation.h"
#include "fs/store/slice.h"
#include "gpu/copier.h"

/*
 * A value that others may want too is pulled in chunks, so that this node can pass on the first
 * while it receives the rest. Each level of such a tree lags by a chunk, and each chunk costs two
 * round trips.
 */
#define CHUNKS 32
#define CHUNK_MIN (4 * TFS_MIB)
#define GPU_CHUNK_MIN (64 * TFS_MIB) /* their links move less than this in those round trips */

struct chunk {
	struct tfs_pull pull; /* its block is NULL unless it is under way */
	struct fetch *fetch;
};

struct fetch {
	struct tfs_fetch base; /* with a `local`, `bytes` and `part` of its own */
	struct tfs_store *store;
	struct tfs_allocation allocation;
	struct tfs_block *block; /* once it is allocated */
	struct tfs_job job;
	struct tfs_task task;
	int err; /* the first */
	char *why;

	struct tfs_slice_request slice;
	uint64_t pull_id, pull_offset; /* what the peer calls these bytes, and where they start */
	uint64_t asked;		       /* bytes, from the block's start */
	struct chunk chunks[2];	       /* one moves while the other is being asked for */
	uint64_t carried[TFS_VIAS];
};

static void set_error(struct fetch *fetch, int err, const char *why)
{
	if (!err || fetch->err)
		return;
	fetch->err = err;
	fetch->why = tfs_strdup(why);
}

static void finish(struct fetch *fetch, enum tensorfs_transport via)
{
	if (fetch->err)
		tfs_block_unref(fetch->block);
	tfs_block_unref(fetch->base.local);
	tfs_slice_close(&fetch->slice);
	fetch->store->fetch_count--;
	fetch->base.done(fetch->store->core, &fetch->base, fetch->err, fetch->why,
			 fetch->err ? NULL : fetch->block, via);
	free((void *)fetch->base.part);
	free((void *)fetch->base.bytes.data);
	free(fetch->why);
	free(fetch);
}

static void fail(struct fetch *fetch, int err, const char *why)
{
	set_error(fetch, err, why);
	finish(fetch, TENSORFS_VIA_INLINE);
}

static void finish_deferred(struct tfs_task *task)
{
	finish(tfs_container_of(task, struct fetch, task), TENSORFS_VIA_INLINE);
}

static bool is_pulling(const struct fetch *fetch)
{
	return fetch->chunks[0].pull.block || fetch->chunks[1].pull.block;
}

static void cancel_pulls(struct fetch *fetch, int err, const char *why)
{
	if (fetch->err)
		return;
	set_error(fetch, err, why);
	for (size_t i = 0; i < TFS_COUNT(fetch->chunks); i++)
		if (fetch->chunks[i].pull.block)
			tfs_exchange_cancel(&fetch->chunks[i].pull);
}

/* Each chunk falls back to another transport on its own, so they need not have come one way. */
static enum tensorfs_transport main_transport(const struct fetch *fetch)
{
	enum tensorfs_transport most = TENSORFS_VIA_INLINE;

	for (enum tensorfs_transport via = most; via < TFS_VIAS; via++)
		if (fetch->carried[via] > fetch->carried[most])
			most = via;
	return most;
}

static tfs_pull_fn on_chunk;

static void pull_next(struct fetch *fetch, struct chunk *chunk)
{
	uint64_t whole = fetch->block->size;
	uint64_t unit = fetch->block->pool->gpu == TFS_HOST ? CHUNK_MIN : GPU_CHUNK_MIN;
	uint64_t most = fetch->base.may_be_relayed ? tfs_round_up(whole / CHUNKS + 1, unit) : whole;
	uint64_t size = tfs_min(most, whole - fetch->asked);

	if (!size || fetch->err)
		return;
	chunk->fetch = fetch;
	chunk->pull = (struct tfs_pull){
		.peer = fetch->base.node,
		.id = fetch->pull_id,
		.offset = fetch->pull_offset + fetch->asked,
		.block = tfs_block_slice(fetch->block, fetch->asked, size),
		.goes_alone = size < whole,
		.done = on_chunk,
	};
	fetch->asked += size;
	tfs_exchange_pull(&fetch->store->exchange, &chunk->pull);
}

static void on_chunk(struct tfs_pull *pull, int err, const char *why, enum tensorfs_transport via)
{
	struct chunk *chunk = tfs_container_of(pull, struct chunk, pull);
	struct fetch *fetch = chunk->fetch;

	fetch->carried[via] += err ? 0 : pull->block->size;
	tfs_block_unref(pull->block);
	pull->block = NULL;
	if (err)
		cancel_pulls(fetch, err, why);
	pull_next(fetch, chunk);
	if (!is_pulling(fetch))
		finish(fetch, main_transport(fetch));
}

static void pull(struct fetch *fetch, uint64_t id, uint64_t offset)
{
	fetch->pull_id = id;
	fetch->pull_offset = offset;
	for (size_t i = 0; i < TFS_COUNT(fetch->chunks); i++)
		pull_next(fetch, &fetch->chunks[i]);
}

static void on_slice(struct tfs_slice_request *request, int err, const char *why)
{
	struct fetch *fetch = tfs_container_of(request, struct fetch, slice);

	if (err)
		fail(fetch, err, why);
	else
		pull(fetch, request->id, 0);
}

/* A part that is one aligned run can be pulled from where it lies. */
static void fill_from_peer(struct fetch *fetch)
{
	const struct tfs_layout *part = fetch->base.part;

	if (part && (part->rank || part->offset % TENSORFS_ALIGNMENT))
		tfs_slice_request(&fetch->slice, fetch->store, &fetch->base, on_slice);
	else
		pull(fetch, fetch->base.id, part ? (uint64_t)part->offset : 0);
}

static int gather(const struct fetch *fetch, struct tfs_why *why)
{
	struct tfs_copier copier = { .deadline_ms =
					     tfs_now_ms() + fetch->store->exchange.stall_ms };
	int err = tfs_copier_gather(&copier, tfs_block_address(fetch->block),
				    tfs_block_address(fetch->base.local), fetch->base.part, why);
	int late = tfs_copier_finish(&copier, err ? NULL : why);

	return err ? err : late;
}

static void run_copy(struct tfs_job *job)
{
	struct fetch *fetch = tfs_container_of(job, struct fetch, job);
	struct tfs_why why;
	int err = fetch->base.part ? gather(fetch, &why)
				   : tfs_block_copy(fetch->block, fetch->base.local, &why);

	set_error(fetch, err, why.text);
}

static void finish_copy(struct tfs_job *job)
{
	struct fetch *fetch = tfs_container_of(job, struct fetch, job);

	if (!fetch->err)
		fetch->store->exchange.received_bytes[TENSORFS_VIA_COPY] += fetch->block->size;
	finish(fetch, TENSORFS_VIA_COPY);
}

static void fill(struct fetch *fetch, struct tfs_block *block, const void *bytes)
{
	struct tfs_store *store = fetch->store;

	fetch->block = block;
	if (fetch->base.local) {
		tfs_workers_submit(store->workers, &fetch->job, run_copy, finish_copy);
	} else if (fetch->base.node) {
		fill_from_peer(fetch);
	} else {
		if (block->size)
			memcpy(tfs_block_data(block), bytes, block->size);
		store->exchange.received_bytes[TENSORFS_VIA_INLINE] += block->size;
		tfs_loop_defer(store->loop, &fetch->task, finish_deferred);
	}
}

static void on_allocated(struct tfs_allocation *allocation, struct tfs_block *block, int err,
			 const char *why)
{
	struct fetch *fetch = tfs_container_of(allocation, struct fetch, allocation);

	if (err)
		fail(fetch, err, why);
	else
		fill(fetch, block, fetch->base.bytes.data);
}

struct tfs_fetch *tfs_fetch_start(struct tfs_core_io *io, const struct tfs_fetch *wanted)
{
	struct fetch *fetch = tfs_alloc(sizeof(*fetch));

	fetch->base = *wanted;
	fetch->base.bytes.data = NULL;
	if (wanted->local)
		tfs_block_ref(wanted->local);
	if (wanted->part)
		fetch->base.part = tfs_memdup(wanted->part, sizeof(*wanted->part));
	fetch->store = tfs_store_of(io);
	fetch->store->fetch_count++;

	struct tfs_block *block = tfs_allocate(&fetch->allocation, fetch->store, wanted->space,
					       wanted->size, on_allocated);

	if (block)
		fill(fetch, block, wanted->bytes.data);
	else
		fetch->base.bytes.data = tfs_memdup(wanted->bytes.data, wanted->bytes.size);
	return &fetch->base;
}

/* A copy within the node is left to finish: it cannot be recalled, and it is brief. */
void tfs_fetch_cancel(struct tfs_core_io *io, struct tfs_fetch *base)
{
	struct fetch *fetch = tfs_container_of(base, struct fetch, base);

	if (is_pulling(fetch)) {
		cancel_pulls(fetch, -ECANCELED, "nobody wants it any more");
	} else if (!fetch->block || fetch->slice.store) {
		tfs_slice_close(&fetch->slice);
		tfs_allocation_cancel(&fetch->allocation);
		set_error(fetch, -ECANCELED, "it was cancelled");
		tfs_loop_defer(fetch->store->loop, &fetch->task, finish_deferred);
	}
}

/* How many bytes from the block's start have arrived for good. */
static uint64_t arrived(const struct fetch *fetch)
{
	/* Before the first pull, `err` may be a worker's to write. */
	uint64_t size = fetch->asked && !fetch->err ? fetch->asked : 0;

	for (size_t i = 0; i < TFS_COUNT(fetch->chunks); i++)
		if (fetch->chunks[i].pull.block)
			size = tfs_min(size, fetch->chunks[i].pull.offset - fetch->pull_offset);
	return size;
}

struct tfs_found tfs_fetch_find(struct tfs_exchange *exchange, uint64_t id, uint32_t space)
{
	struct tfs_store *store = tfs_container_of(exchange, struct tfs_store, exchange);
	uint32_t transport;
	struct tfs_block *whole = tfs_core_find_copy(store->core, id, space, &transport);
	struct tfs_fetch *base = whole ? NULL : tfs_core_find_fetch(store->core, id);

	if (base) {
		const struct fetch *fetch = tfs_container_of(base, struct fetch, base);

		return (struct tfs_found){ fetch->block, arrived(fetch), true };
	}
	if (!whole)
		whole = tfs_slice_find(store, id);
	return (struct tfs_found){ whole, whole ? whole->size : 0, false };
}
