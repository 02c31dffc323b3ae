/* A key across epochs: what its home passes on when one ends, and how it is learnt in the next. */
#include <inttypes.h>

#include "fs/rendezvous/directory/binding.h"

/*
 * A publisher that is away announces nothing now, but keeps its value and will announce it on its
 * return. Counting it as a holder means that it gets the DROP if the value ends meanwhile.
 */
static void count_absent_owner(struct tfs_value *value)
{
	const struct tfs_core *core = value->binding->step->core;
	struct tfs_meta meta;

	tfs_meta_decode((struct tfs_bytes){ value->meta, value->meta_size }, &meta);
	if (meta.origin != TFS_CACHED && tfs_peer_find(core, meta.owner) &&
	    !tfs_peer_is_live(core, meta.owner))
		tfs_value_add_holder(value, meta.owner, true);
}

static bool is_kept_by_live_node(const struct tfs_value *value)
{
	for (uint32_t i = 0; i < value->holder_count; i++)
		if (tfs_holders(value)[i].is_kept &&
		    tfs_peer_is_live(value->binding->step->core, tfs_holders(value)[i].node))
			return true;
	return false;
}

static void report_conflict(const struct tfs_value *loser)
{
	const struct tfs_binding *binding = loser->binding;
	struct tfs_why why;

	tfs_why_set(
		&why,
		"step %s, key '%.300s': two values were published while the nodes were apart; the one from view %" PRIu64
		" gave way to the later",
		binding->step->name, binding->key, loser->version.view);
	binding->step->core->io->report(binding->step->core->io, "conflict", why.text);
}

/*
 * Of two announced values, the later version wins. Until every member has announced, the other is
 * only superseded: the later one may turn out to be whole nowhere, and the key then reverts.
 */
static void keep_later(struct tfs_value *announced, struct tfs_value *head)
{
	bool is_later = tfs_version_is_newer(announced->version, head->version);
	struct tfs_value *loser = is_later ? head : announced;

	if (announced->version.view != head->version.view && is_kept_by_live_node(loser))
		report_conflict(loser);
	if (head->binding->shard->state < TFS_SHARD_OPENING)
		tfs_value_supersede(loser);
	else
		tfs_value_invalidate(loser);
}

static struct tfs_value *find_or_create(struct tfs_binding *binding,
					const struct tfs_message *message)
{
	struct tfs_value *value = tfs_value_find(&binding->values, message->id);

	if (!value)
		value = tfs_value_find(&binding->pending->outdated, message->id);
	return value && (value->is_superseded || value == tfs_binding_head(binding))
		       ? value
		       : tfs_value_create(binding, message);
}

void tfs_home_on_announce(struct tfs_binding *binding, struct tfs_ticket ticket,
			  const struct tfs_message *message)
{
	uint64_t holder = message->flags & TFS_MF_LOST ? message->away_holder : ticket.node;
	struct tfs_value *head = tfs_binding_head(binding);
	struct tfs_value *value = find_or_create(binding, message);
	struct tfs_peer *sender = tfs_peer_find(binding->step->core, ticket.node);

	if (sender)
		sender->has_announced = sender->is_suspected;
	if (holder) {
		struct tfs_holder *added =
			tfs_value_add_holder(value, holder, !(message->flags & TFS_MF_ARRIVING));

		added->is_kept |= !!(message->flags & TFS_MF_KEPT);
		added->is_leaving = message->flags & TFS_MF_LEAVING;
	}
	count_absent_owner(value);
	value->is_final |= message->flags & TFS_MF_LOST && message->version.view;
	if (tfs_version_is_newer(message->version, value->version))
		value->version = message->version;
	if (value->is_superseded && head && tfs_version_is_newer(value->version, head->version)) {
		value->is_superseded = false;
		tfs_list_remove(&value->link);
		tfs_list_append(&binding->values, &value->link);
	}
	if (head && value != head && !value->is_superseded)
		keep_later(value, head);
	/* Parked readers wait on for a new value, instead of failing over one that is lost. */
	if (!(message->flags & TFS_MF_LOST))
		tfs_home_review(binding, NULL);
}

/*
 * What no live node will announce, the old home tells the new: that the value is lost, or that a
 * node which is away holds it, and must be told to drop it should it be replaced.
 */
static void hand_over_unannounced(const struct tfs_value *value)
{
	const struct tfs_binding *binding = value->binding;
	struct tfs_core *core = binding->step->core;
	struct tfs_message message =
		tfs_message_about(TFS_MSG_ANNOUNCE, binding->step, binding->key, false);
	uint64_t home = binding->shard->home;

	message.flags |= TFS_MF_LOST;
	message.id = value->id;
	message.version = value->version;
	message.ttl_ms = tfs_value_ttl_ms(value);
	message.meta = (struct tfs_bytes){ value->meta, value->meta_size };
	for (uint32_t i = 0; i < value->holder_count; i++) {
		const struct tfs_peer *peer = tfs_peer_find(core, tfs_holders(value)[i].node);

		if (!peer || !peer->member.is_away || !tfs_holders(value)[i].is_whole)
			continue;
		message.away_holder = peer->member.incarnation;
		tfs_core_send(core, home, &message);
	}
	if (tfs_value_is_lost(value))
		tfs_core_send(core, home, &message);
}

/*
 * Nothing is handed over in two cases. If this node has been away, another home may have replaced
 * the key, so its own record must not win. And if a replace is unfinished, the new home must be
 * free to revert it, but would take a value that is handed over as final.
 */
void tfs_binding_retire(struct tfs_binding *binding)
{
	if (!binding->shard->is_outdated && !binding->step->is_removed &&
	    tfs_binding_head(binding) && tfs_binding_head(binding)->origin != TFS_CACHED &&
	    !tfs_binding_has_superseded(binding))
		hand_over_unannounced(tfs_binding_head(binding));
	tfs_binding_destroy(binding);
}

/*
 * Whether a node that holds the value whole is reachable, or has just been heard from. When a
 * partition heals, a node's ANNOUNCE can arrive before the heartbeat that ends this node's
 * suspicion of it. Going by the suspicion alone would revert the key to an older value.
 */
static bool is_within_reach(const struct tfs_value *value)
{
	for (uint32_t i = 0; i < value->holder_count; i++) {
		const struct tfs_holder *holder = &tfs_holders(value)[i];
		const struct tfs_peer *peer =
			tfs_peer_find(value->binding->step->core, holder->node);

		if (holder->is_whole && peer && peer->has_announced && !peer->member.is_away)
			return true;
	}
	return tfs_value_has_source(value);
}

/* An earlier home that is only cut off from this one would go on to report its update as made. */
static bool has_live_updater(const struct tfs_value *value)
{
	struct tfs_core *core = value->binding->step->core;
	struct tfs_meta meta;

	tfs_meta_decode((struct tfs_bytes){ value->meta, value->meta_size }, &meta);
	return value->binding->pending->is_updated && tfs_peer_is_live(core, meta.owner) &&
	       !core->io->has_ended(core->io, meta.owner);
}

/* An earlier home may have finished the replace, with copies on members that are silent now. */
static bool may_be_final(const struct tfs_value *value)
{
	const struct tfs_shard *shard = value->binding->shard;

	return value->is_final || (value->version.view < shard->epoch &&
				   tfs_shard_count_silent(shard) >= value->copies);
}

void tfs_binding_revert_if_unheld(struct tfs_binding *binding)
{
	const struct tfs_value *head = tfs_binding_head(binding);

	if (head && !is_within_reach(head) && !may_be_final(head) && !has_live_updater(head) &&
	    tfs_binding_revert(binding))
		tfs_home_review(binding, NULL);
}

void tfs_binding_on_open(struct tfs_binding *binding)
{
	if (tfs_binding_is_stale(binding))
		return;
	tfs_binding_revert_if_unheld(binding);
	tfs_binding_settle(binding);
}

/*
 * When a step is removed, each node fails its own waiters, but not its listings, so a listing that
 * is parked here has to be answered.
 */
void tfs_home_on_removal(struct tfs_step *step)
{
	tfs_list_for_each (pending, &step->core->pendings, struct tfs_pending, link) {
		if (pending->binding->step != step)
			continue;
		tfs_list_for_each (parked, &pending->parked, struct tfs_parked, link)
			if (parked->type == TFS_MSG_LIST)
				tfs_core_reply(step->core, parked->ticket.node, parked->ticket.id,
					       0, NULL);
		tfs_binding_destroy(pending->binding);
	}
}

bool tfs_home_clear_one(struct tfs_step *step)
{
	struct tfs_binding *binding = tfs_list_first(&step->bindings, struct tfs_binding, link);

	if (binding)
		tfs_binding_destroy(binding);
	return binding != NULL;
}
