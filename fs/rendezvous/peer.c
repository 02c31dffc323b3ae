/* The members as the core sees them: who is reachable, and view changes. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/alloc.h"
#include "fs/rendezvous/core.h"

struct tfs_peer *tfs_peer_find(const struct tfs_core *core, uint64_t node)
{
	struct tfs_peer *peer = core->peers_by_low_bits[node % TFS_COUNT(core->peers_by_low_bits)];

	return peer && peer->member.incarnation == node ? peer
							: tfs_table_find_id(&core->peers, node);
}

bool tfs_peer_is_live(const struct tfs_core *core, uint64_t node)
{
	const struct tfs_peer *peer = tfs_peer_find(core, node);

	return peer && !peer->member.is_away;
}

static bool is_reachable(const struct tfs_peer *peer)
{
	return peer && !peer->member.is_away && !peer->is_suspected;
}

bool tfs_peer_is_reachable(const struct tfs_core *core, uint64_t node)
{
	return is_reachable(tfs_peer_find(core, node));
}

bool tfs_peers_include_silent(const struct tfs_core *core)
{
	tfs_table_for_each (peer, &core->peers, struct tfs_peer)
		if (!is_reachable(peer) && !core->io->has_ended(core->io, peer->member.incarnation))
			return true;
	return false;
}

const char *tfs_peer_name(const struct tfs_core *core, uint64_t node)
{
	const struct tfs_peer *peer = tfs_peer_find(core, node);

	return peer ? peer->member.name : "(ended)";
}

unsigned tfs_peer_distance(const struct tfs_core *core, uint64_t a, uint64_t b)
{
	const struct tfs_peer *one = tfs_peer_find(core, a), *other = tfs_peer_find(core, b);

	return one && other ? tfs_member_distance(&one->member, &other->member) : UINT16_MAX;
}

struct tfs_peer *tfs_peer_of_task(const struct tfs_core *core, const char *task)
{
	tfs_table_for_each (peer, &core->peers, struct tfs_peer)
		if (!strcmp(peer->member.task, task))
			return peer;
	return NULL;
}

void tfs_core_set_fenced(struct tfs_core *core, bool is_fenced)
{
	core->absences += is_fenced;
	core->is_fenced = is_fenced;
	if (is_fenced || core->is_stopped)
		return;
	tfs_shards_open(core);
	tfs_review_start(core, true);
}

bool tfs_core_is_synced(const struct tfs_core *core)
{
	return core->view && !core->untold;
}

bool tfs_core_is_settled(const struct tfs_core *core)
{
	return core->view && tfs_shards_are_settled(core);
}

static void give_up(struct tfs_timer *timer)
{
	struct tfs_peer *peer = tfs_container_of(timer, struct tfs_peer, grace);

	peer->is_given_up = true;
	peer->given_up_in = peer->core->view;

	/*
	 * If the peer died in the middle of a replace, readers are waiting for a new view to bring
	 * the old value back. None has come within the grace, and none will if the peer was the
	 * lead, so revert such keys now.
	 */
	tfs_review_start(peer->core, true);
	tfs_operations_on_suspicion(peer->core, peer);
}

void tfs_core_set_reachable(struct tfs_core *core, uint64_t node, bool reachable)
{
	struct tfs_peer *peer = tfs_peer_find(core, node);

	if (!peer || peer->is_suspected == !reachable || core->is_stopped)
		return;
	peer->is_suspected = !reachable;
	peer->is_given_up = false;
	peer->has_announced = false;
	if (reachable) {
		tfs_timers_stop(&core->timers, &peer->grace);
	} else {
		tfs_core_after(core, &peer->grace, core->config.grace_ms, give_up);
		core->unsettled_until_ms = tfs_core_now(core) + 2 * core->config.grace_ms;
		tfs_operations_on_suspicion(core, peer);
		tfs_steps_stop_awaiting(peer);
		tfs_shards_open(core);
	}
	tfs_review_start(core, false);
}

static struct tfs_peer **shortcut_to(const struct tfs_peer *peer)
{
	struct tfs_core *core = peer->core;

	return &core->peers_by_low_bits[peer->member.incarnation %
					TFS_COUNT(core->peers_by_low_bits)];
}

static void peer_destroy(struct tfs_peer *peer)
{
	tfs_steps_stop_awaiting(peer);
	*shortcut_to(peer) = NULL;
	tfs_timers_stop(&peer->core->timers, &peer->grace);
	tfs_table_remove(&peer->core->peers, &peer->slot);
	free(peer);
}

/* Returns whether it has come back. */
static bool update_peer(struct tfs_core *core, const struct tfs_member *member)
{
	struct tfs_peer *peer = tfs_peer_find(core, member->incarnation);
	bool is_new = !peer;

	if (is_new) {
		peer = tfs_alloc(sizeof(*peer));
		peer->core = core;
		peer->member = *member;
		peer->name_hash = XXH3_64bits(member->name, strlen(member->name));
		tfs_table_add_id(&core->peers, &peer->slot, &peer->member.incarnation);
	}

	bool is_back = peer->member.is_away && !member->is_away;

	peer->has_new_role = is_new || peer->member.is_away != member->is_away ||
			     peer->member.is_lead != member->is_lead;
	peer->member = *member;
	peer->view = core->view;
	*shortcut_to(peer) = peer;
	if (peer->is_given_up)
		peer->given_up_in = core->view;
	if (member->is_away)
		tfs_steps_stop_awaiting(peer);
	return is_back;
}

/*
 * A shard that stays here keeps its epoch, with two exceptions. A member that has come back may
 * hold anything. And in a view that this node has missed, the shard may have been elsewhere.
 */
void tfs_core_set_view(struct tfs_core *core, const struct tfs_view *view)
{
	bool is_back = !tfs_peer_is_live(core, core->self);
	bool has_missed = view->number != core->view + 1 || is_back;
	const struct tfs_member *self = tfs_view_find(view, core->self);
	bool was_away = !self || self->is_away || (core->view && self->away_in > core->view);
	bool has_returners = false;

	if (core->is_stopped)
		return;
	core->view = view->number;
	core->unsettled_until_ms = tfs_core_now(core) + 2 * core->config.grace_ms;
	for (size_t i = 0; i < view->count; i++)
		has_returners |= update_peer(core, &view->members[i]);
	tfs_table_for_each (peer, &core->peers, struct tfs_peer)
		if (peer->view != core->view)
			peer_destroy(peer);
	tfs_shards_assign(core, was_away || is_back);
	tfs_shards_on_view(core, has_missed || has_returners, was_away);
	core->absences += was_away;
	if (was_away)
		tfs_claims_drop_locks(core);
	if (has_missed && tfs_peer_is_live(core, core->self))
		tfs_steps_exchange(core);

	/* Their askers start again. */
	tfs_deferred_queue_finish(&core->early_listings);
	tfs_listings_finish(core);

	tfs_steps_tidy(core);
	tfs_review_start(core, true);
	tfs_shards_open(core);
	tfs_operations_on_view(core);
	tfs_core_redeliver(core, &core->ahead);
}

void tfs_peers_finish(struct tfs_core *core)
{
	tfs_table_for_each (peer, &core->peers, struct tfs_peer)
		peer_destroy(peer);
}
