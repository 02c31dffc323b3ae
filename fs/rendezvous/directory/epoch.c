/* A shard at its home: the start of an epoch, asking the members, opening, and the epoch's end. */
#include <errno.h>

#include "fs/rendezvous/directory/binding.h"

/* Bounds the announcements that a request may find queued ahead of it. */
#define REBUILDS_AT_ONCE 16

static void enlist(struct tfs_shard *shard, struct tfs_list *list)
{
	tfs_list_remove(&shard->work_link);
	if (list)
		tfs_list_append(list, &shard->work_link);
}

size_t tfs_shard_purge(struct tfs_shard *shard)
{
	size_t effort = 0;

	if (!shard->is_stale)
		return 0;
	tfs_list_for_each (binding, &shard->bindings, struct tfs_binding, shard_link) {
		tfs_binding_retire(binding);
		effort++;
	}
	shard->is_stale = shard->is_outdated = false;
	if (shard->state == TFS_SHARD_ELSEWHERE)
		enlist(shard, NULL);
	return effort;
}

size_t tfs_shard_rebuild(struct tfs_shard *shard)
{
	if (shard->state != TFS_SHARD_UNASKED)
		return 0;

	size_t effort = tfs_shard_purge(shard);

	shard->state = TFS_SHARD_REBUILDING;
	enlist(shard, &shard->core->rebuilding_shards);
	shard->core->rebuilding_count++;
	tfs_table_for_each (peer, &shard->core->peers, struct tfs_peer) {
		tfs_buf_append(&shard->unheard, &peer->member.incarnation, sizeof(uint64_t));
		if (!peer->member.is_away)
			tfs_shard_send(shard, peer->member.incarnation, TFS_MSG_REBUILD,
				       shard->epoch);
		effort++;
	}
	return effort;
}

size_t tfs_shards_rebuild_next(struct tfs_core *core)
{
	struct tfs_shard *unasked =
		tfs_list_first(&core->unasked_shards, struct tfs_shard, work_link);
	struct tfs_shard *stale = tfs_list_first(&core->stale_shards, struct tfs_shard, work_link);

	if (unasked && core->rebuilding_count < REBUILDS_AT_ONCE)
		return tfs_shard_rebuild(unasked);
	return stale ? 1 + tfs_shard_purge(stale) : 0;
}

bool tfs_shards_are_settled(const struct tfs_core *core)
{
	return tfs_core_may_answer(core) && !core->rebuilding_count &&
	       tfs_list_is_empty(&core->unasked_shards) && tfs_list_is_empty(&core->stale_shards);
}

/* The members that have yet to announce, from `*place` on; NULL after the last. */
static const struct tfs_peer *next_unheard(const struct tfs_shard *shard, size_t *place)
{
	const uint64_t *nodes = (const void *)shard->unheard.data;
	const struct tfs_peer *peer = NULL;

	while (!peer && *place < shard->unheard.size / sizeof(*nodes))
		peer = tfs_peer_find(shard->core, nodes[(*place)++]);
	return peer;
}

bool tfs_shard_has_heard(const struct tfs_shard *shard, uint64_t node)
{
	const struct tfs_peer *peer;

	for (size_t place = 0; (peer = next_unheard(shard, &place));)
		if (peer->member.incarnation == node)
			return false;
	return shard->state != TFS_SHARD_UNASKED;
}

bool tfs_shard_may_have_unknown_locks(const struct tfs_shard *shard)
{
	const struct tfs_peer *peer;

	for (size_t place = 0; (peer = next_unheard(shard, &place));)
		if (!peer->member.is_away && peer->given_up_in < shard->epoch)
			return true;
	return false;
}

uint32_t tfs_shard_count_silent(const struct tfs_shard *shard)
{
	struct tfs_core_io *io = shard->core->io;
	const struct tfs_peer *peer;
	uint32_t count = 0;

	for (size_t place = 0; (peer = next_unheard(shard, &place));)
		count += !io->has_ended(io, peer->member.incarnation);
	return count;
}

int tfs_shard_check_certain(const struct tfs_shard *shard, const struct tfs_value *head,
			    uint32_t copies, struct tfs_why *why)
{
	struct tfs_core_io *io = shard->core->io;
	const struct tfs_peer *peer;
	uint32_t away = 0;

	if (head && head->version.view >= shard->epoch)
		return 0;
	for (size_t place = 0; (peer = next_unheard(shard, &place));)
		if (!io->has_ended(io, peer->member.incarnation) &&
		    (!peer->member.is_away || ++away >= copies))
			return tfs_fail(
				why, -EAGAIN,
				"node %s, which is unreachable, may have its latest value; bring that back, or run tensorfs nodes --forget %s",
				peer->member.name, peer->member.name);
	return 0;
}

static bool predates_absence(const struct tfs_value *value)
{
	const struct tfs_core *core = value->binding->step->core;

	return value->version.view < tfs_peer_find(core, core->self)->member.away_in &&
	       !tfs_value_is_lost(value);
}

/*
 * A home that has been away has missed replaces, and may come back to some members before others.
 * An older value that no other member holds counts only once they have all announced.
 */
const struct tfs_peer *tfs_shard_find_replacer(const struct tfs_shard *shard,
					       const struct tfs_value *value)
{
	const struct tfs_core *core = shard->core;
	const struct tfs_peer *peer;

	if (!shard->unheard.size || value->holder_count != 1 ||
	    tfs_holders(value)->node != core->self || !predates_absence(value))
		return NULL;
	for (size_t place = 0; (peer = next_unheard(shard, &place));)
		if (!peer->member.is_away &&
		    !core->io->has_ended(core->io, peer->member.incarnation))
			break;
	return peer;
}

static bool has_heard_enough(const struct tfs_shard *shard)
{
	const struct tfs_peer *peer;

	for (size_t place = 0; (peer = next_unheard(shard, &place));)
		if (tfs_peer_is_reachable(shard->core, peer->member.incarnation))
			return false;
	return true;
}

/*
 * Starts to answer, once every reachable member has announced. The order matters:
 *  1. Repeated requests come first. The publisher of an unfinished replace makes its copy known
 *     only by repeating its PUBLISH. Replication does not act meanwhile.
 *  2. Only then can the home tell which new values no node holds whole, and revert those keys.
 *  3. New requests see the result.
 */
static void open_if_ready(struct tfs_shard *shard)
{
	struct tfs_core *core = shard->core;

	if (shard->state < TFS_SHARD_REBUILDING || !tfs_core_may_answer(core))
		return;
	if (shard->state == TFS_SHARD_REBUILDING) {
		if (!has_heard_enough(shard))
			return;
		enlist(shard, NULL);
		core->rebuilding_count--;
		core->io->wake(core->io);
		shard->state = TFS_SHARD_OPENING;
		tfs_core_redeliver(core, &shard->repeated);
		shard->state = TFS_SHARD_OPEN;
		tfs_list_for_each (binding, &shard->bindings, struct tfs_binding, shard_link)
			tfs_binding_on_open(binding);
	}
	tfs_core_redeliver(core, &shard->repeated);
	tfs_core_redeliver(core, &shard->fresh);
	tfs_deferred_queue_finish(&shard->repeated);
	tfs_deferred_queue_finish(&shard->fresh);
}

void tfs_shards_open(struct tfs_core *core)
{
	for (struct tfs_shard *shard = core->shards; shard < core->unsharded; shard++)
		open_if_ready(shard);
}

static void on_late_member(struct tfs_binding *binding)
{
	if (tfs_binding_head(binding) && predates_absence(tfs_binding_head(binding)))
		tfs_home_review(binding, NULL);
	tfs_binding_settle(binding);
}

void tfs_shard_on_synced(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	struct tfs_shard *shard = tfs_shard_named_by(core, message);

	/* What a member announces while it is away is not taken in. */
	if (!shard || shard->state < TFS_SHARD_REBUILDING || message->epoch != shard->epoch ||
	    !tfs_peer_is_live(core, from))
		return;

	uint64_t *nodes = (void *)shard->unheard.data;
	size_t count = shard->unheard.size / sizeof(*nodes);

	for (size_t i = 0; i < count; i++)
		if (nodes[i] == from)
			nodes[i] = nodes[--count];
	shard->unheard.size = count * sizeof(*nodes);
	if (!count)
		tfs_buf_finish(&shard->unheard);
	if (shard->state == TFS_SHARD_OPEN)
		tfs_list_for_each (binding, &shard->bindings, struct tfs_binding, shard_link)
			if (!tfs_binding_is_stale(binding))
				on_late_member(binding);
	open_if_ready(shard);
}

/* Whoever has been dropped from a queue learns of it only from the REBUILD. */
static void start_epoch(struct tfs_shard *shard)
{
	struct tfs_core *core = shard->core;
	bool is_awaited = shard->repeated.messages.size || shard->fresh.messages.size;

	core->rebuilding_count -= shard->state == TFS_SHARD_REBUILDING;
	tfs_buf_finish(&shard->unheard);
	tfs_deferred_queue_finish(&shard->repeated);
	tfs_deferred_queue_finish(&shard->fresh);
	shard->epoch = core->view;
	shard->is_stale = !tfs_list_is_empty(&shard->bindings);
	shard->state = shard->home == core->self ? TFS_SHARD_UNASKED : TFS_SHARD_ELSEWHERE;
	enlist(shard, shard->state	? &core->unasked_shards
		      : shard->is_stale ? &core->stale_shards
					: NULL);
	if (is_awaited)
		tfs_shard_hurry(shard);
}

void tfs_shard_hurry(struct tfs_shard *shard)
{
	if (shard->state != TFS_SHARD_UNASKED)
		return;
	tfs_list_remove(&shard->work_link);
	tfs_list_insert_after(&shard->core->unasked_shards, &shard->work_link);
}

void tfs_shards_on_view(struct tfs_core *core, bool renews_all, bool was_away)
{
	for (struct tfs_shard *shard = core->shards; shard < core->unsharded; shard++) {
		bool is_here = shard->home == core->self, was_here = shard->state;

		if (is_here != was_here || (is_here && renews_all))
			start_epoch(shard);
		shard->is_outdated = shard->is_stale && (shard->is_outdated || was_away);
		shard->has_stale_spares |= was_away;
	}
}
