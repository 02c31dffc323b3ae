/* Maps segments under the blocks that need memory, and gives them back when they are empty. */
#include "gpu/segments.h"

#include <errno.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/descriptors.h"
#include "gpu/staging.h"

/* Each segment costs a descriptor here and two mappings in every client, so they are few. */
#define SLOT_SIZE_MIN (32 * TFS_MIB)
#define SLOTS_MAX 4096

/*
 * A GPU's driver takes about as long over a large segment as over a small one. But a segment goes
 * back only whole, so this is also the most that one small tensor can keep from the job.
 */
#define GPU_SEGMENT_MAX (512 * TFS_MIB)

/* Time for an allocation that failed to try again in the segments that are there. */
#define GRACE_MS 10

/* A context takes a good part of a second to make, so it outlasts a brief pause. */
#define CLOSE_AFTER_MS 1000

struct segment_job {
	struct tfs_job job;
	struct tfs_segment *segment;
	int err;
	struct tfs_why why;
};

static void review_backings(struct tfs_pool *pool, const struct segment_job *failed);
static void review_idleness(struct tfs_segment *segment);

static void relieve(struct tfs_pressure *pressure, uint64_t shortfall)
{
	tfs_pool_trim(tfs_container_of(pressure, struct tfs_pool, pressure), shortfall);
}

/* Makes a segment of that many slots, or else gives each slot back to itself. */
static void set_length(struct tfs_segment *segment, size_t length)
{
	for (size_t i = 0; i < tfs_max(segment->length, length); i++)
		segment[i].head = i < length ? segment : &segment[i];
	segment->length = length;
}

void tfs_segments_init(struct tfs_pool *pool, uint64_t capacity)
{
	uint64_t slot_size = SLOT_SIZE_MIN;

	while (capacity / slot_size >= SLOTS_MAX)
		slot_size *= 2;
	pool->slot_size = tfs_min(slot_size, tfs_round_up(capacity, TFS_SEGMENT_UNIT));
	pool->pressure =
		(struct tfs_pressure){ pool->loop, pool->worker, pool->gpu, .relieve = relieve };

	/* Clients of release 0.1.0 divide the window by the size of the first segment they get. */
	pool->window_size = tfs_round_up(capacity, pool->gpu != TFS_HOST && capacity > slot_size
							   ? tfs_max(GPU_SEGMENT_MAX, slot_size)
							   : pool->slot_size);
	pool->slot_count = pool->window_size / pool->slot_size;
	pool->segments = tfs_alloc(pool->slot_count * sizeof(*pool->segments));
	for (size_t i = 0; i < pool->slot_count; i++) {
		pool->segments[i].pool = pool;
		set_length(&pool->segments[i], 1);
	}
}

static void submit(struct tfs_segment *segment, tfs_job_fn *run, tfs_job_fn *done)
{
	struct segment_job *work = tfs_alloc(sizeof(*work));

	work->segment = segment;
	tfs_workers_submit(segment->pool->worker, &work->job, run, done);
}

static struct segment_job *work_of(struct tfs_job *job)
{
	return tfs_container_of(job, struct segment_job, job);
}

/* On the worker. A GPU's pool holds the context for as long as it has a window. */
static int open_window(struct tfs_pool *pool, struct tfs_why *why)
{
	bool is_host = pool->gpu == TFS_HOST;
	int err = is_host ? 0 : tfs_gpu_hold(pool->gpu, why);

	if (err)
		return err;
	err = tfs_mapping_of(pool->gpu)->reserve(pool->gpu, pool->window_size, (void **)&pool->base,
						 why);
	if (err && !is_host)
		tfs_gpu_unhold(pool->gpu);
	if (!err && is_host && pool->pinning)
		tfs_pinning_init(pool->pinning, pool->base, pool->base, pool->window_size,
				 pool->slot_size);
	return err;
}

static void close_window(struct tfs_pool *pool)
{
	if (pool->base)
		tfs_mapping_of(pool->gpu)->unreserve((struct tfs_address){ pool->base, pool->gpu },
						     pool->window_size);
	if (pool->gpu == TFS_HOST)
		return;
	if (pool->pinning)
		tfs_pinning_drop_gpu(pool->pinning, pool->gpu);
	tfs_staging_trim(pool->gpu);
	if (pool->base)
		tfs_gpu_unhold(pool->gpu);
	tfs_gpu_give_back(pool->gpu);
	pool->base = NULL;
}

static void run_close(struct tfs_job *job)
{
	close_window(work_of(job)->segment->pool);
}

static void free_job(struct tfs_job *job)
{
	free(work_of(job));
}

static void close_idle_gpu(struct tfs_timer *timer)
{
	struct tfs_pool *pool = tfs_container_of(timer, struct tfs_pool, closing);

	tfs_list_for_each (hook, &pool->hooks, struct tfs_pool_hook, link)
		if (hook->closing)
			hook->closing(hook);
	submit(pool->segments, run_close, free_job);
}

static void count_present(struct tfs_pool *pool, int change)
{
	pool->present_count += (size_t)change;
	if (pool->present_count || pool->gpu == TFS_HOST)
		tfs_loop_stop_timer(pool->loop, &pool->closing);
	else
		tfs_loop_after(pool->loop, &pool->closing, CLOSE_AFTER_MS, close_idle_gpu);
}

static void make_absent(struct tfs_segment *segment)
{
	segment->state = TFS_ABSENT;
	set_length(segment, 1);
	count_present(segment->pool, -1);
}

static void unmap_segment(struct tfs_segment *segment, bool discards)
{
	struct tfs_pool *pool = segment->pool;

	if (pool->gpu == TFS_HOST && pool->pinning)
		tfs_pinning_drop_segment(pool->pinning, tfs_segment_offset(segment));
	if (discards)
		tfs_host_discard(segment->export.fd, tfs_segment_size(segment));
	tfs_list_for_each (hook, &pool->hooks, struct tfs_pool_hook, link)
		if (hook->unmapping)
			hook->unmapping(hook, segment);
	tfs_mapping_of(pool->gpu)->unmap(tfs_segment_address(segment), tfs_segment_size(segment));
	close(segment->export.fd);
}

static void run_unmap(struct tfs_job *job)
{
	unmap_segment(work_of(job)->segment, false);
}

static void run_discard(struct tfs_job *job)
{
	unmap_segment(work_of(job)->segment, true);
}

static void finish_unmap(struct tfs_job *job)
{
	struct tfs_segment *segment = work_of(job)->segment;

	segment->pool->mapped_size -= tfs_segment_size(segment);
	segment->pool->unmapped_count++;
	make_absent(segment);
	review_backings(segment->pool, NULL);
	free_job(job);
}

static void retire(struct tfs_timer *timer)
{
	struct tfs_segment *segment = tfs_container_of(timer, struct tfs_segment, idle);
	bool discards = segment->pool->gpu == TFS_HOST && !segment->pool->has_lost_clients;

	segment->state = TFS_UNMAPPING;
	segment->pool->retired_count++;
	review_idleness(segment);
	tfs_list_for_each (hook, &segment->pool->hooks, struct tfs_pool_hook, link)
		if (hook->retiring)
			hook->retiring(hook, segment);
	submit(segment, discards ? run_discard : run_unmap, finish_unmap);
}

static void review_idleness(struct tfs_segment *segment)
{
	struct tfs_pool *pool = segment->pool;
	bool is_empty = segment->state == TFS_MAPPED && !segment->holds;

	for (size_t i = 0; i < segment->length; i++)
		is_empty &= !segment[i].blocks;
	if (is_empty == segment->is_empty)
		return;
	segment->is_empty = is_empty;
	pool->empty_count += is_empty ? 1 : (size_t)-1;
	tfs_pressure_watch(&pool->pressure, pool->empty_count);
	if (is_empty && pool->idle_ms != TFS_NEVER)
		tfs_loop_after(pool->loop, &segment->idle, pool->idle_ms, retire);
	else
		tfs_loop_stop_timer(pool->loop, &segment->idle);
}

void tfs_segments_count_block(struct tfs_segment_range range, int change)
{
	for (struct tfs_segment *slot = range.first; slot < range.end; slot++)
		slot->blocks += (size_t)change;
	tfs_for_each_segment (segment, range)
		review_idleness(segment);
}

void tfs_segment_hold(struct tfs_segment *segment, int change)
{
	segment->holds += (size_t)change;
	review_idleness(segment);
}

/* From the top, since blocks are carved from the bottom of a free extent. */
uint64_t tfs_pool_trim(struct tfs_pool *pool, uint64_t size)
{
	uint64_t retired = 0;

	for (size_t i = pool->slot_count; i-- && retired < size;) {
		if (pool->segments[i].is_empty) {
			retire(&pool->segments[i].idle);
			retired += tfs_segment_size(&pool->segments[i]);
		}
	}
	return retired;
}

static int create_segment(struct tfs_segment *segment, struct tfs_why *why)
{
	struct tfs_pool *pool = segment->pool;
	const struct tfs_mapping_ops *ops = tfs_mapping_of(pool->gpu);
	uint64_t size = tfs_segment_size(segment);
	int err = pool->base ? 0 : open_window(pool, why);

	if (!err)
		err = tfs_pressure_check_reserve(&pool->pressure, size, why);
	if (!err)
		err = ops->create(tfs_segment_address(segment), size, &segment->export, why);
	if (err || !tfs_descriptor_is_reserved(segment->export.fd))
		return err;
	ops->unmap(tfs_segment_address(segment), size);
	close(segment->export.fd);
	return tfs_fail(
		why, -EMFILE,
		"the pool cannot grow, since the descriptors that the node has left are kept for its peers; " TFS_DESCRIPTORS_MEND);
}

/* They are committed at once, and the last segment may reach past the pool's capacity. */
static void use_huge_pages(struct tfs_job *job)
{
	const struct tfs_segment *segment = work_of(job)->segment;
	uint64_t size = tfs_min(tfs_segment_size(segment),
				segment->pool->capacity - tfs_segment_offset(segment));

	tfs_host_use_huge_pages(tfs_segment_address(segment).data, size - size % TFS_SEGMENT_UNIT);
}

static void run_map(struct tfs_job *job)
{
	struct segment_job *work = work_of(job);
	struct tfs_segment *segment = work->segment;
	struct tfs_pool *pool = segment->pool;

	work->err = create_segment(segment, &work->why);
	if (work->err)
		return;
	if (segment->has_huge_pages)
		use_huge_pages(job);
	tfs_list_for_each (hook, &pool->hooks, struct tfs_pool_hook, link)
		if (hook->mapped)
			hook->mapped(hook, segment);
}

/* The GPU is full, and what an allocation took before it failed is of more use to the job. */
static void retire_empty_segments(struct tfs_pool *pool)
{
	for (size_t i = 0; i < pool->slot_count; i++)
		if (pool->segments[i].is_empty)
			tfs_loop_after(pool->loop, &pool->segments[i].idle, GRACE_MS, retire);
}

/*
 * Where a large segment does not fit, some of the blocks in it may yet, so it fails none of them.
 */
static void finish_map(struct tfs_job *job)
{
	struct segment_job *work = work_of(job);
	struct tfs_segment *segment = work->segment;
	struct tfs_pool *pool = segment->pool;
	bool is_final = work->err && segment->length == 1;

	pool->is_nearly_full |= work->err && !is_final;
	if (work->err) {
		make_absent(segment);
	} else {
		segment->state = TFS_MAPPED;
		segment->serial = ++pool->last_serial;
		pool->mapped_size += tfs_segment_size(segment);
		review_idleness(segment);
	}
	review_backings(pool, is_final ? work : NULL);
	if (is_final && work->err == -ENOSPC)
		retire_empty_segments(pool);
	free(work);
}

static struct tfs_segment_range slots_of(const struct tfs_backing *backing)
{
	return tfs_pool_segments(backing->block->pool, backing->block->extent.offset,
				 backing->size);
}

/* As many of the next slots as have blocks and no memory, rounded down to a power of two. */
static size_t choose_length(const struct tfs_segment *first)
{
	const struct tfs_pool *pool = first->pool;
	size_t most = tfs_min(GPU_SEGMENT_MAX / pool->slot_size,
			      pool->slot_count - tfs_segment_index(first));
	size_t length = 1;

	if (pool->gpu == TFS_HOST || pool->is_nearly_full || pool->small_segment_users)
		return 1;
	while (length < most && first[length].blocks && first[length].head->state == TFS_ABSENT)
		length++;
	while (length & (length - 1))
		length--;
	return length;
}

static struct tfs_segment *first_unmapped(const struct tfs_backing *backing)
{
	struct tfs_segment_range range = slots_of(backing);

	tfs_for_each_segment (segment, range)
		if (segment->state != TFS_MAPPED)
			return segment;
	return NULL;
}

/*
 * Huge pages commit a whole segment, which a few small tensors are not worth. But without them each
 * new page is a fault, which takes as long as all else that a node does for a small tensor.
 */
static bool deserves_huge_pages(const struct tfs_backing *backing)
{
	return backing->block->pool->gpu == TFS_HOST &&
	       backing->block->extent.offset + backing->size >= TFS_SEGMENT_UNIT;
}

/* The segment stays in use meanwhile, so the block need not wait. */
static void review_page_size(const struct tfs_backing *backing)
{
	struct tfs_segment *segment = slots_of(backing).first;

	if (!backing->size || !deserves_huge_pages(backing) || segment->state != TFS_MAPPED ||
	    segment->has_huge_pages)
		return;
	segment->has_huge_pages = true;
	submit(segment, use_huge_pages, free_job);
}

/* Maps one segment at a time, so that a cancelled or failing giant does not hog the worker. */
static bool advance(const struct tfs_backing *backing)
{
	struct tfs_segment *segment = first_unmapped(backing);

	review_page_size(backing);
	if (segment && segment->state == TFS_ABSENT) {
		set_length(segment, choose_length(segment));
		segment->state = TFS_MAPPING;
		segment->has_huge_pages = deserves_huge_pages(backing);
		count_present(segment->pool, 1);
		submit(segment, run_map, finish_map);
	}
	return !segment;
}

static void review_backings(struct tfs_pool *pool, const struct segment_job *failed)
{
	struct tfs_backing *backing;
	struct tfs_list waiting;

	tfs_list_init(&waiting);
	tfs_list_splice(&waiting, &pool->backings);
	while ((backing = tfs_list_pop(&waiting, struct tfs_backing, link))) {
		struct tfs_segment_range range = slots_of(backing);

		if (failed && range.first <= failed->segment && failed->segment < range.end)
			backing->done(backing, failed->err, failed->why.text);
		else if (advance(backing))
			backing->done(backing, 0, "");
		else
			tfs_list_append(&pool->backings, &backing->link);
	}
	pool->is_nearly_full &= !tfs_list_is_empty(&pool->backings);
}

static void start_backings(struct tfs_task *task)
{
	review_backings(tfs_container_of(task, struct tfs_pool, backing), NULL);
}

/* A GPU waits for the rest of a batch to have its blocks, which can then share large segments. */
bool tfs_block_back(struct tfs_block *block, uint64_t size, struct tfs_backing *backing,
		    tfs_backing_fn *done)
{
	struct tfs_pool *pool = block->pool;

	*backing = (struct tfs_backing){ .block = block, .size = size, .done = done };
	if (pool->gpu == TFS_HOST ? advance(backing) : !first_unmapped(backing))
		return true;
	tfs_list_append(&pool->backings, &backing->link);
	if (pool->gpu != TFS_HOST)
		tfs_loop_postpone(pool->loop, &pool->backing, start_backings);
	return false;
}

void tfs_segments_finish(struct tfs_pool *pool)
{
	tfs_task_cancel(&pool->backing);
	tfs_loop_stop_timer(pool->loop, &pool->closing);
	tfs_pressure_finish(&pool->pressure);
	for (size_t i = 0; i < pool->slot_count; i++) {
		tfs_loop_stop_timer(pool->loop, &pool->segments[i].idle);
		if (pool->segments[i].state == TFS_MAPPED)
			unmap_segment(&pool->segments[i], false);
	}
	close_window(pool);
	free(pool->segments);
}
