#include "fs/store/compaction.h"

#include "fs/rendezvous/eviction.h"
#include "fs/store/slice_cache.h"

/* The loop itself moves host blocks up to this size, and so many of them in one turn. */
#define QUICK_MOVE_MAX (16 * TFS_KIB)
#define MOVES_PER_TURN 256

static void advance(struct tfs_task *task);

static bool is_in_use(struct tfs_extent *extent, bool moves_parked)
{
	const struct tfs_block *block = extent->is_free ? NULL : tfs_block_of(extent);

	return block && (!tfs_block_is_movable(block) || (block->parked_refs && !moves_parked));
}

/*
 * The start of the first stretch of `size` bytes with nothing in use, from `from` on. It is a hole,
 * or a block of at most `first_max` bytes.
 */
static struct tfs_extent *find_stretch(const struct tfs_pool *pool, struct tfs_extent *from,
				       uint64_t size, uint64_t first_max, bool moves_parked)
{
	struct tfs_extent *start = NULL;

	for (struct tfs_extent *it = from; it; it = tfs_extent_after(&pool->extents, it)) {
		if (is_in_use(it, moves_parked))
			start = NULL;
		else if (!start && (it->is_free || it->size <= first_max))
			start = it;
		if (start && it->offset + it->size - start->offset >= size)
			return start;
	}
	return NULL;
}

bool tfs_compaction_is_possible(const struct tfs_pool *pool, uint64_t size)
{
	return find_stretch(pool, tfs_extent_after(&pool->extents, NULL), size, UINT64_MAX, true);
}

/* Near the largest hole there is mostly the least to move. */
static struct tfs_extent *find_start(struct tfs_compaction *compaction)
{
	const struct tfs_pool *pool = compaction->pool;
	struct tfs_extent *largest = tfs_extents_largest_hole(&pool->extents), *from = NULL;

	if (!largest)
		return NULL;
	if (!compaction->has_tried_largest_hole)
		from = find_stretch(pool, largest, compaction->size, largest->size,
				    compaction->moves_parked);
	compaction->has_tried_largest_hole = true;
	if (from)
		return from;
	do
		from = tfs_extent_after(&pool->extents, from);
	while (from && from->offset < compaction->searched);
	from = find_stretch(pool, from, compaction->size, largest->size, compaction->moves_parked);
	compaction->searched = from ? from->offset + from->size : pool->capacity;
	return from;
}

/*
 * Takes over the reference to a block whose bytes nobody needs, and that lies just above the gap.
 */
static void add_to_gap(struct tfs_compaction *compaction, struct tfs_block *block)
{
	tfs_block_unref(compaction->gap);
	compaction->gap = block;
}

static void end_move(struct tfs_compaction *compaction)
{
	struct tfs_block *moving = compaction->moving, *target = compaction->target;

	if (compaction->err) {
		tfs_block_unref(target);
	} else if (target) {
		tfs_blocks_swap(target, moving);
		add_to_gap(compaction, target);
	} else {
		tfs_blocks_swap(compaction->gap, moving);
	}
	moving->is_moving = false;
	tfs_block_unref(moving);
	compaction->moving = NULL;
}

static struct tfs_block *destination_of(const struct tfs_compaction *compaction)
{
	return compaction->target ? compaction->target : compaction->gap;
}

static void run_move(struct tfs_job *job)
{
	struct tfs_compaction *compaction = tfs_container_of(job, struct tfs_compaction, job);

	compaction->err = tfs_block_move(
		compaction->moving, tfs_block_data(destination_of(compaction)), &compaction->why);
}

static void finish_move(struct tfs_job *job)
{
	struct tfs_compaction *compaction = tfs_container_of(job, struct tfs_compaction, job);

	if (compaction->err)
		tfs_event(compaction->store->events, "error",
			  "cannot move a tensor within its pool: %s", compaction->why.text);
	end_move(compaction);
	advance(&compaction->task);
}

static void on_backed(struct tfs_backing *backing, int err, const char *why)
{
	struct tfs_compaction *compaction =
		tfs_container_of(backing, struct tfs_compaction, backing);

	compaction->err = err;
	if (!err) {
		tfs_workers_submit(compaction->store->workers, &compaction->job, run_move,
				   finish_move);
		return;
	}
	end_move(compaction);
	tfs_loop_defer(compaction->store->loop, &compaction->task, advance);
}

static void start_move(struct tfs_compaction *compaction, struct tfs_block *block)
{
	struct tfs_block *to = destination_of(compaction);

	compaction->moving = tfs_block_ref(block);
	block->is_moving = true;
	if (!tfs_block_back(to, tfs_min(to->size, block->size), &compaction->backing, on_backed))
		return;
	if (block->pool->gpu != TFS_HOST || block->size > QUICK_MOVE_MAX) {
		on_backed(&compaction->backing, 0, "");
		return;
	}
	run_move(&compaction->job);
	end_move(compaction);
}

/* A cached value that is in the way may be a recent one, so none goes for a smaller tensor. */
static bool may_drop(const struct tfs_compaction *compaction, struct tfs_block *block,
		     struct tfs_victim *victim)
{
	bool drops_cached = compaction->drops_cached && block->size <= compaction->size;

	return block->owner && tfs_victim_of(block->owner, victim) &&
	       victim->worth <= (drops_cached ? TFS_WORTH_CACHED : TFS_WORTH_SPARE);
}

static void clear_away(struct tfs_compaction *compaction, struct tfs_block *block)
{
	struct tfs_victim victim;

	if (block->is_cached && !block->parked_refs) {
		add_to_gap(compaction, tfs_block_ref(block));
		tfs_slice_cache_drop_block(compaction->store, block);
		block->is_cached = false; /* the gap goes on to hold anything */
		return;
	}
	/* The readers of a cached slice would not wait for its move. */
	if (block->is_cached)
		tfs_slice_cache_drop_block(compaction->store, block);
	compaction->target = tfs_pool_alloc(compaction->pool, block->size);
	if (compaction->target || !may_drop(compaction, block, &victim)) {
		start_move(compaction, block);
		return;
	}
	add_to_gap(compaction, tfs_block_ref(block));
	tfs_victim_drop(&victim);
}

/* Parked blocks are left for a second search, or each tensor of a batch would slide the others. */
static bool search_again(struct tfs_compaction *compaction)
{
	if (compaction->moves_parked)
		return false;
	compaction->moves_parked = true;
	compaction->has_tried_largest_hole = false;
	compaction->searched = 0;
	return true;
}

/* Returns false once there is nothing more to try. */
static bool widen(struct tfs_compaction *compaction)
{
	struct tfs_block *gap = compaction->gap;
	struct tfs_extent *next = gap ? tfs_extent_after(&gap->pool->extents, &gap->extent) : NULL;

	if (!next || is_in_use(next, compaction->moves_parked)) {
		if (gap && compaction->searched)
			compaction->searched = gap->extent.offset + gap->size;
		add_to_gap(compaction, NULL);
		next = find_start(compaction);
	}
	if (next && next->is_free)
		compaction->gap = tfs_pool_alloc_hole(compaction->pool, next);
	else if (next)
		clear_away(compaction, tfs_block_of(next));
	return next || search_again(compaction);
}

static bool is_wide_enough(struct tfs_compaction *compaction)
{
	if (compaction->gap)
		tfs_block_take_neighbours(compaction->gap);
	return compaction->gap && compaction->gap->size >= compaction->size;
}

static void finish(struct tfs_compaction *compaction)
{
	tfs_compaction_fn *done = compaction->done;

	if (!is_wide_enough(compaction) || !tfs_block_resize(compaction->gap, compaction->size))
		add_to_gap(compaction, NULL);
	compaction->done = NULL;
	done(compaction, compaction->gap);
}

static void advance(struct tfs_task *task)
{
	struct tfs_compaction *compaction = tfs_container_of(task, struct tfs_compaction, task);

	for (size_t i = 0; i < MOVES_PER_TURN && !compaction->moving; i++) {
		if (compaction->err || compaction->is_cancelled || is_wide_enough(compaction) ||
		    !widen(compaction)) {
			finish(compaction);
			return;
		}
	}
	if (!compaction->moving)
		tfs_loop_yield(compaction->store->loop, task, advance);
}

void tfs_compaction_start(struct tfs_compaction *compaction)
{
	tfs_loop_defer(compaction->store->loop, &compaction->task, advance);
}
