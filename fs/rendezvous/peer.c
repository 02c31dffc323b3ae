/* The members as the core sees them: who is a key's home, who is reachable, and view changes. */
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

/*
 * Rendezvous hashing, by name, so that a restart moves no key's home. The lead is the last resort:
 * when it dies no view can replace it, so nothing should depend on it.
 */
uint64_t tfs_home_of(const struct tfs_core *core, const char *step, const char *key)
{
	uint64_t hash = XXH3_64bits_withSeed(key, strlen(key), XXH3_64bits(step, strlen(step)));
	uint64_t home = 0, best = 0;

	tfs_table_for_each (peer, &core->peers, struct tfs_peer) {
		uint64_t score = peer->member.is_lead ? 1 : tfs_mix(hash ^ peer->name_hash) | 2;

		if (!peer->member.is_away && score > best) {
			best = score;
			home = peer->member.incarnation;
		}
	}
	return home;
}

/*
 * Starts to answer as a home, once every reachable member has announced. The order matters:
 *  1. Repeated requests come first. The publisher of an unfinished replace makes its copy known
 *     only by repeating its PUBLISH. `is_opening` keeps replication from acting meanwhile.
 *  2. Only then can the home tell which new values no node holds whole, and revert those keys.
 *  3. New requests see the result.
 */
static void open_if_synced(struct tfs_core *core)
{
	if (core->unsynced || core->is_fenced)
		return;
	core->is_opening = true;
	tfs_core_redeliver(core, &core->repeated);
	core->is_opening = false;
	tfs_table_for_each (step, &core->steps, struct tfs_step)
		tfs_home_on_open(step);
	tfs_core_redeliver(core, &core->fresh);
}

static void mark_synced(struct tfs_peer *peer)
{
	if (peer->is_synced)
		return;
	peer->is_synced = true;
	peer->core->unsynced--;
	open_if_synced(peer->core);
}

void tfs_peer_on_synced(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	struct tfs_peer *peer = tfs_peer_find(core, from);
	bool is_late = peer->is_synced && peer->may_announce_locks;

	peer->may_announce_locks = false;
	mark_synced(peer);
	if (is_late)
		tfs_table_for_each (step, &core->steps, struct tfs_step)
			tfs_home_on_reachability(step);
}

void tfs_core_set_fenced(struct tfs_core *core, bool is_fenced)
{
	core->absences += is_fenced;
	core->is_fenced = is_fenced;
	open_if_synced(core);
}

bool tfs_core_is_synced(const struct tfs_core *core)
{
	return core->view && !core->unsynced;
}

static void give_up(struct tfs_timer *timer)
{
	struct tfs_peer *peer = tfs_container_of(timer, struct tfs_peer, grace);

	peer->is_given_up = true;
	peer->may_announce_locks = false;

	/*
	 * If the peer died in the middle of a replace, readers are waiting for a new view to bring
	 * the old value back. None has come within the grace, and none will if the peer was the
	 * lead, so revert such keys now.
	 */
	if (tfs_home_is_open(peer->core))
		tfs_table_for_each (step, &peer->core->steps, struct tfs_step)
			tfs_home_on_open(step);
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
		mark_synced(peer);
	}
	tfs_table_for_each (step, &core->steps, struct tfs_step)
		tfs_home_on_reachability(step);
}

static struct tfs_peer **shortcut_to(const struct tfs_peer *peer)
{
	struct tfs_core *core = peer->core;

	return &core->peers_by_low_bits[peer->member.incarnation %
					TFS_COUNT(core->peers_by_low_bits)];
}

static void peer_destroy(struct tfs_peer *peer)
{
	*shortcut_to(peer) = NULL;
	tfs_timers_stop(&peer->core->timers, &peer->grace);
	tfs_table_remove(&peer->core->peers, &peer->slot);
	free(peer);
}

static void update_peer(struct tfs_core *core, const struct tfs_member *member)
{
	struct tfs_peer *peer = tfs_peer_find(core, member->incarnation);

	if (!peer) {
		peer = tfs_alloc(sizeof(*peer));
		peer->core = core;
		peer->member = *member;
		peer->name_hash = XXH3_64bits(member->name, strlen(member->name));
		tfs_table_add_id(&core->peers, &peer->slot, &peer->member.incarnation);
	}
	peer->member = *member;
	peer->view = core->view;
	*shortcut_to(peer) = peer;
	peer->has_announced = false;
	peer->may_announce_locks = !member->is_away && !peer->is_given_up;
	peer->knows_steps &= !member->is_away;
	peer->is_synced = !is_reachable(peer);
	core->unsynced += !peer->is_synced;
}

/*
 * Sends every step's record to members that are new or were away. If the author of a step's last
 * change has gone, it may have told only some nodes, so that record goes to all.
 */
static void share_steps(struct tfs_core *core)
{
	tfs_table_for_each (peer, &core->peers, struct tfs_peer) {
		if (peer->knows_steps || peer->member.is_away)
			continue;
		peer->knows_steps = true;
		tfs_table_for_each (step, &core->steps, struct tfs_step)
			if (!tfs_step_record_is_empty(&step->record))
				tfs_step_tell(step, peer->member.incarnation, 0);
	}
	tfs_table_for_each (step, &core->steps, struct tfs_step) {
		if (step->changed_by && !tfs_peer_is_live(core, step->changed_by)) {
			step->changed_by = 0;
			tfs_step_tell_all(step);
		}
	}
}

/* Homes start afresh in each view: everyone says again what it holds, claims and waits for. */
void tfs_core_set_view(struct tfs_core *core, const struct tfs_view *view)
{
	if (core->is_stopped)
		return;
	core->view = view->number;
	core->unsettled_until_ms = tfs_core_now(core) + 2 * core->config.grace_ms;
	core->unsynced = 0;
	for (size_t i = 0; i < view->count; i++)
		update_peer(core, &view->members[i]);
	tfs_table_for_each (peer, &core->peers, struct tfs_peer)
		if (peer->view != core->view)
			peer_destroy(peer);
	tfs_deferred_queue_finish(&core->repeated);
	tfs_deferred_queue_finish(&core->fresh);

	core->absences += !tfs_peer_is_live(core, core->self);
	share_steps(core);
	tfs_table_for_each (step, &core->steps, struct tfs_step) {
		tfs_home_on_view(step);
		tfs_copies_announce(step);
	}
	tfs_claims_announce(core);
	tfs_operations_on_view(core);
	tfs_table_for_each (peer, &core->peers, struct tfs_peer)
		if (!peer->member.is_away && tfs_peer_is_live(core, core->self))
			tfs_core_send(core, peer->member.incarnation,
				      &(struct tfs_message){ .type = TFS_MSG_SYNCED });
	tfs_core_redeliver(core, &core->ahead);
}

void tfs_peers_finish(struct tfs_core *core)
{
	tfs_table_for_each (peer, &core->peers, struct tfs_peer)
		peer_destroy(peer);
}
