/*
 * How a value ends. Its holders are told to drop it, and whoever ended it is answered when they
 * have, since until then the next view could bring it back.
 *
 * A value whose successor asks for copies is first only superseded: readers get the successor, but
 * the holders keep it, so that the key outlives a publisher who dies before the copies are made.
 */
#include <errno.h>

#include "fs/rendezvous/directory/binding.h"

static void move(struct tfs_value *value, struct tfs_list *list)
{
	tfs_list_remove(&value->link);
	tfs_list_append(list, &value->link);
}

static void send_drop(const struct tfs_binding *binding, uint64_t id, uint64_t node)
{
	struct tfs_message drop =
		tfs_message_about(TFS_MSG_DROP, binding->step, binding->key, binding->is_edge);

	drop.id = id;
	tfs_core_send(binding->step->core, node, &drop);
}

/* The node that published the value, if that has yet to be answered; else 0. */
static uint64_t unanswered_publisher(const struct tfs_value *value)
{
	tfs_list_for_each (parked, &value->binding->pending->parked, struct tfs_parked, link)
		if (parked->type == TFS_MSG_PUBLISH && parked->published_id == value->id)
			return parked->ticket.node;
	return 0;
}

/*
 * A publisher gets its DROP only after its answer. Should this home die first, the publisher still
 * has its value to repeat, and so to end an older one whose DROP was lost.
 */
void tfs_value_invalidate(struct tfs_value *value)
{
	struct tfs_binding *binding = value->binding;
	struct tfs_core *core = binding->step->core;
	uint64_t publisher = unanswered_publisher(value);

	for (uint32_t i = 0; i < value->holder_count; i++)
		if (tfs_holders(value)[i].node != publisher)
			send_drop(binding, value->id, tfs_holders(value)[i].node);
	if (tfs_lease(value))
		tfs_timers_stop(&core->timers, &tfs_lease(value)->expiry);
	if (!value->is_superseded)
		move(value, &tfs_binding_pending(binding)->outdated);
	value->is_superseded = false;
}

void tfs_value_supersede(struct tfs_value *value)
{
	move(value, &tfs_binding_pending(value->binding)->outdated);
	value->is_superseded = true;
}

void tfs_binding_invalidate_superseded(struct tfs_binding *binding)
{
	tfs_list_for_each (value, &binding->pending->outdated, struct tfs_value, link)
		if (value->is_superseded)
			tfs_value_invalidate(value);
}

bool tfs_binding_has_superseded(const struct tfs_binding *binding)
{
	tfs_list_for_each (value, &binding->pending->outdated, struct tfs_value, link)
		if (value->is_superseded)
			return true;
	return false;
}

static bool has_ended(const struct tfs_binding *binding, uint64_t id)
{
	const struct tfs_value *outdated = tfs_value_find(&binding->pending->outdated, id);

	return outdated ? !outdated->is_superseded : !tfs_value_find(&binding->values, id);
}

/* Once it has been answered, well or not. */
static void end_parked_write(struct tfs_parked *parked)
{
	if (parked->published_id && has_ended(parked->binding, parked->published_id))
		send_drop(parked->binding, parked->published_id, parked->ticket.node);
	tfs_parked_destroy(parked);
}

static void refuse_later_than(struct tfs_binding *binding, struct tfs_version version)
{
	tfs_list_for_each (parked, &binding->pending->parked, struct tfs_parked, link) {
		if (parked->type != TFS_MSG_PUBLISH ||
		    !tfs_version_is_newer(parked->version, version))
			continue;
		tfs_core_reply(binding->step->core, parked->ticket.node, parked->ticket.id,
			       -EHOSTDOWN,
			       "its home could not reach this node, and kept the old value");
		end_parked_write(parked);
	}
}

bool tfs_binding_revert(struct tfs_binding *binding)
{
	struct tfs_value *previous = NULL;

	tfs_list_for_each (value, &binding->pending->outdated, struct tfs_value, link)
		if (value->is_superseded && (value->is_final || tfs_value_has_source(value)) &&
		    (!previous || tfs_version_is_newer(value->version, previous->version)))
			previous = value;
	if (!previous)
		return false;

	/*
	 * The error must reach the publisher before the DROP. If the view changed between the two,
	 * a publisher that had only the DROP would report success; see tfs_publish_ask().
	 */
	refuse_later_than(binding, previous->version);
	tfs_value_invalidate(tfs_binding_head(binding));
	previous->is_superseded = false;
	move(previous, &binding->values);
	return true;
}

bool tfs_binding_is_invalidating(const struct tfs_binding *binding, struct tfs_version version,
				 uint64_t unless_id)
{
	tfs_list_for_each (value, &binding->pending->outdated, struct tfs_value, link)
		if (!tfs_version_is_newer(value->version, version) && value->id != unless_id)
			return true;
	return false;
}

static void confirm(struct tfs_core *core, struct tfs_ticket ticket, struct tfs_version version,
		    uint64_t flags)
{
	struct tfs_message reply = {
		.type = TFS_MSG_REPLY, .flags = flags, .request = ticket.id, .version = version
	};

	tfs_core_send(core, ticket.node, &reply);
}

/*
 * An edge value is never announced in a new view, so a leftover copy cannot bring it back, and the
 * answer need not wait for its holders.
 */
void tfs_binding_confirm(struct tfs_binding *binding, struct tfs_ticket ticket,
			 struct tfs_version version, uint64_t published_id, uint64_t flags)
{
	if (!ticket.id)
		return;
	if (binding->is_edge || !tfs_binding_is_invalidating(binding, version, published_id)) {
		confirm(binding->step->core, ticket, version, flags);
		return;
	}

	struct tfs_parked *parked = tfs_parked_create(binding, ticket, TFS_MSG_PUBLISH, flags);

	parked->version = version;
	parked->published_id = published_id;
}

static bool is_still_held(const struct tfs_value *value)
{
	for (uint32_t i = 0; i < value->holder_count; i++)
		if (tfs_peer_is_reachable(value->binding->step->core, tfs_holders(value)[i].node))
			return true;
	return false;
}

void tfs_binding_finish_invalidations(struct tfs_binding *binding)
{
	tfs_list_for_each (value, &binding->pending->outdated, struct tfs_value, link)
		if (!value->is_superseded && (binding->is_edge || !is_still_held(value)))
			tfs_value_destroy(value);
	if (binding->is_edge)
		return;
	tfs_list_for_each (parked, &binding->pending->parked, struct tfs_parked, link) {
		if (parked->type != TFS_MSG_PUBLISH ||
		    tfs_binding_is_invalidating(binding, parked->version, parked->published_id))
			continue;
		confirm(binding->step->core, parked->ticket, parked->version, parked->flags);
		end_parked_write(parked);
	}
}
