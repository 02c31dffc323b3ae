/*
 * The two fetches of a value that names a base. On its publisher, one makes the delta of the value,
 * or of a slice of it. On a node that has that much of the base, one rebuilds the value from it. In
 * between, a delta is a cached slice like any other, so it is made once, and fans out.
 */
#include <errno.h>

#include "common/alloc.h"
#include "fs/store/chunks.h"
#include "fs/store/delta.h"
#include "fs/store/fetch.h"

struct tfs_delta_work {
	struct tfs_fetch_state *fetch;
	struct tfs_block *old, *new, *encoded; /* all in the host's pool */
	struct tfs_delta *delta;
	struct tfs_job job;
	bool is_rebuilt;
};

static struct tfs_delta_work *work_of(struct tfs_job *job)
{
	return tfs_container_of(job, struct tfs_delta_work, job);
}

static struct tfs_delta_ends ends_of(const struct tfs_delta_work *work)
{
	return (struct tfs_delta_ends){ (uint8_t *)tfs_block_data(work->old),
					(uint8_t *)tfs_block_data(work->new), work->new->size,
					tfs_delta_width(work->fetch->base.dtype) };
}

static struct tfs_delta_work *work_create(struct tfs_fetch_state *fetch)
{
	fetch->delta = tfs_alloc(sizeof(*fetch->delta));
	fetch->delta->fetch = fetch;
	return fetch->delta;
}

void tfs_delta_work_destroy(struct tfs_fetch_state *fetch)
{
	struct tfs_delta_work *work = fetch->delta;

	if (!work)
		return;
	tfs_block_unref(work->old);
	tfs_block_unref(work->new);
	tfs_block_unref(work->encoded);
	tfs_delta_destroy(work->delta);
	free(work);
	fetch->delta = NULL;
}

static void submit(struct tfs_delta_work *work, tfs_job_fn *run, tfs_job_fn *done)
{
	work->fetch->is_busy = true;
	tfs_workers_submit(work->fetch->store->workers, &work->job, run, done);
}

/* Returns false if the fetch has failed, or was cancelled meanwhile. It then ends. */
static bool resume(struct tfs_fetch_state *fetch, int err, const char *why)
{
	fetch->is_busy = false;
	tfs_fetch_set_error(fetch, err, why);
	if (fetch->err)
		tfs_fetch_finish_soon(fetch);
	return !fetch->err;
}

/* A reference to that part of a whole value, if it lies in the host's pool as it is. */
static struct tfs_block *part_in_place(struct tfs_block *whole, const struct tfs_layout *part)
{
	if (!whole || !tfs_block_is_addressable(whole) || part->rank ||
	    (uint64_t)part->offset + part->run > whole->size)
		return NULL;
	return tfs_block_slice(whole, (uint64_t)part->offset, part->run);
}

static struct tfs_block *find_whole(struct tfs_store *store, uint64_t id)
{
	return tfs_core_find_copy(store->core, id, TENSORFS_HOST, &(uint32_t){ 0 });
}

static void run_write(struct tfs_job *job)
{
	const struct tfs_delta_ends ends = ends_of(work_of(job));

	tfs_delta_write(work_of(job)->delta, &ends, tfs_block_data(work_of(job)->fetch->block));
}

static void on_written(struct tfs_job *job)
{
	if (resume(work_of(job)->fetch, 0, ""))
		tfs_fetch_finish_soon(work_of(job)->fetch);
}

void tfs_delta_fill(struct tfs_fetch_state *fetch)
{
	submit(fetch->delta, run_write, on_written);
}

static void run_encode(struct tfs_job *job)
{
	const struct tfs_delta_ends ends = ends_of(work_of(job));

	work_of(job)->delta = tfs_delta_create(&ends);
}

static void on_encoded(struct tfs_job *job)
{
	struct tfs_delta_work *work = work_of(job);

	if (!work->delta)
		resume(work->fetch, -EFBIG, "too much of it has changed");
	else if (resume(work->fetch, 0, ""))
		tfs_fetch_allocate(work->fetch, work->delta->size);
}

static void collect_ends(struct tfs_delta_work *work);

static void on_gathered(struct tfs_core *core, struct tfs_fetch *gather, int err, const char *why,
			struct tfs_block *block, uint32_t transport)
{
	struct tfs_delta_work *work = gather->owner;

	*(work->old ? &work->new : &work->old) = block;
	if (resume(work->fetch, err, why))
		collect_ends(work);
}

/* First the old bytes and then the new, each as they lie, or else gathered into the host's pool. */
static void collect_ends(struct tfs_delta_work *work)
{
	struct tfs_fetch_state *fetch = work->fetch;
	const struct tfs_fetch *base = &fetch->base;

	while (!work->new) {
		struct tfs_block *whole =
			work->old ? base->local : find_whole(fetch->store, base->base_id);
		struct tfs_block **end = work->old ? &work->new : &work->old;
		const struct tfs_fetch gather = { .id = work->old ? base->id : base->base_id,
						  .size = base->size,
						  .space = TENSORFS_HOST,
						  .local = whole,
						  .part = base->part,
						  .done = on_gathered,
						  .owner = work };

		if (!whole || whole->size != base->local->size) {
			resume(fetch, -ENOENT, "it no longer has the base");
			return;
		}
		if (!(*end = part_in_place(whole, base->part))) {
			fetch->is_busy = true;
			tfs_fetch_start(&fetch->store->io, &gather);
			return;
		}
	}
	submit(work, run_encode, on_encoded);
}

void tfs_delta_make(struct tfs_fetch_state *fetch)
{
	collect_ends(work_create(fetch));
}

static void fetch_whole(struct tfs_fetch_state *fetch)
{
	tfs_delta_work_destroy(fetch);
	tfs_fetch_from_peer(fetch);
}

static void run_apply(struct tfs_job *job)
{
	struct tfs_delta_work *work = work_of(job);
	const struct tfs_delta_ends ends = ends_of(work);

	work->is_rebuilt = tfs_delta_apply(
		(struct tfs_bytes){ tfs_block_data(work->encoded), work->encoded->size }, &ends);
}

static void on_applied(struct tfs_job *job)
{
	struct tfs_fetch_state *fetch = work_of(job)->fetch;

	if (!resume(fetch, 0, ""))
		return;
	if (work_of(job)->is_rebuilt) {
		fetch->store->rebuilt_bytes += fetch->block->size;
		tfs_fetch_finish_soon(fetch);
		return;
	}
	tfs_event(
		fetch->store->events, "error",
		"a tensor that was rebuilt from a delta of node %s has the wrong hash, and is fetched whole",
		tfs_cluster_name_of(fetch->store->cluster, fetch->base.publisher));
	fetch_whole(fetch);
}

static void on_delta(struct tfs_slice_waiter *waiter, struct tfs_block *block, int err,
		     const char *why, uint32_t transport)
{
	struct tfs_fetch_state *fetch = tfs_container_of(waiter, struct tfs_fetch_state, waiter);

	if (err) {
		fetch_whole(fetch);
		return;
	}
	fetch->transport = transport;
	fetch->delta->encoded = tfs_block_ref(block);
	submit(fetch->delta, run_apply, on_applied);
}

void tfs_delta_rebuild(struct tfs_fetch_state *fetch)
{
	const struct tfs_fetch *base = &fetch->base;
	const struct tfs_layout *part =
		base->part ? base->part : &(struct tfs_layout){ .run = base->size };
	const struct tfs_fetch wanted = { .id = base->id,
					  .size = base->size,
					  .space = TENSORFS_HOST,
					  .node = base->publisher,
					  .part = part,
					  .base_id = base->base_id,
					  .dtype = base->dtype,
					  .is_of_delta = true };
	struct tfs_delta_work *work = work_create(fetch);

	work->new = tfs_block_ref(fetch->block);
	work->old = part_in_place(find_whole(fetch->store, base->base_id), part);
	if (!work->old)
		work->old = tfs_slice_cache_find(fetch->store, base->base_id, part);
	if (!work->old || !tfs_slice_cache_get(fetch->store, &wanted, &fetch->waiter, on_delta))
		fetch_whole(fetch);
}
