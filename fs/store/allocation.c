#include "fs/store/allocation.h"

#include <errno.h>

#include "common/text.h"

int tfs_explain_full_pool(const struct tfs_pool *pool, uint64_t size, struct tfs_why *why)
{
	bool is_host = pool->gpu == TFS_HOST;

	return tfs_fail(
		why, -ENOSPC,
		"the %s pool has no room for %s: %s of %s is in use; remove steps that are finished, or raise %s",
		is_host ? "host" : tfs_space_text(pool->space).text, tfs_size_text(size).text,
		tfs_size_text(pool->extents.used).text, tfs_size_text(pool->capacity).text,
		is_host ? "--host-memory" : "--gpu-memory");
}

static int carve(struct tfs_allocation *allocation, struct tfs_why *why)
{
	struct tfs_pool *pool;
	int err = tfs_memory_find(&allocation->store->memory, allocation->space, &pool, why);

	if (err)
		return err;
	while (!(allocation->block = tfs_pool_alloc(pool, allocation->size)))
		if (allocation->size > pool->capacity ||
		    !tfs_store_evict(allocation->store, allocation->space))
			return tfs_explain_full_pool(pool, allocation->size, why);
	return 0;
}

static struct tfs_block *hand_over(struct tfs_allocation *allocation)
{
	struct tfs_block *block = allocation->block;

	allocation->block = NULL;
	return block;
}

static void try_again(struct tfs_task *task);

static void on_backed(struct tfs_backing *backing, int err, const char *why)
{
	struct tfs_allocation *allocation =
		tfs_container_of(backing, struct tfs_allocation, backing);
	bool has_evicted = false;

	if (err)
		tfs_block_unref(hand_over(allocation));

	/* The GPU itself is full, so the pool must make do with the segments that it has. */
	while (err == -ENOSPC && tfs_store_evict(allocation->store, allocation->space))
		has_evicted = true;
	if (has_evicted)
		tfs_loop_defer(allocation->store->loop, &allocation->task, try_again);
	else
		allocation->done(allocation, hand_over(allocation), err, why);
}

static void try_again(struct tfs_task *task)
{
	struct tfs_allocation *allocation = tfs_container_of(task, struct tfs_allocation, task);
	struct tfs_why why = { "" };
	int err = carve(allocation, &why);

	if (err ||
	    tfs_block_back(allocation->block, allocation->size, &allocation->backing, on_backed))
		allocation->done(allocation, hand_over(allocation), err, why.text);
}

struct tfs_block *tfs_allocate(struct tfs_allocation *allocation, struct tfs_store *store,
			       uint32_t space, uint64_t size, tfs_allocation_fn *done)
{
	*allocation = (struct tfs_allocation){
		.store = store, .space = space, .size = size, .done = done
	};
	if (carve(allocation, NULL))
		tfs_loop_defer(store->loop, &allocation->task, try_again);
	else if (tfs_block_back(allocation->block, size, &allocation->backing, on_backed))
		return hand_over(allocation);
	return NULL;
}

void tfs_allocation_cancel(struct tfs_allocation *allocation)
{
	tfs_task_cancel(&allocation->task);
	tfs_backing_cancel(&allocation->backing);
	tfs_block_unref(hand_over(allocation));
}
