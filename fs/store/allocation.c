#include "fs/store/allocation.h"

#include <errno.h>

#include "common/text.h"

int tfs_room_explain(const struct tfs_pool *pool, uint64_t size, struct tfs_why *why)
{
	bool is_host = pool->gpu == TFS_HOST;

	return tfs_fail(
		why, -ENOSPC,
		"the %s pool has no room for %s: %s of %s is in use; remove steps that are finished, or raise %s",
		is_host ? "host" : tfs_space_text(pool->space).text, tfs_size_text(size).text,
		tfs_size_text(pool->extents.used).text, tfs_size_text(pool->capacity).text,
		is_host ? "--host-memory" : "--gpu-memory");
}

static int carve(struct tfs_room *room, struct tfs_why *why)
{
	struct tfs_pool *pool;
	int err = tfs_memory_find(&room->node->memory, room->space, &pool, why);

	if (err)
		return err;
	while (!(room->block = tfs_pool_alloc(pool, room->size)))
		if (room->size > pool->capacity || !tfs_core_evict(room->node->core, room->space))
			return tfs_room_explain(pool, room->size, why);
	return 0;
}

static struct tfs_block *hand_over(struct tfs_room *room)
{
	struct tfs_block *block = room->block;

	room->block = NULL;
	return block;
}

static void try_again(struct tfs_task *task);

static void on_backed(struct tfs_backing *backing, int err, const char *why)
{
	struct tfs_room *room = tfs_container_of(backing, struct tfs_room, backing);
	bool has_evicted = false;

	if (err)
		tfs_block_unref(hand_over(room));

	/* The GPU itself is full, so the pool must make do with the segments that it has. */
	while (err == -ENOSPC && tfs_core_evict(room->node->core, room->space))
		has_evicted = true;
	if (has_evicted)
		tfs_loop_defer(room->node->loop, &room->task, try_again);
	else
		room->done(room, hand_over(room), err, why);
}

static void try_again(struct tfs_task *task)
{
	struct tfs_room *room = tfs_container_of(task, struct tfs_room, task);
	struct tfs_why why = { "" };
	int err = carve(room, &why);

	if (err || tfs_block_back(room->block, room->size, &room->backing, on_backed))
		room->done(room, hand_over(room), err, why.text);
}

struct tfs_block *tfs_room_find(struct tfs_room *room, struct tfs_node *node, uint32_t space,
				uint64_t size, tfs_room_fn *done)
{
	*room = (struct tfs_room){ .node = node, .space = space, .size = size, .done = done };
	if (carve(room, NULL))
		tfs_loop_defer(node->loop, &room->task, try_again);
	else if (tfs_block_back(room->block, size, &room->backing, on_backed))
		return hand_over(room);
	return NULL;
}

void tfs_room_cancel(struct tfs_room *room)
{
	tfs_task_cancel(&room->task);
	tfs_backing_cancel(&room->backing);
	tfs_block_unref(hand_over(room));
}
