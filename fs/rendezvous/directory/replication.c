/*
 * A home sees that enough nodes keep each value: as many as its `copies`, its owner among them. A
 * kept copy is never evicted. When a replica is lost, the home counts too few, and asks another.
 */
#include <errno.h>

#include "fs/rendezvous/directory/binding.h"

struct tally {
	uint32_t kept, asked;
	int refusal; /* of some node that was asked */
	bool has_source;
	bool has_failures; /* a fetch failed: the source may be dead, but not yet suspected */
};

static struct tally count(const struct tfs_value *value)
{
	const struct tfs_core *core = value->binding->step->core;
	struct tally tally = { 0 };

	if (value->origin == TFS_CACHED)
		return (struct tally){ .kept = value->copies };
	for (uint32_t i = 0; i < value->holder_count; i++) {
		const struct tfs_holder *it = &tfs_holders(value)[i];
		bool is_reachable = tfs_peer_is_reachable(core, it->node);

		tally.kept += it->is_kept && !it->is_leaving && is_reachable;
		tally.asked += it->is_asked && is_reachable;
		tally.has_source |= it->is_whole && is_reachable;
		tally.has_failures |=
			it->refusal && it->refusal != ENOSPC && it->refusal != ESHUTDOWN;
		if (it->refusal)
			tally.refusal = -it->refusal;
	}
	return tally;
}

/*
 * How good a replica the peer would make: higher is better, and 0 rules it out. A node that has the
 * bytes anyway comes first, then one on another host than the first holder; the hash spreads values
 * over the rest.
 */
static uint64_t score_of(const struct tfs_value *value, const struct tfs_peer *peer)
{
	uint64_t node = peer->member.incarnation;
	const struct tfs_holder *holder = tfs_value_find_holder(value, node);

	if (!tfs_peer_is_reachable(peer->core, node) ||
	    (holder &&
	     (holder->is_kept || holder->is_asked || holder->is_leaving || holder->refusal)))
		return 0;
	return (uint64_t)(holder && holder->is_whole) << 63 |
	       (uint64_t) !!tfs_peer_distance(peer->core, node, tfs_holders(value)[0].node) << 62 |
	       tfs_mix(value->id ^ peer->name_hash) >> 2 | 1;
}

static bool ask_another(struct tfs_value *value)
{
	struct tfs_binding *binding = value->binding;
	struct tfs_message keep =
		tfs_message_about(TFS_MSG_KEEP, binding->step, binding->key, false);
	uint64_t best = 0, best_score = 0;

	tfs_table_for_each (peer, &binding->step->core->peers, struct tfs_peer) {
		uint64_t score = score_of(value, peer);

		if (score > best_score) {
			best = peer->member.incarnation;
			best_score = score;
		}
	}
	if (!best)
		return false;
	tfs_value_add_holder(value, best, false)->is_asked = true;
	keep.id = value->id;
	keep.flags |= TFS_MF_KEPT;
	tfs_core_send(binding->step->core, best, &keep);
	return true;
}

/* A replica that was away and has come back leaves one too many. The owner's copy always stays. */
static void release_surplus(struct tfs_value *value, uint32_t surplus)
{
	struct tfs_binding *binding = value->binding;
	struct tfs_message release =
		tfs_message_about(TFS_MSG_KEEP, binding->step, binding->key, false);
	struct tfs_meta meta;

	release.id = value->id;
	tfs_meta_decode((struct tfs_bytes){ value->meta, value->meta_size }, &meta);
	for (uint32_t i = value->holder_count; i-- && surplus;) {
		struct tfs_holder *holder = &tfs_holders(value)[i];

		if (!holder->is_kept || holder->is_leaving || holder->node == meta.owner ||
		    !tfs_peer_is_reachable(binding->step->core, holder->node))
			continue;
		holder->is_kept = false;
		tfs_core_send(binding->step->core, holder->node, &release);
		surplus--;
	}
}

static int explain(struct tally tally, struct tfs_why *why)
{
	if (tally.refusal == -ENOSPC)
		return tfs_fail(
			why, -ENOSPC,
			"no other node has room for a copy; remove steps that are finished, or raise --host-memory");
	if (tally.refusal == -ESHUTDOWN)
		return tfs_fail(why, -EHOSTDOWN,
				"the nodes that could keep a copy are leaving too");
	return tfs_fail(why, -EHOSTDOWN, "no other node could fetch a copy; see .sys/nodes");
}

/* Returns false if it has to go on waiting: for a copy that is on its way, or for nodes to join. */
static bool try_to_answer(struct tfs_parked *wait, const struct tfs_value *value,
			  struct tally tally)
{
	bool is_leaving = wait->flags & TFS_MF_LEAVING;
	struct tfs_why why = { "" };
	int err = 0;

	if (tfs_binding_is_invalidating(wait->binding, wait->version, 0) && !is_leaving)
		return false;

	/*
	 * `value` is the key's present one. If that has replaced the awaited value, the wait is for
	 * its copies instead. A node that is leaving does not wait for those.
	 */
	if (value && tally.kept < value->copies && (value->id == wait->awaited_id || !is_leaving)) {
		if (tally.asked || (!is_leaving && tally.has_source && tally.refusal != -ENOSPC))
			return false;
		if (!is_leaving || !tally.kept)
			err = explain(tally, &why);
	}
	tfs_core_reply(wait->binding->step->core, wait->ticket.node, wait->ticket.id, err,
		       err ? why.text : NULL);
	return true;
}

/* Whoever refused may have room by now, or a better connection. */
static void expire_refusals(struct tfs_timer *timer)
{
	struct tfs_core *core = tfs_container_of(timer, struct tfs_core, refusal_expiry);

	core->forgives_refusals = true;
	tfs_review_start(core, false);
}

/*
 * Whether it has its copies, or all that the cluster can give it. The second is not enough for a
 * counter whose home may be cut off: the other side goes on from the old value's copies.
 */
static bool is_safe(const struct tfs_value *value, struct tally tally)
{
	const struct tfs_binding *binding = value->binding;

	if (value->copies == 1 || value->is_final || tally.kept >= value->copies)
		return true;
	return tally.has_source && !tally.asked && !tally.has_failures &&
	       !(binding->pending->is_updated && tfs_peers_include_silent(binding->step->core));
}

void tfs_replication_review(struct tfs_binding *binding)
{
	struct tfs_core *core = binding->step->core;
	struct tfs_value *value = tfs_binding_head(binding);
	struct tally tally = value ? count(value) : (struct tally){ 0 };

	if (binding->is_edge || !tfs_shard_is_open(binding->shard))
		return;
	while (value && tally.has_source && !binding->step->record.abort_reason &&
	       tally.kept + tally.asked < value->copies && ask_another(value))
		tally.asked++;
	if (value && tally.refusal && tally.kept + tally.asked < value->copies &&
	    !tfs_timer_is_running(&core->refusal_expiry))
		tfs_core_after(core, &core->refusal_expiry, core->config.grace_ms, expire_refusals);
	if (value && tally.kept > value->copies)
		release_surplus(value, tally.kept - value->copies);
	if (!value || is_safe(value, tally))
		tfs_binding_invalidate_superseded(binding);
	tfs_binding_finish_invalidations(binding);
	tfs_list_for_each (parked, &binding->pending->parked, struct tfs_parked, link)
		if (parked->type == TFS_MSG_WAIT_REPLICAS && try_to_answer(parked, value, tally))
			tfs_parked_destroy(parked);
}

void tfs_replication_on_wait(struct tfs_binding *binding, struct tfs_ticket ticket,
			     const struct tfs_message *wait)
{
	struct tfs_value *value = tfs_value_find(&binding->values, wait->if_id);

	if (binding->is_edge) {
		tfs_core_reply(binding->step->core, ticket.node, ticket.id, 0, NULL);
		return;
	}
	/* Whoever refused before may have room by now. */
	for (uint32_t i = 0; value && i < value->holder_count; i++) {
		struct tfs_holder *holder = &tfs_holders(value)[i];

		holder->refusal = 0;
		if (holder->node == ticket.node)
			holder->is_leaving = wait->flags & TFS_MF_LEAVING;
	}

	struct tfs_parked *parked =
		tfs_parked_create(binding, ticket, TFS_MSG_WAIT_REPLICAS, wait->flags);

	binding->pending->is_updated |= wait->flags & TFS_MF_CERTAIN;
	parked->awaited_id = wait->if_id;
	parked->version = (struct tfs_version){ binding->step->core->view,
						binding->step->core->last_sequence };
}

/* A superseded value may come back, and must not then wait for an answer that it has had. */
static struct tfs_value *find_unended(const struct tfs_binding *binding, uint64_t id)
{
	struct tfs_value *outdated = tfs_value_find(&binding->pending->outdated, id);

	return outdated && outdated->is_superseded ? outdated
						   : tfs_value_find(&binding->values, id);
}

void tfs_replication_on_kept(struct tfs_binding *binding, struct tfs_ticket ticket,
			     const struct tfs_message *kept)
{
	struct tfs_value *value = find_unended(binding, kept->id);
	struct tfs_holder *holder =
		value ? tfs_value_add_holder(value, ticket.node, !kept->error) : NULL;

	if (!holder)
		return;
	holder->is_asked = false;
	holder->is_leaving &= !!kept->error;
	holder->is_kept |= !kept->error;
	holder->refusal = (uint16_t)kept->error;
}
