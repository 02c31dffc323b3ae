/* A core's lifetime and run loop, and the sending, deferring and delivery of its messages. */
#include "fs/rendezvous/core.h"

#include <assert.h>
#include <errno.h>

#include "common/alloc.h"

static const struct {
	tfs_message_fn *handle;
	bool is_for_home; /* it counts only in the epoch in which it was sent */
	bool needs_open;  /* and waits until the shard is open */
} handlers[TFS_MSG_TYPES] = {
	[TFS_MSG_PUBLISH] = { tfs_home_on_message, true, true },
	[TFS_MSG_WANT] = { tfs_home_on_message, true, true },
	[TFS_MSG_UNLINK] = { tfs_home_on_message, true, true },
	[TFS_MSG_CLAIM] = { tfs_home_on_message, true, true },
	[TFS_MSG_LOCK] = { tfs_home_on_message, true, true },
	[TFS_MSG_WITHDRAW] = { tfs_home_on_message, true, true },
	[TFS_MSG_ANNOUNCE] = { tfs_home_on_message, true, false },
	[TFS_MSG_HAVE] = { tfs_home_on_message, true, false },
	[TFS_MSG_FORGET] = { tfs_home_on_message, true, false },
	[TFS_MSG_WAIT_REPLICAS] = { tfs_home_on_message, true, true },
	[TFS_MSG_KEPT] = { tfs_home_on_message, true, false },
	[TFS_MSG_UPDATE] = { tfs_update_on_message },
	[TFS_MSG_REVOKE] = { tfs_lock_on_revoke },
	[TFS_MSG_KEEP] = { tfs_replica_on_keep },
	[TFS_MSG_LEASE] = { tfs_cache_on_lease },
	[TFS_MSG_PLACE] = { tfs_cache_on_place },
	[TFS_MSG_LIST] = { tfs_home_on_list },
	[TFS_MSG_REBUILD] = { tfs_shard_on_rebuild },
	[TFS_MSG_SYNCED] = { tfs_shard_on_synced },
	[TFS_MSG_TELL_STEPS] = { tfs_steps_on_tell },
	[TFS_MSG_STEPS_TOLD] = { tfs_steps_on_told },
	[TFS_MSG_DROP] = { tfs_copy_on_drop },
	[TFS_MSG_REPUBLISH] = { tfs_publish_on_republish },
	[TFS_MSG_STEP] = { tfs_step_on_record },
	[TFS_MSG_REPLY] = { tfs_operation_on_reply },
	[TFS_MSG_NAMES] = { tfs_broadcast_on_names },
};

struct tfs_core *tfs_core_create(struct tfs_core_io *io, const struct tfs_core_config *config)
{
	struct tfs_core *core = tfs_alloc(sizeof(*core));

	core->io = io;
	core->config = *config;
	core->self = config->incarnation;
	core->last_id = config->incarnation;
	tfs_list_init(&core->candidate_steps);
	tfs_list_init(&core->removed_steps);
	tfs_list_init(&core->step_passes);
	tfs_list_init(&core->pendings);
	tfs_list_init(&core->listings);
	tfs_list_init(&core->finished);
	tfs_list_init(&core->stash.values);
	tfs_list_init(&core->nothing_pending.outdated);
	tfs_list_init(&core->nothing_pending.parked);
	tfs_list_init(&core->nothing_pending.lock_owners);
	for (size_t i = 0; i < TFS_COUNT(core->spaces); i++) {
		tfs_list_init(&core->spaces[i].unkept);
		tfs_list_init(&core->spaces[i].orphans);
		tfs_list_init(&core->spaces[i].kept);
	}
	tfs_shards_init(core);
	return core;
}

void tfs_core_stop(struct tfs_core *core)
{
	core->is_stopped = true;
	tfs_for_each_operation (op, core)
		tfs_operation_fail(op, -ESHUTDOWN, "this node is stopping");
}

void tfs_core_destroy(struct tfs_core *core)
{
	if (!core)
		return;
	assert(core->is_stopped && tfs_list_is_empty(&core->finished));
	tfs_claims_clear(core, NULL);
	tfs_listings_finish(core);
	tfs_step_passes_finish(core);
	tfs_steps_finish(core);
	tfs_shards_finish(core);
	tfs_peers_finish(core);
	tfs_timers_finish(&core->timers);
	tfs_buf_finish(&core->scratch);
	tfs_deferred_queue_finish(&core->loopback);
	tfs_deferred_queue_finish(&core->ahead);
	tfs_deferred_queue_finish(&core->early_listings);
	tfs_deferred_queue_finish(&core->removals);
	free(core);
}

/* Counting up from a random incarnation makes ids unique across the cluster, in effect. */
uint64_t tfs_core_new_id(struct tfs_core *core)
{
	return ++core->last_id ? core->last_id : ++core->last_id;
}

void tfs_core_after(struct tfs_core *core, struct tfs_timer *timer, uint64_t delay_ms,
		    tfs_timer_fn *fire)
{
	tfs_timers_start(&core->timers, timer, tfs_core_now(core) + delay_ms, fire);
	core->io->wake(core->io);
}

struct tfs_message tfs_message_about(enum tfs_message_type type, const struct tfs_step *step,
				     const char *key, bool is_edge)
{
	return (struct tfs_message){
		.type = type,
		.flags = is_edge ? TFS_MF_EDGE : 0,
		.step = step->name,
		.generation = step->record.generation,
		.key = key,
	};
}

/* A reader's HAVE seldom ends a wait: it only adds a source. With IN_POOL, it often does. */
static bool can_wait(const struct tfs_message *message)
{
	return message->type == TFS_MSG_HAVE && !(message->flags & TFS_MF_IN_POOL);
}

void tfs_core_send(struct tfs_core *core, uint64_t node, struct tfs_message *message)
{
	const struct tfs_peer *peer = tfs_peer_find(core, node);

	if (!peer)
		return;
	message->view = core->view;
	message->forgotten = core->forgotten;
	if (message->type == TFS_MSG_FORGET)
		message->last_grant = peer->last_grant;
	if (node == core->self) {
		tfs_deferred_queue_add(&core->loopback, node, message);
		core->io->wake(core->io);
		return;
	}
	core->scratch.size = 0;
	tfs_message_encode(message, &core->scratch);
	if (message->flags & TFS_MF_HAS_DATA)
		core->counts.inline_bytes_sent += message->data.size;
	core->io->send(core->io, node, tfs_buf_bytes(&core->scratch), can_wait(message));
}

void tfs_core_reply(struct tfs_core *core, uint64_t node, uint64_t request, int err,
		    const char *why)
{
	struct tfs_message reply = {
		.type = TFS_MSG_REPLY, .request = request, .error = (uint64_t)-err, .why = why
	};

	if (request)
		tfs_core_send(core, node, &reply);
}

static void hold_for_view(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	tfs_deferred_queue_add(&core->ahead, from, message);
	if (message->view > core->view_asked_for) {
		core->view_asked_for = message->view;
		core->io->ask_for_view(core->io, from);
	}
}

/* A claim or lock that asks for no answer was granted in an earlier view, and is only announced. */
static bool needs_open(const struct tfs_message *message)
{
	bool is_claim = message->type == TFS_MSG_CLAIM || message->type == TFS_MSG_LOCK;

	return handlers[message->type].needs_open && (!is_claim || message->request);
}

/*
 * Changes that are repeated from an earlier view go ahead of everything else, and above all of
 * reads. Otherwise a key that is being replaced could look absent:
 *  1. The old home accepts a PUBLISH, and the holders drop the old value.
 *  2. The view changes before the publisher is answered. It does not announce a value that is
 *     unconfirmed, but repeats its PUBLISH.
 *  3. The new home knows neither value until it has handled that PUBLISH.
 */
static struct tfs_deferred_queue *queue_until_open(struct tfs_shard *shard,
						   const struct tfs_message *message)
{
	bool is_read = message->type == TFS_MSG_WANT;

	return message->flags & TFS_MF_AGAIN && !is_read ? &shard->repeated : &shard->fresh;
}

/* What is dropped here, its sender will say again when the shard's home asks. */
static void deliver_to_shard(struct tfs_core *core, uint64_t from,
			     const struct tfs_message *message)
{
	struct tfs_shard *shard = tfs_shard_of(core, message->step, message->key);
	bool is_repeated = queue_until_open(shard, message) == &shard->repeated;

	if (shard->home != core->self || !tfs_peer_is_live(core, from))
		return;
	tfs_shard_rebuild(shard);
	if (message->view < shard->epoch)
		return;
	if (!needs_open(message) || tfs_shard_is_open(shard) ||
	    (is_repeated && shard->state == TFS_SHARD_OPENING))
		handlers[message->type].handle(core, from, message);
	else
		tfs_deferred_queue_add(queue_until_open(shard, message), from, message);
}

static void dispatch(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	/*
	 * Two kinds of message to a home outlast their epoch, since nobody would send them again:
	 * those about an edge key, whose home never moves, and reports of lost values.
	 */
	if (handlers[message->type].is_for_home && !(message->flags & (TFS_MF_EDGE | TFS_MF_LOST)))
		deliver_to_shard(core, from, message);
	else
		handlers[message->type].handle(core, from, message);
}

static void deliver(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	if (core->is_stopped)
		return;
	if (message->view > core->view) {
		hold_for_view(core, from, message);
		return;
	}
	if (!tfs_peer_find(core, from))
		return;
	tfs_steps_forget_up_to(core, message->forgotten);
	if (!core->forgotten || !message->step) {
		dispatch(core, from, message);
		return;
	}

	struct tfs_message own = *message;

	own.generation = tfs_step_own_generation(core, message->step, message->generation);
	dispatch(core, from, &own);
}

int tfs_core_receive(struct tfs_core *core, uint64_t node, struct tfs_bytes messages)
{
	struct tfs_reader reader = tfs_reader_of(messages);

	core->io->wake(core->io);
	while (reader.left && !core->is_stopped) {
		struct tfs_message message;

		if (!tfs_message_decode(&reader, &message))
			return -EPROTO;
		deliver(core, node, &message);
	}
	return 0;
}

void tfs_core_redeliver(struct tfs_core *core, struct tfs_deferred_queue *queue)
{
	if (!queue->messages.size)
		return;
	core->io->wake(core->io);
	tfs_deferred_queue_drain(queue, core, deliver);
}

static void drain(struct tfs_core *core)
{
	while (core->loopback.messages.size || !tfs_list_is_empty(&core->finished)) {
		tfs_core_redeliver(core, &core->loopback);
		tfs_operations_complete(core);
	}
}

/* Each kind takes a turn, so that none starves the others. Returns whether there may be more. */
static bool work_in_background(struct tfs_core *core)
{
	size_t spent = 0, effort;

	do {
		effort = tfs_shards_answer_next(core) + tfs_shards_rebuild_next(core) +
			 tfs_step_passes_next(core) + tfs_steps_clear_next(core) +
			 tfs_listings_next(core) + tfs_review_next(core);
		spent += effort;
	} while (effort && spent < core->config.effort_per_run);
	if (tfs_shards_are_settled(core))
		tfs_core_redeliver(core, &core->early_listings);
	if (tfs_list_is_empty(&core->removed_steps))
		tfs_core_redeliver(core, &core->removals);
	return spent || core->loopback.messages.size || !tfs_list_is_empty(&core->listings);
}

uint64_t tfs_core_run(struct tfs_core *core)
{
	uint64_t now_ms = tfs_core_now(core);

	tfs_timers_run(&core->timers, now_ms);
	drain(core);

	bool has_more = !core->is_stopped && work_in_background(core);

	drain(core);
	tfs_steps_collect(core);
	return has_more ? now_ms : tfs_timers_next_ms(&core->timers);
}

struct tfs_core_counts tfs_core_counts(const struct tfs_core *core)
{
	struct tfs_core_counts counts = core->counts;

	counts.copies = core->copies.count;
	counts.steps = tfs_table_count(&core->steps);
	return counts;
}
