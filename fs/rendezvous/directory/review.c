/*
 * A home's second look at its keys, after members have come, gone or fallen silent. The keys that
 * somebody is waiting for are seen to at once, and the rest a few at a time.
 */
#include "fs/rendezvous/directory/binding.h"

/* A member that has been away drops its cached values when it comes back. */
static bool has_let_go(const struct tfs_value *value, uint64_t node)
{
	const struct tfs_core *core = value->binding->step->core;

	return value->origin == TFS_CACHED ? !tfs_peer_is_live(core, node)
					   : !tfs_peer_find(core, node);
}

/* As far as a home cares, a member that is away has no requests: it repeats them on its return. */
static void drop_absent_members(struct tfs_binding *binding)
{
	struct tfs_core *core = binding->step->core;
	struct tfs_value *head = tfs_binding_head(binding);

	tfs_list_for_each (parked, &binding->pending->parked, struct tfs_parked, link)
		if (binding->is_edge ? !tfs_peer_find(core, parked->ticket.node)
				     : !tfs_peer_is_live(core, parked->ticket.node))
			tfs_parked_destroy(parked);
	for (uint32_t i = head ? head->holder_count : 0; i--;) {
		struct tfs_holder *holder = &tfs_holders(head)[i];

		holder->refusal = core->forgives_refusals ? 0 : holder->refusal;
		if (has_let_go(head, holder->node)) {
			tfs_source_release(head, holder);
			tfs_value_remove_holder(head, holder->node, UINT64_MAX);
		}
	}
	if (head && head->origin == TFS_CACHED && !head->holder_count)
		tfs_value_invalidate(head);
}

/* A receiver that cannot be reached would keep the value from the others. */
static void end_leases(struct tfs_binding *binding)
{
	struct tfs_core *core = binding->step->core;

	tfs_list_for_each (value, &binding->values, struct tfs_value, link)
		if (tfs_lease(value)->receiver.node != core->self &&
		    !tfs_peer_is_reachable(core, tfs_lease(value)->receiver.node))
			tfs_lease(value)->receiver = (struct tfs_ticket){ 0 };
}

static void review(struct tfs_binding *binding, bool reverts)
{
	if (tfs_binding_is_stale(binding)) {
		tfs_shard_hurry(binding->shard);
		tfs_binding_retire(binding);
		return;
	}
	if (binding->is_edge)
		end_leases(binding);
	drop_absent_members(binding);
	if (reverts && tfs_shard_is_open(binding->shard))
		tfs_binding_revert_if_unheld(binding);

	const struct tfs_value *head = tfs_binding_head(binding);

	if (binding->is_edge || !head || !tfs_value_is_lost(head))
		tfs_home_review(binding, NULL);
	tfs_binding_settle(binding);
}

void tfs_review_start(struct tfs_core *core, bool reverts)
{
	tfs_list_for_each (pending, &core->pendings, struct tfs_pending, link)
		review(pending->binding, reverts);
	core->unreviewed = core->config.shard_count + 1;
	core->io->wake(core->io);
}

/* A new review goes on from where the last had got to, so that frequent ones still reach all. */
size_t tfs_review_next(struct tfs_core *core)
{
	if (!core->unreviewed)
		return 0;

	struct tfs_shard *shard = &core->shards[core->next_to_review];
	size_t effort = 1;

	core->next_to_review = (core->next_to_review + 1) % (core->config.shard_count + 1);
	tfs_list_for_each (binding, &shard->bindings, struct tfs_binding, shard_link) {
		review(binding, false);
		effort++;
	}
	if (shard == core->unsharded)
		effort += tfs_copies_drop_orphans(core);
	else if (core->has_stayed)
		effort += tfs_copies_tell_kept(shard);
	if (!--core->unreviewed)
		core->forgives_refusals = core->has_stayed = false;
	return effort;
}
