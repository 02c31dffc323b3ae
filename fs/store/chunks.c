#include "fs/store/chunks.h"

#include <errno.h>

#include "common/slab.h"
#include "gpu/copier.h"

/*
 * A value that others may want too is pulled in chunks, so that this node can pass on the first
 * while it receives the rest. Each level of such a tree lags by a chunk, and each chunk costs two
 * round trips.
 */
#define RELAY_CHUNKS 32
#define RELAY_CHUNK_MIN (4 * TFS_MIB)
#define GPU_RELAY_CHUNK_MIN (64 * TFS_MIB) /* their links move less in those round trips */
#define RELAY_DEPTH 2			   /* one moves while the next is being asked for */
#define STAGED_DEPTH 3			   /* and another is being copied */

struct chunk {
	struct tfs_chunks *all;
	uint64_t offset, size; /* its size is 0 while it is idle */
	struct tfs_reservation reservation;
	struct tfs_allocation allocation;
	struct tfs_block *from, *to; /* of the step under way; `from` is NULL for a pull */
	bool is_pulling, is_on_worker;
	struct tfs_pull pull;
	struct tfs_move move;
	struct tfs_job job;
	int job_err;
	char *job_why;
};

struct tfs_chunks {
	struct tfs_fetch_state *fetch;
	uint64_t peer, pull_id, pull_offset;
	uint32_t staging_space;	   /* 0 if the chunks go straight to the target */
	struct tfs_budget *budget; /* or NULL */
	uint64_t chunk_size, set_limit, started;
	uint64_t carried[TFS_VIAS];
	size_t count;
	struct chunk chunks[];
};

static void start_chunk(struct chunk *chunk);

uint64_t tfs_fetch_arrived(const struct tfs_fetch_state *fetch)
{
	const struct tfs_chunks *all = fetch->chunks;
	uint64_t size = all && !fetch->err ? all->started : 0;

	for (size_t i = 0; size && i < all->count; i++)
		if (all->chunks[i].size)
			size = tfs_min(size, all->chunks[i].offset);
	return size;
}

static void clear(struct chunk *chunk)
{
	tfs_allocation_cancel(&chunk->allocation);
	tfs_move_cancel(&chunk->move);
	tfs_block_unref(chunk->from);
	tfs_block_unref(chunk->to);
	chunk->from = chunk->to = NULL;
	chunk->size = 0;
	tfs_budget_release(&chunk->reservation);
}

/* Each chunk falls back to another transport on its own, so they need not have come one way. */
static void finish_if_idle(struct tfs_chunks *all)
{
	struct tfs_fetch_state *fetch = all->fetch;

	for (size_t i = 0; i < all->count; i++)
		if (all->chunks[i].size)
			return;
	fetch->transport = all->peer ? TENSORFS_VIA_INLINE : TENSORFS_VIA_COPY;
	for (uint32_t via = 0; via < TFS_VIAS; via++)
		if (all->carried[via] > all->carried[fetch->transport])
			fetch->transport = via;
	tfs_fetch_finish_soon(fetch);
}

/* A worker's copy is left to finish: it cannot be recalled, and it is brief. */
void tfs_fetch_stop(struct tfs_fetch_state *fetch, int err, const char *why)
{
	struct tfs_chunks *all = fetch->chunks;

	tfs_fetch_set_error(fetch, err, why);
	for (size_t i = 0; i < all->count; i++) {
		struct chunk *chunk = &all->chunks[i];

		if (chunk->is_pulling)
			tfs_exchange_cancel(&chunk->pull);
		else if (chunk->size && !chunk->is_on_worker)
			clear(chunk);
	}
	finish_if_idle(all);
}

static void on_arrived(struct chunk *chunk)
{
	struct tfs_fetch_state *fetch = chunk->all->fetch;
	struct tfs_block *sink = fetch->base.sink;

	if (!chunk->all->peer)
		fetch->store->exchange.received_bytes[TENSORFS_VIA_COPY] += chunk->size;
	clear(chunk);
	start_chunk(chunk);
	if (sink && sink != fetch->block)
		tfs_lender_of(sink)->ops->follow(tfs_external_of(sink), fetch->block,
						 tfs_fetch_arrived(fetch));
	finish_if_idle(chunk->all);
}

static void copy(struct chunk *chunk);

/* What has reached a staging block goes on from there to the target. */
static void end_step(struct chunk *chunk, int err, const char *why)
{
	struct tfs_fetch_state *fetch = chunk->all->fetch;

	if (err || fetch->err) {
		tfs_fetch_stop(fetch, err, why);
	} else if (tfs_block_whole(chunk->to) == fetch->block) {
		on_arrived(chunk);
	} else {
		tfs_block_unref(chunk->from);
		chunk->from = chunk->to;
		chunk->to = tfs_block_slice(fetch->block, chunk->offset, chunk->size);
		copy(chunk);
	}
}

static void on_pulled(struct tfs_pull *pull, int err, const char *why, enum tensorfs_transport via)
{
	struct chunk *chunk = tfs_container_of(pull, struct chunk, pull);

	chunk->is_pulling = false;
	chunk->all->carried[via] += err ? 0 : chunk->size;
	end_step(chunk, err, why);
}

static void pull(struct chunk *chunk)
{
	const struct tfs_chunks *all = chunk->all;

	chunk->is_pulling = true;
	chunk->pull = (struct tfs_pull){
		.peer = all->peer,
		.id = all->pull_id,
		.offset = all->pull_offset + chunk->offset,
		.block = chunk->to,
		.goes_alone = !all->set_limit && chunk->size < all->fetch->base.size,
		.set_limit = all->set_limit,
		.group = all->fetch->slice.lender + tfs_lender_id(chunk->to),
		.done = on_pulled,
	};
	tfs_exchange_pull(&all->fetch->store->exchange, &chunk->pull);
}

static void on_moved(struct tfs_move *move, int err, const char *why)
{
	end_step(tfs_container_of(move, struct chunk, move), err, why);
}

static int gather(const struct chunk *chunk, struct tfs_why *why)
{
	const struct tfs_fetch_state *fetch = chunk->all->fetch;
	struct tfs_copier copier = { chunk->to->pool->pinning, .is_background = true };
	int err = tfs_copier_copy_range(&copier, tfs_block_address(fetch->base.local),
					fetch->base.part, chunk->offset, chunk->size,
					tfs_block_address(chunk->to), true, why);

	return tfs_copier_finish(&copier, err, why);
}

static void run_copy(struct tfs_job *job)
{
	struct chunk *chunk = tfs_container_of(job, struct chunk, job);
	struct tfs_why why;

	chunk->job_err =
		chunk->from ? tfs_block_copy(chunk->to, chunk->from, &why) : gather(chunk, &why);
	chunk->job_why = chunk->job_err ? tfs_strdup(why.text) : NULL;
}

static void finish_copy(struct tfs_job *job)
{
	struct chunk *chunk = tfs_container_of(job, struct chunk, job);
	char *why = chunk->job_why;

	chunk->is_on_worker = false;
	end_step(chunk, chunk->job_err, why);
	free(why);
}

/* A client copies where either end is its memory. Without `from`, a worker gathers the part. */
static void copy(struct chunk *chunk)
{
	bool is_write = chunk->to->is_external;

	if (is_write || (chunk->from && chunk->from->is_external)) {
		chunk->move =
			(struct tfs_move){ is_write, on_moved, is_write ? chunk->to : chunk->from,
					   is_write ? chunk->from : chunk->to };
		tfs_move_start(&chunk->move);
		return;
	}
	chunk->is_on_worker = true;
	tfs_workers_submit(chunk->all->fetch->store->workers, &chunk->job, run_copy, finish_copy);
}

/* Takes over the reference to `to`. */
static void fill(struct chunk *chunk, struct tfs_block *to)
{
	const struct tfs_fetch *base = &chunk->all->fetch->base;

	chunk->to = to;
	if (chunk->all->peer) {
		pull(chunk);
		return;
	}
	if (base->local->is_external || !base->part)
		chunk->from = tfs_block_slice(base->local, chunk->offset, chunk->size);
	else if (to->is_external)
		chunk->from = tfs_block_slice(
			base->local, (uint64_t)base->part->offset + chunk->offset, chunk->size);
	copy(chunk);
}

static void on_allocated(struct tfs_allocation *allocation, struct tfs_block *block, int err,
			 const char *why)
{
	struct chunk *chunk = tfs_container_of(allocation, struct chunk, allocation);

	/* The pool has less room than the budget allows, so the fetch starts over with less. */
	if (err == -ENOSPC && chunk->all->fetch->block->is_external &&
	    tfs_budget_shrink(chunk->all->budget, chunk->size))
		err = -EAGAIN;
	if (err)
		end_step(chunk, err, why);
	else
		fill(chunk, block);
}

static void on_granted(struct tfs_reservation *reservation)
{
	struct chunk *chunk = tfs_container_of(reservation, struct chunk, reservation);
	struct tfs_fetch_state *fetch = chunk->all->fetch;
	uint32_t staging_space = chunk->all->staging_space;

	/* Another chunk of its own fetch has made way, because they are all being cancelled. */
	if (fetch->err)
		return;

	struct tfs_block *to = staging_space
				       ? tfs_allocate(&chunk->allocation, fetch->store,
						      staging_space, chunk->size, on_allocated)
				       : tfs_block_slice(fetch->block, chunk->offset, chunk->size);

	if (to)
		fill(chunk, to);
}

static void start_chunk(struct chunk *chunk)
{
	struct tfs_chunks *all = chunk->all;

	chunk->offset = all->started;
	chunk->size = tfs_min(all->chunk_size, all->fetch->base.size - all->started);
	all->started += chunk->size;
	if (chunk->size && all->budget)
		tfs_budget_reserve(&chunk->reservation, all->budget, 0,
				   tfs_round_up(chunk->size, TENSORFS_ALIGNMENT), on_granted);
	else if (chunk->size)
		on_granted(&chunk->reservation);
}

/* A client can reach the host's pool and that of its own GPU, but perhaps no other GPU's. */
static uint32_t choose_staging_space(const struct tfs_fetch_state *fetch)
{
	const struct tfs_block *local = fetch->base.local;
	uint32_t space = fetch->base.space;
	bool is_same = local && local->pool->space == space;

	if (!fetch->block->is_external)
		return local && local->is_external && !is_same && space != TENSORFS_HOST
			       ? local->pool->space
			       : 0;
	if (!local)
		return space == TENSORFS_HOST && tfs_exchange_streams(&fetch->store->exchange)
			       ? 0
			       : space;
	if (local->is_external)
		return is_same ? space : TENSORFS_HOST;
	return is_same && !(fetch->base.part && fetch->base.part->rank) ? 0 : space;
}

static uint64_t relay_chunk_size(const struct tfs_fetch_state *fetch)
{
	return tfs_round_up(fetch->base.size / RELAY_CHUNKS + 1, fetch->base.space == TENSORFS_HOST
									 ? RELAY_CHUNK_MIN
									 : GPU_RELAY_CHUNK_MIN);
}

/* Returns how many chunks may be under way. */
static size_t plan(struct tfs_chunks *all)
{
	const struct tfs_fetch_state *fetch = all->fetch;
	const struct tfs_fetch *base = &fetch->base;
	struct tfs_store *store = fetch->store;
	bool is_relayed = all->peer && base->may_be_relayed && !base->part;

	all->staging_space = choose_staging_space(fetch);
	all->chunk_size = is_relayed ? relay_chunk_size(fetch) : base->size;
	if (all->staging_space && fetch->block->is_external)
		all->budget = tfs_lender_of(fetch->block)->budget;
	else if (all->staging_space)
		all->budget = &store->staging[all->staging_space];
	if (all->budget || fetch->slice.lender) {
		uint64_t third = (all->budget ? all->budget->limit : TFS_BUDGET_MAX) / STAGED_DEPTH;

		all->set_limit = tfs_min(third - third % TENSORFS_ALIGNMENT, TFS_STAGED_SET_MAX);
		all->chunk_size = tfs_min(all->chunk_size, all->set_limit);
	} else if (base->local ? base->local->is_external || fetch->block->is_external
			       : base->sink && base->sink != fetch->block) {
		all->chunk_size = tfs_min(all->chunk_size, TFS_STAGED_SET_MAX);
	}
	return is_relayed && !all->set_limit ? RELAY_DEPTH : STAGED_DEPTH;
}

void tfs_fetch_move(struct tfs_fetch_state *fetch, uint64_t peer, uint64_t id, uint64_t offset)
{
	struct tfs_chunks planned = { fetch, peer, id, offset };
	size_t depth = plan(&planned);

	planned.count = tfs_min(depth, (fetch->base.size - 1) / planned.chunk_size + 1);
	fetch->chunks = tfs_slab_alloc(sizeof(planned) + planned.count * sizeof(struct chunk));
	*fetch->chunks = planned;
	for (size_t i = 0; i < planned.count; i++) {
		fetch->chunks->chunks[i].all = fetch->chunks;
		start_chunk(&fetch->chunks->chunks[i]);
	}
}
