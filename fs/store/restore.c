#include "fs/store/restore.h"

#include <errno.h>

#include "common/alloc.h"
#include "fs/rendezvous/eviction.h"
#include "fs/store/allocation.h"
#include "fs/store/spill.h"

/* Long enough for a peer that is asking to hear of it. */
#define FAILURE_MEMORY_MS 200

struct restore {
	struct tfs_slot slot;
	struct tfs_store *store;
	uint64_t id;
	struct tfs_block *spilled, *block; /* `block` while the disk is reading into it */
	struct tfs_allocation allocation;
	struct tfs_list waiters;
	bool is_for_peer;
	struct tfs_timer timer;
	int err;
	struct tfs_why why;
};

static void restore_destroy(struct restore *restore)
{
	tfs_table_remove(&restore->store->restores, &restore->slot);
	tfs_loop_stop_timer(restore->store->loop, &restore->timer);
	tfs_allocation_cancel(&restore->allocation);
	tfs_block_unref(restore->block);
	tfs_block_unref(restore->spilled);
	free(restore);
}

static void forget_failure(struct tfs_timer *timer)
{
	restore_destroy(tfs_container_of(timer, struct restore, timer));
}

static void tell_waiters(struct restore *restore)
{
	struct tfs_restore_waiter *waiter;

	while ((waiter = tfs_list_pop(&restore->waiters, struct tfs_restore_waiter, link)))
		waiter->done(waiter, restore->err ? NULL : restore->block, restore->err,
			     restore->why.text);
}

/* A published value stays where it is, since the disk may give it on a later try. */
static void fail(struct restore *restore, int err, const char *why)
{
	struct tfs_store *store = restore->store;

	if (err == -EIO)
		tfs_event_failure(store->events, err, why);
	if (err == -EIO && tfs_core_drop_cached(store->core, restore->id))
		err = -ENOENT;
	restore->err = tfs_fail(&restore->why, err, "%s", why);
	tell_waiters(restore);
	if (!restore->block)
		tfs_loop_after(store->loop, &restore->timer, FAILURE_MEMORY_MS, forget_failure);
}

void tfs_restore_relieve_disk(struct tfs_store *store, uint64_t id, uint64_t size)
{
	if (!tfs_spill_has_room(store->spill, size) || tfs_core_has_quota(store->core, id))
		tfs_core_leave_disk(store->core, id);
}

static void on_read(void *context, int err, const char *why)
{
	struct restore *restore = context;

	if (err) {
		tfs_block_unref(restore->block);
		restore->block = NULL;
		fail(restore, err, why);
		return;
	}
	restore->err = 0;
	tfs_core_add_placement(restore->store->core, restore->id, restore->block,
			       restore->is_for_peer);
	tfs_restore_relieve_disk(restore->store, restore->id, restore->block->size);
	tell_waiters(restore);
	restore_destroy(restore);
}

static void watch_disk(struct tfs_timer *timer)
{
	struct restore *restore = tfs_container_of(timer, struct restore, timer);
	const struct tfs_spill *spill = restore->store->spill;
	uint64_t due_ms = spill->progress_ms + TFS_SPILL_PATIENCE_MS, now_ms = tfs_now_ms();
	struct tfs_why why;

	if (now_ms < due_ms) {
		tfs_loop_after(restore->store->loop, timer, due_ms - now_ms, watch_disk);
		return;
	}
	tfs_why_set(&why, "the disk of %s, which has it, does not answer", spill->folder);
	fail(restore, -EIO, why.text);
}

static void on_allocated(struct tfs_allocation *allocation, struct tfs_block *block, int err,
			 const char *why)
{
	struct restore *restore = tfs_container_of(allocation, struct restore, allocation);
	bool is_stuck = tfs_spill_is_stuck(restore->store->spill);

	if (err) {
		fail(restore, err, why);
		return;
	}
	restore->block = block;
	tfs_loop_after(restore->store->loop, &restore->timer, is_stuck ? 0 : TFS_SPILL_PATIENCE_MS,
		       watch_disk);
	tfs_spill_read(block, restore->spilled, on_read, restore);
}

static struct restore *restore_get(struct tfs_store *store, uint64_t id, struct tfs_block *spilled)
{
	struct restore *restore = tfs_table_find_id(&store->restores, id);

	if (restore)
		return restore;
	restore = tfs_alloc(sizeof(*restore));
	restore->store = store;
	restore->id = id;
	restore->spilled = tfs_block_ref(spilled);
	tfs_list_init(&restore->waiters);
	tfs_table_add_id(&store->restores, &restore->slot, &restore->id);
	restore->allocation =
		(struct tfs_allocation){ store, TENSORFS_HOST, spilled->size,
					 .room.may_overfill = true, .done = on_allocated };

	struct tfs_block *block = tfs_allocation_start(&restore->allocation);

	if (block)
		on_allocated(&restore->allocation, block, 0, "");
	return restore;
}

int tfs_restore_await(struct tfs_store *store, uint64_t id, struct tfs_block *spilled,
		      struct tfs_restore_waiter *waiter, struct tfs_why *why)
{
	struct restore *restore = restore_get(store, id, spilled);

	if (restore->err)
		return tfs_fail(why, restore->err, "%s", restore->why.text);
	tfs_list_append(&restore->waiters, &waiter->link);
	return 0;
}

int tfs_restore_for_peer(struct tfs_store *store, uint64_t id, struct tfs_block *spilled,
			 struct tfs_why *why)
{
	struct restore *restore = restore_get(store, id, spilled);

	restore->is_for_peer = true;
	return restore->err ? tfs_fail(why, restore->err, "%s", restore->why.text) : 0;
}

void tfs_restores_finish(struct tfs_store *store)
{
	struct restore *restore;

	while ((restore = tfs_table_first(&store->restores))) {
		if (restore->block)
			tfs_loop_turn(store->loop, TFS_NEVER);
		else
			restore_destroy(restore);
	}
}
