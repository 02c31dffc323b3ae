#include "gpu/pool.h"

#include <assert.h>

#include "common/slab.h"
#include "gpu/external.h"
#include "gpu/segments.h"

struct slice {
	struct tfs_block block;
	struct tfs_block *whole; /* referenced */
};

struct tfs_pool *tfs_pool_create(struct tfs_loop *loop, uint32_t space, int gpu, uint64_t capacity,
				 uint64_t idle_ms)
{
	struct tfs_pool *pool = tfs_alloc(sizeof(*pool));

	*pool = (struct tfs_pool){
		.space = space,
		.gpu = gpu,
		.capacity = capacity - capacity % TENSORFS_ALIGNMENT,
		.idle_ms = idle_ms,
		.loop = loop,
		.worker = tfs_workers_create(loop, 1),
	};
	tfs_segments_init(pool, capacity);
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

/* After the extent has changed. `before` is what the block overlapped until then. */
static void set_size(struct tfs_block *block, uint64_t size, struct tfs_segment_range before)
{
	block->size = size;
	tfs_segments_count_block(tfs_block_segments(block), 1);
	tfs_segments_count_block(before, -1);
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
	tfs_segments_count_block(tfs_block_segments(low), 1);
	set_size(high, high->size, before[1]);
	tfs_segments_count_block(before[0], -1);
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
	tfs_segments_finish(pool);
	tfs_extents_finish(&pool->extents);
	free(pool);
}
