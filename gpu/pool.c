#include "gpu/pool.h"

#include <assert.h>
#include <errno.h>
#include <unistd.h>

#include "common/descriptors.h"
#include "common/slab.h"
#include "gpu/external.h"
#include "gpu/staging.h"

/* Each segment costs a descriptor here and two mappings in every client, so they are few. */
#define SEGMENT_SIZE_MIN (32 * TFS_MIB)
#define SEGMENTS_MAX 4096

/* Time for an allocation that failed to try again in the segments that are there. */
#define GRACE_MS 10

struct segment_job {
	struct tfs_job job;
	struct tfs_segment *segment;
	bool for_bulk; /* huge pages commit the whole segment, which a small tensor is not worth */
	int err;
	struct tfs_why why;
};

struct slice {
	struct tfs_block block;
	struct tfs_block *whole; /* referenced */
};

static void review_backings(struct tfs_pool *pool, const struct segment_job *finished);
static void review_idleness(struct tfs_segment *segment);

static void relieve(struct tfs_pressure *pressure, uint64_t shortfall)
{
	tfs_pool_trim(tfs_container_of(pressure, struct tfs_pool, pressure), shortfall);
}

struct tfs_pool *tfs_pool_create(struct tfs_loop *loop, uint32_t space, int gpu, uint64_t capacity,
				 uint64_t idle_ms)
{
	struct tfs_pool *pool = tfs_alloc(sizeof(*pool));
	uint64_t segment_size = SEGMENT_SIZE_MIN;

	while (capacity / segment_size >= SEGMENTS_MAX)
		segment_size *= 2;
	*pool = (struct tfs_pool){
		.space = space,
		.gpu = gpu,
		.capacity = capacity - capacity % TENSORFS_ALIGNMENT,
		.segment_size = tfs_min(segment_size, tfs_round_up(capacity, TFS_SEGMENT_UNIT)),
		.idle_ms = idle_ms,
		.loop = loop,
		.worker = tfs_workers_create(loop, 1),
	};
	pool->pressure = (struct tfs_pressure){ loop, pool->worker, gpu, .relieve = relieve };
	pool->window_size = tfs_round_up(capacity, pool->segment_size);
	pool->segment_count = pool->window_size / pool->segment_size;
	pool->segments = tfs_alloc(pool->segment_count * sizeof(*pool->segments));
	for (size_t i = 0; i < pool->segment_count; i++)
		pool->segments[i].pool = pool;
	tfs_extents_init(&pool->extents, pool->capacity);
	tfs_list_init(&pool->backings);
	tfs_list_init(&pool->hooks);
	return pool;
}

void tfs_pool_add_hook(struct tfs_pool *pool, struct tfs_pool_hook *hook)
{
	tfs_workers_drain(pool->worker);
	tfs_list_append(&pool->hooks, &hook->link);
}

void tfs_pool_remove_hook(struct tfs_pool *pool, struct tfs_pool_hook *hook)
{
	tfs_workers_drain(pool->worker);
	tfs_list_remove(&hook->link);
}

static void submit(struct tfs_segment *segment, bool for_bulk, tfs_job_fn *run, tfs_job_fn *done)
{
	struct segment_job *work = tfs_alloc(sizeof(*work));

	work->segment = segment;
	work->for_bulk = for_bulk;
	tfs_workers_submit(segment->pool->worker, &work->job, run, done);
}

static void unmap_segment(struct tfs_segment *segment)
{
	struct tfs_pool *pool = segment->pool;

	tfs_list_for_each (hook, &pool->hooks, struct tfs_pool_hook, link)
		if (hook->unmapping)
			hook->unmapping(hook, segment);
	tfs_mapping_of(pool->gpu)->unmap(tfs_segment_address(segment), pool->segment_size);
	close(segment->fd);
}

static void run_unmap(struct tfs_job *job)
{
	struct tfs_segment *segment = tfs_container_of(job, struct segment_job, job)->segment;

	unmap_segment(segment);
	if (segment->pool->gpu != TFS_HOST)
		tfs_staging_trim();
}

static void run_discard(struct tfs_job *job)
{
	struct tfs_segment *segment = tfs_container_of(job, struct segment_job, job)->segment;

	tfs_host_discard(segment->fd, segment->pool->segment_size);
	unmap_segment(segment);
}

static void finish_unmap(struct tfs_job *job)
{
	struct segment_job *work = tfs_container_of(job, struct segment_job, job);

	work->segment->state = TFS_ABSENT;
	work->segment->pool->mapped_count--;
	work->segment->pool->unmapped_count++;
	review_backings(work->segment->pool, work);
	free(work);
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
	submit(segment, false, discards ? run_discard : run_unmap, finish_unmap);
}

static void review_idleness(struct tfs_segment *segment)
{
	struct tfs_pool *pool = segment->pool;
	bool is_empty = segment->state == TFS_MAPPED && !segment->blocks;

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

/* From the top, since blocks are carved from the bottom of a free extent. */
uint64_t tfs_pool_trim(struct tfs_pool *pool, uint64_t size)
{
	uint64_t retired = 0;

	for (size_t i = pool->segment_count; i-- && retired < size;) {
		if (pool->segments[i].is_empty) {
			retire(&pool->segments[i].idle);
			retired += pool->segment_size;
		}
	}
	return retired;
}

static void run_map(struct tfs_job *job)
{
	struct segment_job *work = tfs_container_of(job, struct segment_job, job);
	struct tfs_segment *segment = work->segment;
	struct tfs_pool *pool = segment->pool;
	const struct tfs_mapping_ops *ops = tfs_mapping_of(pool->gpu);

	work->err = tfs_pressure_check_reserve(&pool->pressure, pool->segment_size, &work->why);
	if (!work->err && !pool->base)
		work->err = ops->reserve(pool->gpu, pool->window_size, (void **)&pool->base,
					 &work->why);
	if (!work->err)
		work->err = ops->create(tfs_segment_address(segment), pool->segment_size,
					&segment->fd, &work->why);
	if (!work->err && tfs_descriptor_is_reserved(segment->fd)) {
		ops->unmap(tfs_segment_address(segment), pool->segment_size);
		close(segment->fd);
		work->err = tfs_fail(
			&work->why, -EMFILE,
			"the pool cannot grow, since the descriptors that the node has left are kept for its peers; " TFS_DESCRIPTORS_MEND);
	}
	if (work->err)
		return;
	if (pool->gpu == TFS_HOST && work->for_bulk)
		tfs_host_use_huge_pages(tfs_segment_address(segment).data, pool->segment_size);
	tfs_list_for_each (hook, &pool->hooks, struct tfs_pool_hook, link)
		if (hook->mapped)
			hook->mapped(hook, segment);
}

/* The GPU is full, and what an allocation took before it failed is of more use to the job. */
static void retire_empty_segments(struct tfs_pool *pool)
{
	for (size_t i = 0; i < pool->segment_count; i++)
		if (pool->segments[i].is_empty)
			tfs_loop_after(pool->loop, &pool->segments[i].idle, GRACE_MS, retire);
}

static void finish_map(struct tfs_job *job)
{
	struct segment_job *work = tfs_container_of(job, struct segment_job, job);
	struct tfs_segment *segment = work->segment;

	segment->state = work->err ? TFS_ABSENT : TFS_MAPPED;
	segment->serial = ++segment->pool->last_serial;
	segment->pool->mapped_count += !work->err;
	review_idleness(segment);
	review_backings(segment->pool, work);
	if (work->err == -ENOSPC)
		retire_empty_segments(segment->pool);
	free(work);
}

static struct tfs_segment_range segments_of(const struct tfs_backing *backing)
{
	return tfs_pool_segments(backing->block->pool, backing->block->extent.offset,
				 backing->size);
}

/* Maps one segment at a time, so that a cancelled or failing giant does not hog the worker. */
static bool advance(const struct tfs_backing *backing)
{
	struct tfs_segment_range range = segments_of(backing);

	for (struct tfs_segment *segment = range.first; segment < range.end; segment++) {
		if (segment->state == TFS_ABSENT) {
			bool for_bulk =
				backing->size >= TFS_SEGMENT_UNIT || tfs_segment_index(segment);

			segment->state = TFS_MAPPING;
			submit(segment, for_bulk, run_map, finish_map);
		}
		if (segment->state != TFS_MAPPED)
			return false;
	}
	return true;
}

static void review_backings(struct tfs_pool *pool, const struct segment_job *finished)
{
	struct tfs_backing *backing;
	struct tfs_list waiting;

	tfs_list_init(&waiting);
	tfs_list_splice(&waiting, &pool->backings);
	while ((backing = tfs_list_pop(&waiting, struct tfs_backing, link))) {
		struct tfs_segment_range range = segments_of(backing);

		if (finished->err && range.first <= finished->segment &&
		    finished->segment < range.end)
			backing->done(backing, finished->err, finished->why.text);
		else if (advance(backing))
			backing->done(backing, 0, "");
		else
			tfs_list_append(&pool->backings, &backing->link);
	}
}

bool tfs_block_back(struct tfs_block *block, uint64_t size, struct tfs_backing *backing,
		    tfs_backing_fn *done)
{
	*backing = (struct tfs_backing){ .block = block, .size = size, .done = done };
	if (advance(backing))
		return true;
	tfs_list_append(&block->pool->backings, &backing->link);
	return false;
}

static void count_overlap(struct tfs_segment_range range, size_t change)
{
	for (struct tfs_segment *segment = range.first; segment < range.end; segment++) {
		segment->blocks += change;
		review_idleness(segment);
	}
}

/* After the extent has changed. `before` is what the block overlapped until then. */
static void set_size(struct tfs_block *block, uint64_t size, struct tfs_segment_range before)
{
	block->size = size;
	count_overlap(tfs_block_segments(block), 1);
	count_overlap(before, (size_t)-1);
}

static uint64_t padded(uint64_t size)
{
	return tfs_round_up(size, TENSORFS_ALIGNMENT);
}

static struct tfs_block *block_init(struct tfs_block *block, struct tfs_pool *pool, uint64_t size)
{
	block->pool = pool;
	block->refs = 1;
	pool->block_count++;
	set_size(block, size, tfs_block_segments(block));
	return block;
}

struct tfs_block *tfs_pool_alloc(struct tfs_pool *pool, uint64_t size)
{
	if (size > pool->capacity)
		return NULL;

	struct tfs_block *block = tfs_slab_alloc(sizeof(*block));

	if (size && !tfs_extent_take(&pool->extents, &block->extent, padded(size))) {
		tfs_slab_free(block);
		return NULL;
	}
	return block_init(block, pool, size);
}

struct tfs_block *tfs_pool_alloc_hole(struct tfs_pool *pool, struct tfs_extent *hole)
{
	struct tfs_block *block = tfs_slab_alloc(sizeof(*block));

	tfs_extent_take_hole(&pool->extents, &block->extent, hole);
	return block_init(block, pool, block->extent.size);
}

void tfs_block_take_neighbours(struct tfs_block *block)
{
	struct tfs_segment_range before = tfs_block_segments(block);

	tfs_extent_take_neighbours(&block->pool->extents, &block->extent);
	set_size(block, block->extent.size, before);
}

void tfs_blocks_swap(struct tfs_block *low, struct tfs_block *high)
{
	struct tfs_segment_range before[] = { tfs_block_segments(low), tfs_block_segments(high) };

	tfs_extents_swap(&low->extent, &high->extent);
	count_overlap(tfs_block_segments(low), 1);
	set_size(high, high->size, before[1]);
	count_overlap(before[0], (size_t)-1);
}

bool tfs_block_resize(struct tfs_block *block, uint64_t size)
{
	struct tfs_segment_range before = tfs_block_segments(block);

	assert(size && block->size && block->refs == 1);
	if (size > block->pool->capacity ||
	    !tfs_extent_resize(&block->pool->extents, &block->extent, padded(size)))
		return false;
	set_size(block, size, before);
	return true;
}

bool tfs_block_grow_down(struct tfs_block *block, uint64_t size)
{
	struct tfs_segment_range before = tfs_block_segments(block);

	assert(block->size && block->refs == 1);
	if (size > block->pool->capacity ||
	    !tfs_extent_grow_down(&block->pool->extents, &block->extent, padded(size)))
		return false;
	set_size(block, block->extent.size, before);
	return true;
}

struct tfs_block *tfs_block_slice(struct tfs_block *block, uint64_t offset, uint64_t size)
{
	struct slice slice = {
		.block = { .extent.offset = block->extent.offset + offset,
			   .pool = block->pool,
			   .size = size,
			   .refs = 1,
			   .is_slice = true,
			   .is_external = block->is_external },
		.whole = tfs_block_ref(block),
	};

	assert(offset <= block->size && size <= block->size - offset);
	return size == block->size ? block
				   : memcpy(tfs_slab_alloc(sizeof(slice)), &slice, sizeof(slice));
}

const struct tfs_block *tfs_block_whole(const struct tfs_block *block)
{
	while (block->is_slice)
		block = ((const struct slice *)block)->whole;
	return block;
}

struct tfs_block *tfs_block_ref(struct tfs_block *block)
{
	block->refs++;
	return block;
}

void tfs_block_unref(struct tfs_block *block)
{
	if (!block || --block->refs)
		return;
	if (block->is_slice) {
		tfs_block_unref(((struct slice *)block)->whole);
		tfs_slab_free(block);
		return;
	}
	if (block->is_external) {
		tfs_external_destroy(block);
		return;
	}
	if (tfs_block_is_on_disk(block)) {
		block->pool->free_block(block);
		return;
	}

	struct tfs_segment_range before = tfs_block_segments(block);

	if (block->size)
		tfs_extent_free(&block->pool->extents, &block->extent);
	set_size(block, 0, before);
	block->pool->block_count--;
	tfs_slab_free(block);
}

void tfs_pool_destroy(struct tfs_pool *pool)
{
	if (!pool)
		return;
	tfs_workers_destroy(pool->worker);
	tfs_pressure_finish(&pool->pressure);
	for (size_t i = 0; i < pool->segment_count; i++) {
		tfs_loop_stop_timer(pool->loop, &pool->segments[i].idle);
		if (pool->segments[i].state == TFS_MAPPED)
			unmap_segment(&pool->segments[i]);
	}
	if (pool->base)
		tfs_mapping_of(pool->gpu)->unreserve((struct tfs_address){ pool->base, pool->gpu },
						     pool->window_size);
	tfs_extents_finish(&pool->extents);
	free(pool->segments);
	free(pool);
}
