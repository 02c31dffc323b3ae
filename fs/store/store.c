#include "fs/store/store.h"

#include <errno.h>

#include "fs/rendezvous/eviction.h"
#include "fs/store/fetch.h"
#include "fs/store/records.h"
#include "fs/store/restore.h"
#include "fs/store/room.h"
#include "fs/store/slice.h"
#include "fs/store/slice_cache.h"
#include "fs/store/spill.h"
#include "fs/store/stage.h"
#include "gpu/host_limits.h"

#define COPY_WORKERS 8
/* A live peer's transfer gets this many times as long as a silent peer does. */
#define STALL_FACTOR 5
/* A pool with less than this share free is full. Puts pass through the rest to other nodes. */
#define FULL_MARGIN 16

static void wake_core(struct tfs_core_io *io);

static void on_core_timer(struct tfs_timer *timer)
{
	wake_core(&tfs_container_of(timer, struct tfs_store, core_timer)->io);
}

static void run_core(struct tfs_task *task)
{
	struct tfs_store *store = tfs_container_of(task, struct tfs_store, core_task);

	tfs_cluster_check(store->cluster);

	uint64_t due_ms = tfs_core_run(store->core), now_ms = tfs_now_ms();

	/* The run has seen to whatever woke it meanwhile. */
	tfs_task_cancel(task);
	if (due_ms == TFS_NEVER)
		tfs_loop_stop_timer(store->loop, &store->core_timer);
	else
		tfs_loop_after(store->loop, &store->core_timer, tfs_max(due_ms, now_ms) - now_ms,
			       on_core_timer);
}

static void wake_core(struct tfs_core_io *io)
{
	tfs_loop_defer(tfs_store_of(io)->loop, &tfs_store_of(io)->core_task, run_core);
}

static uint64_t now_ms(struct tfs_core_io *io)
{
	return tfs_now_ms();
}

static uint64_t now_ns(struct tfs_core_io *io)
{
	return tfs_clock_ns(CLOCK_MONOTONIC);
}

static void send_message(struct tfs_core_io *io, uint64_t peer, struct tfs_bytes message,
			 bool can_wait)
{
	struct tfs_links *links = &tfs_store_of(io)->cluster->links;

	if (can_wait)
		tfs_links_send_later(links, peer, TFS_CHANNEL_RENDEZVOUS, message);
	else
		tfs_links_send(links, peer, TFS_CHANNEL_RENDEZVOUS, message);
}

static uint64_t inline_room(struct tfs_core_io *io, uint64_t peer)
{
	return tfs_links_inline_room(&tfs_store_of(io)->cluster->links, peer);
}

static bool has_ended(struct tfs_core_io *io, uint64_t node)
{
	return tfs_links_is_dead(&tfs_store_of(io)->cluster->links, node);
}

static void ask_for_view(struct tfs_core_io *io, uint64_t peer)
{
	tfs_membership_ask_for_view(&tfs_store_of(io)->cluster->membership, peer);
}

static void report(struct tfs_core_io *io, const char *kind, const char *sentence)
{
	tfs_event(tfs_store_of(io)->events, kind, "%s", sentence);
}

static void on_dropped(struct tfs_core_io *io, uint64_t id)
{
	tfs_slice_cache_drop(tfs_store_of(io), id, tfs_store_of(io)->cluster->incarnation);
}

static bool is_shared(const struct tfs_block *block)
{
	return block->refs > 1;
}

static uint32_t space_of(const struct tfs_block *block)
{
	return block->is_external ? TFS_SPACE_EXTERNAL : block->pool->space;
}

static const void *host_bytes(const struct tfs_block *block)
{
	return tfs_block_data(block);
}

static uint64_t size_of(const struct tfs_block *block)
{
	return block->size;
}

/* A block with more names than can be counted only looks as if it were in use. */
static void set_placed(struct tfs_block *block, struct tfs_placement *placement, bool is_placed)
{
	if (is_placed ? block->idle_refs < UINT16_MAX : block->idle_refs > 0)
		block->idle_refs += is_placed ? 1 : -1;
	if (is_placed || block->owner == placement)
		block->owner = is_placed ? placement : NULL;
}

static bool is_moving(const struct tfs_block *block)
{
	return block->is_moving;
}

static bool is_full(struct tfs_core_io *io, uint32_t space)
{
	const struct tfs_pool *pool =
		space < TFS_SPACES_MAX ? tfs_store_of(io)->memory.pools[space] : NULL;

	return !pool || tfs_pool_free_size(pool) < pool->capacity / FULL_MARGIN;
}

static void create_core(struct tfs_store *store)
{
	struct tfs_core_config config = {
		.incarnation = store->cluster->incarnation,
		.timeout_ms = store->config->timeout_ms,
		.grace_ms = store->cluster->authority->grace_ms(store->cluster->config),
		.gpu_count = store->memory.gpu_count,
		.copies = store->config->copies,
		.key_memory = store->config->key_memory,
		.shard_count = TFS_SHARDS,
		.effort_per_run = TFS_EFFORT_PER_RUN,
	};

	store->io = (struct tfs_core_io){
		.now_ms = now_ms,
		.wake = wake_core,
		.send = send_message,
		.inline_room = inline_room,
		.has_ended = has_ended,
		.ask_for_view = ask_for_view,
		.fetch = tfs_fetch_start,
		.cancel_fetch = tfs_fetch_cancel,
		.ref = tfs_block_ref,
		.unref = tfs_block_unref,
		.is_shared = is_shared,
		.space_of = space_of,
		.size_of = size_of,
		.host_bytes = host_bytes,
		.set_placed = set_placed,
		.is_moving = is_moving,
		.is_full = is_full,
		.dropped = on_dropped,
		.report = report,
		.now_ns = now_ns,
		.own_key = tfs_records_own_key,
		.disown_key = tfs_records_disown_key,
		.save_step = tfs_records_save_step,
	};
	store->core = tfs_core_create(&store->io, &config);
}

void tfs_store_init(struct tfs_store *store, const struct tfs_store_config *config,
		    struct tfs_cluster *cluster)
{
	store->config = config;
	store->cluster = cluster;
	store->loop = cluster->loop;
	store->events = cluster->events;
	store->workers = tfs_workers_create(store->loop, COPY_WORKERS);
	tfs_list_init(&store->lost_keys);
	tfs_list_init(&store->spare_slices);
	for (size_t i = 0; i < TFS_COUNT(store->staging); i++)
		tfs_budget_init(&store->staging[i], TFS_BUDGET_MAX);

	store->exchange = (struct tfs_exchange){
		.loop = store->loop,
		.links = &cluster->links,
		.events = store->events,
		.find = tfs_fetch_find,
		.stage = tfs_stage_start,
		.unstage = tfs_stage_destroy,
		.inline_max = TFS_INLINE_MAX,
		.stall_ms = STALL_FACTOR * cluster->config->peer_timeout_ms,
	};
	tfs_exchange_init(&store->exchange);
}

static void report_gpu(void *events, const struct tfs_why *note)
{
	tfs_event(events, "gpu", "%s", note->text);
}

int tfs_store_open(struct tfs_store *store, struct tfs_why *why)
{
	struct tfs_why warning;
	int err = tfs_memory_init(&store->memory, store->loop, &store->config->memory, why);

	if (!err && *store->config->spill_folder)
		err = tfs_spill_create(store->loop, store->config->spill_folder,
				       store->config->spill_size, &store->spill, why);
	if (err)
		return err;
	if (tfs_host_pool_check(store->config->memory.host_size, store->config->memory_limit,
				&warning))
		tfs_event(store->events, "memory", "%s", warning.text);
	tfs_memory_each_note(&store->memory, report_gpu, store->events);
	create_core(store);
	return tfs_records_load(store, why);
}

int tfs_store_receive(struct tfs_store *store, uint64_t peer, uint8_t channel,
		      struct tfs_bytes messages)
{
	switch (channel) {
	case TFS_CHANNEL_RENDEZVOUS:
		return tfs_core_receive(store->core, peer, messages);
	case TFS_CHANNEL_SLICES:
		return tfs_slices_receive(store, peer, messages);
	case TFS_CHANNEL_EXCHANGE:
		return tfs_exchange_receive(&store->exchange, peer, messages);
	default:
		return -EPROTO;
	}
}

void tfs_store_end_transfers(struct tfs_store *store, uint64_t peer)
{
	tfs_exchange_disconnect(&store->exchange, peer);
	tfs_slices_disconnect(store, peer);
}

void tfs_store_set_view(struct tfs_store *store, const struct tfs_view *view)
{
	tfs_core_set_view(store->core, view);
	for (size_t i = 0; i < view->count; i++) {
		uint64_t peer = view->members[i].incarnation;

		if (peer != store->cluster->incarnation)
			tfs_core_set_reachable(store->core, peer,
					       tfs_links_reach(&store->cluster->links, peer));
	}
}

bool tfs_store_evict(struct tfs_store *store, uint32_t space)
{
	return tfs_slice_cache_evict(store, space) || tfs_core_evict(store->core, space);
}

void tfs_store_stop(struct tfs_store *store)
{
	tfs_core_stop(store->core);
	tfs_core_run(store->core);
	tfs_cluster_leave(store->cluster);
	if (store->cluster->membership.view.number)
		tfs_records_forget_steps(store);
}

void tfs_store_disconnect(struct tfs_store *store)
{
	tfs_exchange_finish(&store->exchange);
	tfs_slices_disconnect(store, 0);
}

void tfs_store_finish(struct tfs_store *store)
{
	while (store->fetch_count)
		tfs_loop_turn(store->loop, TFS_NEVER);
	tfs_restores_finish(store);
	tfs_rooms_finish(store);
	tfs_workers_destroy(store->workers);
	tfs_task_cancel(&store->core_task);
	tfs_loop_stop_timer(store->loop, &store->core_timer);
	tfs_core_destroy(store->core);
	tfs_spill_destroy(store->spill);
	tfs_records_finish(store);
	tfs_memory_finish(&store->memory);
}

void tfs_store_print_holders(const struct tfs_store *store, const struct tfs_outcome *outcome,
			     struct tfs_buf *out)
{
	for (size_t i = 0; i < outcome->holder_count; i++)
		tfs_buf_printf(out, "%s%s", i ? "," : "",
			       tfs_cluster_name_of(store->cluster, outcome->holders[i]));
}
