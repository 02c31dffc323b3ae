#include "fs/store/room.h"

#include <errno.h>

#include "common/alloc.h"
#include "common/text.h"
#include "fs/store/compaction.h"
#include "fs/store/reclaim.h"

/* Up to this size, a request that fits does not queue behind one that is being made room for. */
#define OVERTAKING_MAX (16 * TFS_KIB)

/* For memory that is leased or in use, counted from when the queue last moved. */
#define PATIENCE_MS (TFS_LEASE_MS + 1000)
#define POLL_MS 10

/* Before a request whose compaction has failed holds up the queue with another. */
#define COMPACTION_PAUSE_MS 100

/* One is enough, unless the values have to move down first, or others take the room. */
#define CLEARINGS_MAX 8

/* Naming who holds memory visits all that is held, and a batch may fail many times over. */
#define HOLDERS_FRESH_MS 100

struct tfs_room {
	struct tfs_store *store;
	struct tfs_pool *pool;
	struct tfs_list waiting;
	uint64_t waiting_bytes;
	bool is_working; /* for the first that waits and can be helped */
	struct tfs_task task;
	struct tfs_timer poll;
	struct tfs_demoter demoter;
	struct tfs_compaction compaction;
	struct tfs_room_request *compacting_for;
	struct tfs_why holders;
	uint64_t holders_ms;
	uint64_t hopeless_size, hopeless_until_ms; /* of the last request that waited in vain */
};

enum result {
	FOUND,
	WORKING,
	FRAGMENTED,
	BLOCKED,
};

static void advance(struct tfs_task *task);

static void wake(struct tfs_room *room)
{
	tfs_loop_defer(room->store->loop, &room->task, advance);
}

static void on_demoted(struct tfs_demoter *demoter)
{
	wake(tfs_container_of(demoter, struct tfs_room, demoter));
}

static struct tfs_room *room_of(struct tfs_store *store, struct tfs_pool *pool)
{
	struct tfs_room **room = &store->rooms[pool->space];

	if (!*room) {
		*room = tfs_alloc(sizeof(**room));
		(*room)->store = store;
		(*room)->pool = pool;
		(*room)->demoter = (struct tfs_demoter){ store, pool, on_demoted };
		tfs_list_init(&(*room)->waiting);
	}
	return *room;
}

bool tfs_room_could_free(struct tfs_store *store, struct tfs_pool *pool, uint64_t size)
{
	return tfs_reclaim_could_free(&room_of(store, pool)->demoter, false, size);
}

static bool could_free(struct tfs_room *room, const struct tfs_room_request *request, uint64_t size)
{
	return tfs_reclaim_could_free(&room->demoter, request->may_overfill, size);
}

static bool has_enough_bytes(struct tfs_room *room, const struct tfs_room_request *request)
{
	return request->free_wanted <= room->pool->capacity &&
	       could_free(room, request, tfs_reclaim_lacking(&room->demoter, request->free_wanted));
}

static bool is_feasible(struct tfs_room *room, const struct tfs_room_request *request)
{
	return has_enough_bytes(room, request) &&
	       tfs_compaction_is_possible(room->pool, request->size);
}

static struct tfs_block *carve(const struct tfs_room_request *request)
{
	return tfs_pool_free_size(request->pool) >= request->free_wanted
		       ? tfs_pool_alloc(request->pool, request->size)
		       : NULL;
}

/*
 * Compaction gets nowhere if each hole ends at a block in use, and the blocks before it are too
 * large for the other holes. So values are then evicted for where they lie, and not for their age.
 */
static bool clear_stretch(struct tfs_room *room, struct tfs_room_request *request)
{
	if (request->clearings == CLEARINGS_MAX ||
	    !tfs_reclaim_stretch(&room->demoter, request->may_overfill, request->size))
		return false;
	request->clearings++;
	return true;
}

static enum result attempt(struct tfs_room *room, struct tfs_room_request *request,
			   struct tfs_block **block)
{
	if ((*block = carve(request)))
		return FOUND;
	if (request->has_failed_to_compact && !clear_stretch(room, request))
		request->paused_until_ms = tfs_now_ms() + COMPACTION_PAUSE_MS;
	request->has_failed_to_compact = false;
	if (tfs_now_ms() < request->paused_until_ms)
		return BLOCKED;
	request->has_met_busy_blocks = room->pool->busy_count;
	request->is_feasible = request->is_feasible || is_feasible(room, request);
	if (request->is_feasible &&
	    tfs_reclaim(&room->demoter, request->may_overfill, request->free_wanted)) {
		tfs_loop_yield(room->store->loop, &room->task, advance);
		return WORKING;
	}
	if (request->is_feasible && (*block = carve(request)))
		return FOUND;
	if (tfs_demoter_is_working(&room->demoter))
		return WORKING;
	return request->is_feasible && !tfs_reclaim_lacking(&room->demoter, request->free_wanted)
		       ? FRAGMENTED
		       : BLOCKED;
}

void tfs_room_cancel(struct tfs_room_request *request)
{
	struct tfs_room *room = request->room;

	if (!room)
		return;
	request->room = NULL;
	tfs_list_remove(&request->link);
	room->waiting_bytes -= request->size;
	if (room->compacting_for == request) {
		room->compacting_for = NULL;
		room->compaction.is_cancelled = true;
	}
	wake(room);
}

/* On such a node, what is being filled or read will soon be free to go. */
static bool has_turnover(const struct tfs_store *store)
{
	return store->spill || tfs_core_has_caches(store->core);
}

/* Whether it lacks only what is in use, or lies between that. */
static bool is_held_up(const struct tfs_room *room, uint64_t size)
{
	const struct tfs_store *store = room->store;
	uint64_t kept = tfs_core_bytes(store->core, room->pool->space, true);
	uint64_t below = store->spill ? tfs_demoter_room(&room->demoter, NULL) : 0;

	if (has_turnover(store))
		return size <= room->pool->capacity - (kept - tfs_min(kept, below));
	return size <= tfs_pool_free_size(room->pool) +
			       tfs_core_bytes(store->core, room->pool->space, false);
}

int tfs_room_explain(struct tfs_store *store, struct tfs_pool *pool, uint64_t size,
		     struct tfs_why *why)
{
	struct tfs_room *room = room_of(store, pool);
	struct tfs_why cause = { "" };
	bool is_host = pool->gpu == TFS_HOST;

	if (size > pool->capacity || !store->spill ||
	    tfs_demoter_room(&room->demoter, &cause) >= size)
		*cause.text = '\0';
	if (size <= pool->capacity && tfs_now_ms() >= room->holders_ms + HOLDERS_FRESH_MS) {
		store->name_holders(store->holders_context, pool->space, &room->holders);
		room->holders_ms = tfs_now_ms();
	}
	if (is_held_up(room, size) ||
	    (size <= pool->capacity && store->spill && *room->holders.text))
		tfs_why_set(
			&cause,
			"%s%swhat is mapped, or in a batch under way, can be neither moved nor evicted%s%s",
			cause.text, *cause.text ? "; " : "", *room->holders.text ? ": " : "",
			room->holders.text);
	return tfs_fail(
		why, -ENOSPC,
		"the %s pool has no room for %s: %s of %s is in use; %s%sremove steps that are finished, or raise %s",
		is_host ? "host" : tfs_space_text(pool->space).text, tfs_size_text(size).text,
		tfs_size_text(pool->extents.used).text, tfs_size_text(pool->capacity).text,
		cause.text, *cause.text ? "; " : "", is_host ? "--host-memory" : "--gpu-memory");
}

static void grant(struct tfs_room_request *request, struct tfs_block *block)
{
	struct tfs_room_request *next =
		tfs_list_after(request, &request->room->waiting, struct tfs_room_request, link);

	if (next)
		next->since_ms = tfs_now_ms();
	tfs_room_cancel(request);
	request->done(request, block, "");
}

/* A reader's call returns before this node hears that it is done with what was staged for it. */
static bool waits_for_staging(const struct tfs_room *room, uint64_t size)
{
	uint64_t staged = room->store->staged_bytes[room->pool->space];

	return staged && is_held_up(room, size - tfs_min(staged, size));
}

/* Later batches do not count, or steady traffic would keep a hopeless request waiting for ever. */
void tfs_room_note_parked(struct tfs_store *store, struct tfs_pool *pool, uint64_t started_ms)
{
	struct tfs_room_request *first =
		tfs_list_first(&room_of(store, pool)->waiting, struct tfs_room_request, link);

	if (first && started_ms <= first->came_ms)
		first->since_ms = tfs_now_ms();
}

/* Blocks that are being filled or mapped may be all that keeps the holes apart. */
static bool waits_for_busy_blocks(struct tfs_room *room, const struct tfs_room_request *request)
{
	return (room->pool->busy_count || request->has_met_busy_blocks) &&
	       has_enough_bytes(room, request);
}

static bool is_worth_waiting(struct tfs_room *room, const struct tfs_room_request *request)
{
	if (request->size > room->pool->capacity)
		return false;
	if (room->pool->gpu != TFS_HOST && room->store->releasing_ms &&
	    tfs_now_ms() < room->store->releasing_ms + PATIENCE_MS)
		return true;
	if (request->must_evict)
		return false;
	if (waits_for_busy_blocks(room, request))
		return true;
	/* Or each key of a batch that cannot fit would wait anew. */
	if (tfs_now_ms() < room->hopeless_until_ms && request->size >= room->hopeless_size)
		return false;
	return request->may_overfill || waits_for_staging(room, request->size) ||
	       (has_turnover(room->store) && is_held_up(room, request->size));
}

static void refuse_or_wait(struct tfs_room *room, struct tfs_room_request *request)
{
	struct tfs_why why;

	request->is_feasible = false;
	if (is_worth_waiting(room, request)) {
		if (tfs_now_ms() < request->since_ms + PATIENCE_MS)
			return;
		room->hopeless_size = request->size;
		room->hopeless_until_ms = tfs_now_ms() + PATIENCE_MS;
	}
	tfs_room_explain(room->store, room->pool, request->size, &why);
	tfs_room_cancel(request);
	request->done(request, NULL, why.text);
}

static void on_poll(struct tfs_timer *timer)
{
	wake(tfs_container_of(timer, struct tfs_room, poll));
}

static void on_compacted(struct tfs_compaction *compaction, struct tfs_block *block)
{
	struct tfs_room *room = tfs_container_of(compaction, struct tfs_room, compaction);
	struct tfs_room_request *request = room->compacting_for;

	room->compacting_for = NULL;
	tfs_loop_after(room->store->loop, &room->poll, 0, on_poll);
	if (!request)
		tfs_block_unref(block);
	else if (block)
		grant(request, block);
	else
		request->has_failed_to_compact = true;
}

static void compact(struct tfs_room *room, struct tfs_room_request *request)
{
	room->compacting_for = request;
	room->compaction =
		(struct tfs_compaction){ room->store, room->pool, request->size,
					 !tfs_demoter_room(&room->demoter, NULL), on_compacted };
	tfs_compaction_start(&room->compaction);
}

/* The tier below works best with many values at once, so it starts on the later requests' too. */
static void demote_ahead(struct tfs_room *room)
{
	if (tfs_demoter_is_working(&room->demoter) && tfs_demoter_room(&room->demoter, NULL))
		tfs_reclaim(&room->demoter, false,
			    tfs_min(room->waiting_bytes,
				    tfs_min(TFS_DEMOTING_MAX, room->pool->capacity / 4)));
}

/* A lease that is renewed again and again must not stop a job. */
static enum result attempt_again(struct tfs_room *room, struct tfs_room_request *request,
				 struct tfs_block **block)
{
	tfs_core_ignore_leases(room->store->core, tfs_now_ms() > request->since_ms + TFS_LEASE_MS);

	enum result result = attempt(room, request, block);

	tfs_core_ignore_leases(room->store->core, false);
	return result;
}

static void advance(struct tfs_task *task)
{
	struct tfs_room *room = tfs_container_of(task, struct tfs_room, task);
	uint64_t least_blocked = UINT64_MAX, moved_ms = 0;
	struct tfs_block *block;

	room->is_working = room->compaction.done;
	tfs_list_for_each (request, &room->waiting, struct tfs_room_request, link) {
		if (room->is_working)
			break;
		moved_ms = request->since_ms = tfs_max(request->since_ms, moved_ms);
		switch (request->size < least_blocked ? attempt_again(room, request, &block)
						      : BLOCKED) {
		case FOUND:
			grant(request, block);
			break;
		case BLOCKED:
			least_blocked = request->must_evict ? least_blocked
							    : tfs_min(least_blocked, request->size);
			refuse_or_wait(room, request);
			break;
		case FRAGMENTED:
			compact(room, request);
			/* fall through */
		case WORKING:
			demote_ahead(room);
			room->is_working = true;
		}
	}
	if (!tfs_list_is_empty(&room->waiting))
		tfs_loop_after(room->store->loop, &room->poll, POLL_MS, on_poll);
}

/* When a GPU is full, any value that leaves may make a hole in the segments that the pool has. */
static uint64_t free_wanted_by(struct tfs_room *room, const struct tfs_room_request *request)
{
	uint64_t padded = tfs_round_up(request->size, TENSORFS_ALIGNMENT);

	if (!request->must_evict)
		return request->size > room->pool->capacity ? UINT64_MAX : padded;
	return tfs_pool_free_size(room->pool) + (could_free(room, request, padded) ? padded : 1);
}

struct tfs_block *tfs_room_find(struct tfs_store *store, struct tfs_room_request *request)
{
	struct tfs_room *room = room_of(store, request->pool);
	struct tfs_block *block = NULL;

	request->free_wanted = free_wanted_by(room, request);
	if (!room->is_working || request->size <= OVERTAKING_MAX)
		block = carve(request);
	if (block)
		return block;
	if (tfs_list_is_empty(&room->waiting) && !room->compaction.done &&
	    attempt(room, request, &block) == FOUND)
		return block;
	request->room = room;
	request->came_ms = request->since_ms = tfs_now_ms();
	tfs_list_append(&room->waiting, &request->link);
	room->waiting_bytes += request->size;
	wake(room);
	return NULL;
}

void tfs_rooms_finish(struct tfs_store *store)
{
	/* A GPU's value that is moving down may be waiting in the host's. */
	for (size_t space = TFS_COUNT(store->rooms); space--;) {
		struct tfs_room *room = store->rooms[space];

		if (!room)
			continue;
		while (room->demoter.count || room->compaction.done)
			tfs_loop_turn(store->loop, TFS_NEVER);
		tfs_task_cancel(&room->task);
		tfs_loop_stop_timer(store->loop, &room->poll);
		free(room);
		store->rooms[space] = NULL;
	}
}
