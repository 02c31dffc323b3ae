/* How a home answers reads of a key, and parks those that have to wait. */
#include <errno.h>

#include "fs/rendezvous/directory/binding.h"

/* Lists the reachable nodes that hold the value whole. */
static struct tfs_bytes name_holders(const struct tfs_value *value,
				     uint64_t nodes[TFS_HOLDERS_NAMED])
{
	size_t count = 0;

	for (uint32_t i = 0; i < value->holder_count && count < TFS_HOLDERS_NAMED; i++)
		if (tfs_holders(value)[i].is_whole &&
		    tfs_peer_is_reachable(value->binding->step->core, tfs_holders(value)[i].node))
			nodes[count++] = htole64(tfs_holders(value)[i].node);
	return (struct tfs_bytes){ nodes, count * sizeof(*nodes) };
}

static void refuse_unheld(struct tfs_value *value, struct tfs_ticket ticket)
{
	struct tfs_why why;
	int err = tfs_fail(
		&why, -ESTALE,
		"it was lost when the only node that held it restarted or left; publish it again");

	for (uint32_t i = 0; i < value->holder_count; i++) {
		const struct tfs_peer *peer =
			tfs_peer_find(value->binding->step->core, tfs_holders(value)[i].node);

		if (peer && tfs_holders(value)[i].is_whole)
			err = tfs_fail(
				&why, -EHOSTDOWN,
				"its holder, node %s, is unreachable; bring that back, or publish it again",
				peer->member.name);
	}
	tfs_binding_refuse(value->binding, ticket, err, why.text);
}

static void attach_bytes(const struct tfs_value *value, uint64_t reader,
			 const struct tfs_message *publish, struct tfs_message *reply)
{
	struct tfs_core *core = value->binding->step->core;
	uint64_t room =
		reader == core->self ? TFS_INLINE_MAX : core->io->inline_room(core->io, reader);
	bool is_fresh = publish && publish->id == value->id && publish->flags & TFS_MF_HAS_DATA;

	if (!is_fresh && !value->is_stashed) {
		tfs_copy_attach(core, reply, room);
		return;
	}

	struct tfs_bytes bytes = is_fresh ? publish->data : tfs_stash_bytes(value);

	if (bytes.size <= room) {
		reply->flags |= TFS_MF_HAS_DATA;
		reply->data = bytes;
	}
}

/*
 * The asker counts as a holder from this moment, before it has a byte, so that a later DROP
 * reaches it and its copy cannot outlive the value.
 */
static void grant(struct tfs_value *value, struct tfs_ticket ticket, uint64_t flags,
		  const struct tfs_message *publish, struct tfs_message *reply)
{
	const struct tfs_holder *known = tfs_value_find_holder(value, ticket.node);
	bool was_holder = known && (known->is_whole || known->source);
	struct tfs_holder *holder = tfs_value_add_holder(value, ticket.node, false);

	holder->grant = reply->grant = ++value->binding->step->core->last_sequence;
	reply->source = tfs_source_assign(value, holder);
	reply->flags |= tfs_source_is_crowded(value, ticket.node) ? TFS_MF_RELAY : 0;
	/* This reader can take the first chunks while the rest is being copied in. */
	reply->flags |= value->origin == TFS_BEING_PUT ? TFS_MF_RELAY : 0;
	if (!was_holder && flags & TFS_MF_HAS_DATA)
		attach_bytes(value, ticket.node, publish, reply);
}

/* A reader of a cached value keeps no copy, which would only take the room of another value. */
static void lend(struct tfs_value *value, struct tfs_ticket ticket, uint64_t flags,
		 const struct tfs_message *publish, struct tfs_message *reply)
{
	if (flags & TFS_MF_LEASE && tfs_copy_lease(value->binding->step->core, value->id))
		reply->flags |= TFS_MF_LEASE;
	if (flags & TFS_MF_HAS_DATA && !(flags & TFS_MF_NO_COPY) &&
	    !tfs_value_find_holder(value, ticket.node))
		attach_bytes(value, ticket.node, publish, reply);
}

static void answer(struct tfs_value *value, struct tfs_ticket ticket, uint64_t flags,
		   const struct tfs_message *publish)
{
	struct tfs_binding *binding = value->binding;
	struct tfs_message reply =
		tfs_message_about(TFS_MSG_REPLY, binding->step, binding->key, binding->is_edge);
	uint64_t holders[TFS_HOLDERS_NAMED];

	reply.holders = name_holders(value, holders);
	if (!reply.holders.size && !(flags & TFS_MF_STAT)) {
		refuse_unheld(value, ticket);
		return;
	}
	reply.request = ticket.id;
	reply.id = value->id;
	reply.version = value->version;
	reply.ttl_ms = tfs_value_ttl_ms(value);
	reply.meta = (struct tfs_bytes){ value->meta, value->meta_size };
	if (flags & TFS_MF_LEASE && binding->is_edge)
		tfs_lease(value)->receiver = ticket;
	if (value->origin == TFS_CACHED && !(flags & TFS_MF_KEPT))
		lend(value, ticket, flags, publish, &reply);
	else if (!(flags & (TFS_MF_STAT | TFS_MF_NO_COPY)))
		grant(value, ticket, flags, publish, &reply);
	tfs_core_send(binding->step->core, ticket.node, &reply);
}

static struct tfs_value *value_for(const struct tfs_binding *binding, uint64_t flags)
{
	struct tfs_value *head = tfs_binding_head(binding);

	if (head && head->origin == TFS_BEING_PUT &&
	    flags & (TFS_MF_STAT | TFS_MF_NO_COPY | TFS_MF_NO_WAIT | TFS_MF_TAKE))
		return NULL;
	if (flags & TFS_MF_STAT)
		return head && !tfs_value_is_lost(head) ? head : NULL;
	if (tfs_binding_is_closing(binding) || (head && head->origin && tfs_value_is_lost(head)))
		return NULL;

	/*
	 * A replace is unfinished, and no reachable node holds the new value. The reader waits
	 * instead of failing: either the publisher becomes reachable again, or the home reverts to
	 * the old value.
	 */
	if (head && !(flags & TFS_MF_NO_WAIT) && tfs_binding_has_superseded(binding) &&
	    !tfs_value_has_source(head))
		return NULL;
	tfs_list_for_each (value, &binding->values, struct tfs_value, link)
		if (!(flags & TFS_MF_LEASE) || !binding->is_edge || !tfs_lease(value)->receiver.id)
			return value;
	return NULL;
}

static void refuse_uncertain(struct tfs_binding *binding, struct tfs_ticket ticket,
			     const struct tfs_peer *replacer)
{
	struct tfs_why why;

	tfs_why_set(&why,
		    "node %s, which its home cannot reach, may have replaced it; see .sys/nodes",
		    replacer->member.name);
	tfs_binding_refuse(binding, ticket, -EHOSTDOWN, why.text);
}

/* Returns false if the WANT has to go on waiting. */
static bool try_want(struct tfs_binding *binding, struct tfs_ticket ticket, uint64_t flags,
		     uint64_t unless_id, const struct tfs_message *publish)
{
	struct tfs_value *value = value_for(binding, flags);

	if (value && value->id == unless_id)
		value = NULL;

	/* A lease to a receiver that cannot be reached would keep the value from the others. */
	if (flags & TFS_MF_LEASE && !(flags & TFS_MF_NO_WAIT) &&
	    ticket.node != binding->step->core->self &&
	    !tfs_peer_is_reachable(binding->step->core, ticket.node))
		return false;

	const struct tfs_peer *replacer =
		value ? tfs_shard_find_replacer(binding->shard, value) : NULL;

	if (replacer && !(flags & TFS_MF_NO_WAIT))
		return false;
	if (replacer)
		refuse_uncertain(binding, ticket, replacer);
	else if (value)
		answer(value, ticket, flags, publish);
	else if (flags & TFS_MF_NO_WAIT)
		tfs_binding_refuse(binding, ticket, -ENOENT, "it has not been published");
	return value || flags & TFS_MF_NO_WAIT;
}

static void serve(struct tfs_parked *parked, const struct tfs_message *publish)
{
	struct tfs_binding *binding = parked->binding;

	if (parked->type == TFS_MSG_LIST)
		tfs_listing_resume(parked);
	else if (!try_want(binding, parked->ticket, parked->flags, parked->unless_id, publish))
		return;
	tfs_parked_destroy(parked);
}

/*
 * Answers the parked reads that can be answered now. `publish`, if not NULL, may carry the bytes of
 * the value that has just come.
 */
void tfs_home_review(struct tfs_binding *binding, const struct tfs_message *publish)
{
	if (tfs_binding_is_closing(binding))
		return;
	tfs_list_for_each (parked, &binding->pending->parked, struct tfs_parked, link) {
		if (binding->is_edge && !tfs_binding_head(binding))
			return;
		if (parked->type == TFS_MSG_WANT || parked->type == TFS_MSG_LIST)
			serve(parked, publish);
	}
}

static void on_timeout(struct tfs_timer *timer)
{
	serve(tfs_container_of(timer, struct tfs_parked, timeout), NULL);
}

/*
 * Parks a request that does not wait for keys, but should see a file that was just closed. It is
 * served when the file's PUBLISH comes, or when the settling time is over.
 */
struct tfs_parked *tfs_home_hold(struct tfs_binding *binding, struct tfs_ticket ticket,
				 enum tfs_message_type type, uint64_t flags)
{
	struct tfs_parked *parked = tfs_parked_create(binding, ticket, type, flags);

	tfs_core_after(binding->step->core, &parked->timeout, tfs_binding_settling_ms(binding),
		       on_timeout);
	return parked;
}

void tfs_home_on_want(struct tfs_binding *binding, struct tfs_ticket ticket,
		      const struct tfs_message *want)
{
	uint64_t unless_id = want->flags & TFS_MF_UNLESS ? want->unless_id : 0;
	uint64_t if_id = unless_id ? 0 : want->if_id;
	struct tfs_value *named = if_id ? tfs_value_find(&binding->values, if_id) : NULL;

	if (named)
		answer(named, ticket, want->flags, NULL);
	else if (if_id)
		tfs_binding_refuse(binding, ticket, -ENOENT, "it has changed meanwhile");
	else if (want->flags & TFS_MF_NO_WAIT && tfs_binding_settling_ms(binding))
		tfs_home_hold(binding, ticket, TFS_MSG_WANT, want->flags)->unless_id = unless_id;
	else if (!try_want(binding, ticket, want->flags, unless_id, NULL))
		tfs_parked_create(binding, ticket, TFS_MSG_WANT, want->flags)->unless_id =
			unless_id;
}
