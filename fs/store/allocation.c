#include "fs/store/allocation.h"

#include <errno.h>

#include "common/alloc.h"

static struct tfs_allocation *allocation_of(struct tfs_task *task)
{
	return tfs_container_of(task, struct tfs_allocation, task);
}

static void take(struct tfs_allocation *allocation, struct tfs_block *block)
{
	allocation->block = block;
	if (block)
		block->pool->busy_count++;
}

static struct tfs_block *hand_over(struct tfs_allocation *allocation)
{
	struct tfs_block *block = allocation->block;

	if (block)
		block->pool->busy_count--;
	allocation->block = NULL;
	free(allocation->why);
	allocation->why = NULL;
	return block;
}

static void end(struct tfs_allocation *allocation, int err, const char *why)
{
	struct tfs_why kept;

	tfs_why_set(&kept, "%s", why);
	allocation->done(allocation, hand_over(allocation), err, kept.text);
}

static void try_again(struct tfs_task *task);

/* After -ENOSPC the GPU itself is full, so the pool must make do with the segments that it has. */
static void on_backed(struct tfs_backing *backing, int err, const char *why)
{
	struct tfs_allocation *allocation =
		tfs_container_of(backing, struct tfs_allocation, backing);

	if (err)
		tfs_block_unref(hand_over(allocation));
	if (err != -ENOSPC) {
		end(allocation, err, why);
		return;
	}
	allocation->why = tfs_strdup(why);
	tfs_loop_defer(allocation->store->loop, &allocation->task, try_again);
}

static void back(struct tfs_task *task)
{
	struct tfs_allocation *allocation = allocation_of(task);

	if (!allocation->block)
		end(allocation, -ENOSPC, allocation->why);
	else if (tfs_block_back(allocation->block, allocation->size, &allocation->backing,
				on_backed))
		end(allocation, 0, "");
}

/* Through the loop, since `done` may cancel the requests that wait behind this one. */
static void on_room(struct tfs_room_request *request, struct tfs_block *block, const char *why)
{
	struct tfs_allocation *allocation = tfs_container_of(request, struct tfs_allocation, room);

	take(allocation, block);
	if (!block && !allocation->why)
		allocation->why = tfs_strdup(why);
	tfs_loop_defer(allocation->store->loop, &allocation->task, back);
}

static void find_room(struct tfs_allocation *allocation, bool must_evict)
{
	allocation->room =
		(struct tfs_room_request){ allocation->room.pool, allocation->size, must_evict,
					   allocation->room.may_overfill, on_room };
	take(allocation, tfs_room_find(allocation->store, &allocation->room));
}

static void try_again(struct tfs_task *task)
{
	find_room(allocation_of(task), true);
	if (allocation_of(task)->block)
		back(task);
}

static void refuse_space(struct tfs_task *task)
{
	struct tfs_allocation *allocation = allocation_of(task);
	struct tfs_why why;

	end(allocation,
	    tfs_memory_find(&allocation->store->memory, allocation->space, &allocation->room.pool,
			    &why),
	    why.text);
}

struct tfs_block *tfs_allocation_start(struct tfs_allocation *allocation)
{
	struct tfs_store *store = allocation->store;

	if (tfs_memory_find(&store->memory, allocation->space, &allocation->room.pool, NULL))
		tfs_loop_defer(store->loop, &allocation->task, refuse_space);
	else
		find_room(allocation, false);
	if (allocation->block &&
	    tfs_block_back(allocation->block, allocation->size, &allocation->backing, on_backed))
		return hand_over(allocation);
	return NULL;
}

struct tfs_block *tfs_allocate(struct tfs_allocation *allocation, struct tfs_store *store,
			       uint32_t space, uint64_t size, tfs_allocation_fn *done)
{
	*allocation = (struct tfs_allocation){ store, space, size, .done = done };
	return tfs_allocation_start(allocation);
}

void tfs_allocation_cancel(struct tfs_allocation *allocation)
{
	tfs_task_cancel(&allocation->task);
	tfs_room_cancel(&allocation->room);
	tfs_backing_cancel(&allocation->backing);
	tfs_block_unref(hand_over(allocation));
}
