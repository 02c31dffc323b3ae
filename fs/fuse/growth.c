/* Making room in a draft. It grows in place where it can, and else moves, on a worker. */
#include "fs/fuse/draft.h"
#include "fs/store/allocation.h"

/* A hole up to this size is zeroed on the loop, like the write that follows it. */
#define QUICK_ZERO_MAX TFS_MIB

struct tfs_growth {
	struct tfs_draft *draft;
	struct tfs_block *old; /* to be freed once the bytes have left it */
	struct tfs_turn *turn;
	const char *from; /* where they are, if they have to move */
	uint64_t kept, zero_end, needed;
	struct tfs_allocation allocation;
	struct tfs_backing backing;
	struct tfs_job job;
};

static void next_turns(struct tfs_draft *draft);

static uint64_t kept_by(const struct tfs_draft *draft, const struct tfs_turn *turn)
{
	return turn->truncates ? tfs_min(draft->size, turn->end) : draft->size;
}

static bool has_own_block(const struct tfs_draft *draft)
{
	return draft->block && !draft->is_borrowed;
}

static bool fits_in_place(struct tfs_draft *draft, uint64_t needed)
{
	struct tfs_block *block = draft->is_borrowed ? NULL : draft->block;

	return block && (needed <= block->size || tfs_block_resize(block, needed));
}

static void ignore_backing(struct tfs_backing *backing, int err, const char *why)
{
}

static bool is_ready(struct tfs_draft *draft, const struct tfs_turn *turn)
{
	struct tfs_backing backing;

	if (!turn->end)
		return true;
	if (turn->work || turn->start > draft->size + QUICK_ZERO_MAX ||
	    tfs_core_check_quota(draft->mount->core, draft->inode->step, turn->end, NULL) ||
	    !fits_in_place(draft, turn->end))
		return false;
	if (!tfs_block_back(draft->block, turn->end, &backing, ignore_backing)) {
		tfs_backing_cancel(&backing);
		return false;
	}
	if (turn->start > draft->size)
		memset(tfs_block_data(draft->block) + draft->size, 0, turn->start - draft->size);
	return true;
}

bool tfs_draft_try_turn(struct tfs_draft *draft, const struct tfs_turn *turn)
{
	return !draft->err && tfs_list_is_empty(&draft->turns) && is_ready(draft, turn);
}

static void run_first(struct tfs_draft *draft)
{
	struct tfs_turn *turn = tfs_list_pop(&draft->turns, struct tfs_turn, link);

	turn->run(turn, draft, draft->err);
}

static void end_growth(struct tfs_growth *growth)
{
	struct tfs_draft *draft = growth->draft;

	tfs_block_unref(growth->old);
	free(growth);
	draft->growth = NULL;
	run_first(draft);
	next_turns(draft);
	tfs_draft_leave(draft);
}

static void run_move(struct tfs_job *job)
{
	struct tfs_growth *growth = tfs_container_of(job, struct tfs_growth, job);
	char *data = tfs_block_data(growth->draft->block);

	if (growth->from)
		memmove(data, growth->from, growth->kept);
	if (growth->zero_end > growth->kept)
		memset(data + growth->kept, 0, growth->zero_end - growth->kept);
	if (growth->turn->work)
		growth->turn->work(growth->turn, growth->draft);
}

static void finish_move(struct tfs_job *job)
{
	struct tfs_growth *growth = tfs_container_of(job, struct tfs_growth, job);

	/* Growing downwards took the whole hole, however little of it was needed. */
	if (growth->draft->block->size / 2 > growth->needed)
		tfs_block_resize(growth->draft->block, 2 * growth->needed);
	end_growth(growth);
}

static void on_backed(struct tfs_backing *backing, int err, const char *why)
{
	struct tfs_growth *growth = tfs_container_of(backing, struct tfs_growth, backing);

	if (err) {
		tfs_draft_fail(growth->draft, err, why);
		end_growth(growth);
	} else {
		tfs_workers_submit(growth->draft->mount->store->workers, &growth->job, run_move,
				   finish_move);
	}
}

static void move_to(struct tfs_growth *growth, struct tfs_block *block)
{
	struct tfs_draft *draft = growth->draft;

	growth->from = draft->block ? tfs_block_data(draft->block) : NULL;
	growth->old = draft->block;
	draft->block = block;
	draft->is_borrowed = false;
}

/* A file that had to move once may have to again, so it takes twice the room if that is free. */
static bool find_room(struct tfs_growth *growth, struct tfs_pool *pool)
{
	struct tfs_draft *draft = growth->draft;
	const char *from = draft->block ? tfs_block_data(draft->block) : NULL;
	struct tfs_block *block = NULL;

	if (fits_in_place(draft, growth->needed))
		return true;
	if (has_own_block(draft))
		block = tfs_pool_alloc(pool, 2 * growth->needed);
	if (!block)
		block = tfs_pool_alloc(pool, growth->needed);
	if (block)
		move_to(growth, block);
	else if (has_own_block(draft) && tfs_block_grow_down(draft->block, growth->needed))
		growth->from = from;
	return block || growth->from;
}

/* A file too large to lie in the pool twice can still grow where it is, if its neighbours go. */
static bool evict_neighbours(struct tfs_growth *growth, struct tfs_pool *pool)
{
	if (!has_own_block(growth->draft))
		return false;

	struct tfs_store *store = growth->draft->mount->store;
	uint64_t had = tfs_pool_free_size(pool) + growth->draft->block->size;

	if (!tfs_room_could_free(store, pool, growth->needed - tfs_min(had, growth->needed)))
		return false;
	while (!find_room(growth, pool))
		if (!tfs_store_evict(store, TENSORFS_HOST))
			return false;
	return true;
}

static void back(struct tfs_growth *growth)
{
	if (tfs_block_back(growth->draft->block, growth->needed, &growth->backing, on_backed))
		on_backed(&growth->backing, 0, "");
}

static void allocate(struct tfs_growth *growth, uint64_t size);

static void on_allocated(struct tfs_allocation *allocation, struct tfs_block *block, int err,
			 const char *why)
{
	struct tfs_growth *growth = tfs_container_of(allocation, struct tfs_growth, allocation);

	if (block)
		move_to(growth, block);
	if (!block && allocation->size > growth->needed)
		allocate(growth, growth->needed);
	else if (block || (err == -ENOSPC && evict_neighbours(growth, allocation->room.pool)))
		back(growth);
	else
		on_backed(&growth->backing, err, why);
}

static void allocate(struct tfs_growth *growth, uint64_t size)
{
	struct tfs_block *block = tfs_allocate(&growth->allocation, growth->draft->mount->store,
					       TENSORFS_HOST, size, on_allocated);

	if (block)
		on_allocated(&growth->allocation, block, 0, "");
}

static void start_growth(struct tfs_draft *draft, struct tfs_turn *turn)
{
	struct tfs_growth plan = {
		.draft = draft, .turn = turn, .kept = kept_by(draft, turn), .zero_end = turn->start
	};
	struct tfs_why why;

	plan.needed = tfs_max(plan.kept, turn->end);
	if (tfs_core_check_quota(draft->mount->core, draft->inode->step, plan.needed, &why)) {
		tfs_draft_fail(draft, -ENOSPC, why.text);
		return;
	}

	bool has_room = find_room(&plan, draft->mount->store->memory.pools[TENSORFS_HOST]);
	bool has_work = (plan.from && plan.kept) || plan.zero_end > plan.kept + QUICK_ZERO_MAX;

	if (has_room && !has_work && is_ready(draft, turn)) {
		tfs_block_unref(plan.old);
		return;
	}
	draft->growth = tfs_memdup(&plan, sizeof(plan));
	draft->users++;
	if (has_room)
		back(draft->growth);
	else
		allocate(draft->growth,
			 has_own_block(draft) ? plan.needed + plan.needed / 4 : plan.needed);
}

static void next_turns(struct tfs_draft *draft)
{
	struct tfs_turn *turn;

	draft->users++; /* a turn may be the last other user */
	while (!draft->growth && (turn = tfs_list_first(&draft->turns, struct tfs_turn, link))) {
		if (!draft->err && !is_ready(draft, turn))
			start_growth(draft, turn);
		if (!draft->growth)
			run_first(draft);
	}
	tfs_draft_leave(draft);
}

void tfs_draft_queue_turn(struct tfs_draft *draft, struct tfs_turn *turn)
{
	tfs_list_append(&draft->turns, &turn->link);
	next_turns(draft);
}
