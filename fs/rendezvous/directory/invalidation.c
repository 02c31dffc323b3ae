/*
 * How a value ends. Its holders are told to drop it, and whoever ended it is answered when they
 * have, since until then the next view could bring it back.
 *
 * A value whose successor asks for copies is first only reprieved: readers get the successor, but
 * the holders keep it, so that the key outlives a publisher who dies before the copies are made.
 */
#include <errno.h>

#include "fs/rendezvous/directory/binding.h"

static void move(struct tfs_value *value, struct tfs_list *list)
{
	tfs_list_remove(&value->link);
	tfs_list_append(list, &value->link);
}

void tfs_value_kill(struct tfs_value *value)
{
	struct tfs_entry *entry = value->entry;
	struct tfs_core *core = entry->step->core;
	struct tfs_message drop =
		tfs_message_about(TFS_MSG_DROP, entry->step, entry->key, entry->is_edge);

	drop.id = value->id;
	for (uint32_t i = 0; i < value->holder_count; i++)
		tfs_core_send(core, tfs_holders(value)[i].node, &drop);
	if (tfs_tenure(value))
		tfs_timers_stop(&core->timers, &tfs_tenure(value)->expiry);
	if (!value->is_reprieved)
		move(value, &tfs_entry_affairs(entry)->dying);
	value->is_reprieved = false;
}

void tfs_value_reprieve(struct tfs_value *value)
{
	move(value, &tfs_entry_affairs(value->entry)->dying);
	value->is_reprieved = true;
}

void tfs_entry_end_reprieves(struct tfs_entry *entry)
{
	tfs_list_for_each (value, &entry->affairs->dying, struct tfs_value, link)
		if (value->is_reprieved)
			tfs_value_kill(value);
}

bool tfs_entry_has_reprieved(const struct tfs_entry *entry)
{
	tfs_list_for_each (value, &entry->affairs->dying, struct tfs_value, link)
		if (value->is_reprieved)
			return true;
	return false;
}

static void refuse_later_than(struct tfs_entry *entry, struct tfs_version version)
{
	tfs_list_for_each (parked, &entry->affairs->parked, struct tfs_parked, link) {
		if (parked->type != TFS_MSG_PUBLISH ||
		    !tfs_version_is_newer(parked->version, version))
			continue;
		tfs_core_reply(entry->step->core, parked->ticket.node, parked->ticket.id,
			       -EHOSTDOWN,
			       "its home could not reach this node, and kept the old value");
		tfs_parked_destroy(parked);
	}
}

bool tfs_entry_revert(struct tfs_entry *entry)
{
	struct tfs_value *heir = NULL;

	tfs_list_for_each (value, &entry->affairs->dying, struct tfs_value, link)
		if (value->is_reprieved && (value->is_final || tfs_value_has_source(value)) &&
		    (!heir || tfs_version_is_newer(value->version, heir->version)))
			heir = value;
	if (!heir)
		return false;

	/* Before the DROP, which a publisher would take for a sign of success. */
	refuse_later_than(entry, heir->version);
	tfs_value_kill(tfs_entry_head(entry));
	heir->is_reprieved = false;
	move(heir, &entry->values);
	return true;
}

bool tfs_entry_is_haunted(const struct tfs_entry *entry, struct tfs_version version)
{
	tfs_list_for_each (value, &entry->affairs->dying, struct tfs_value, link)
		if (!tfs_version_is_newer(value->version, version))
			return true;
	return false;
}

static void confirm(struct tfs_core *core, struct tfs_ticket ticket, struct tfs_version version)
{
	struct tfs_message reply = { .type = TFS_MSG_REPLY,
				     .request = ticket.id,
				     .version = version };

	tfs_core_send(core, ticket.node, &reply);
}

/* Nobody announces an edge value, so nobody need wait for its copies to go. */
void tfs_entry_confirm(struct tfs_entry *entry, struct tfs_ticket ticket,
		       struct tfs_version version)
{
	if (!ticket.id)
		return;
	if (!entry->is_edge && tfs_entry_is_haunted(entry, version))
		tfs_parked_create(entry, ticket, TFS_MSG_PUBLISH, 0)->version = version;
	else
		confirm(entry->step->core, ticket, version);
}

static bool is_still_held(const struct tfs_value *value)
{
	for (uint32_t i = 0; i < value->holder_count; i++)
		if (tfs_peer_is_reachable(value->entry->step->core, tfs_holders(value)[i].node))
			return true;
	return false;
}

void tfs_entry_bury(struct tfs_entry *entry)
{
	tfs_list_for_each (value, &entry->affairs->dying, struct tfs_value, link)
		if (!value->is_reprieved && (entry->is_edge || !is_still_held(value)))
			tfs_value_destroy(value);
	if (entry->is_edge)
		return;
	tfs_list_for_each (parked, &entry->affairs->parked, struct tfs_parked, link) {
		if (parked->type != TFS_MSG_PUBLISH || tfs_entry_is_haunted(entry, parked->version))
			continue;
		confirm(entry->step->core, parked->ticket, parked->version);
		tfs_parked_destroy(parked);
	}
}
