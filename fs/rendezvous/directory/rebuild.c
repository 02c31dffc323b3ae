/* A home across views: what it passes on when one ends, and how it learns its keys in the next. */
#include <inttypes.h>

#include "fs/rendezvous/directory/binding.h"

/* A publisher that is away will announce its value on its return, unless it is told to drop it. */
static void count_absent_owner(struct tfs_value *value)
{
	const struct tfs_core *core = value->entry->step->core;
	struct tfs_meta meta;

	tfs_meta_decode((struct tfs_bytes){ value->meta, value->meta_size }, &meta);
	if (tfs_peer_find(core, meta.owner) && !tfs_peer_is_live(core, meta.owner))
		tfs_value_add_holder(value, meta.owner, true);
}

static bool is_kept_by_live_node(const struct tfs_value *value)
{
	for (uint32_t i = 0; i < value->holder_count; i++)
		if (tfs_holders(value)[i].is_kept &&
		    tfs_peer_is_live(value->entry->step->core, tfs_holders(value)[i].node))
			return true;
	return false;
}

static void report_conflict(const struct tfs_value *loser)
{
	const struct tfs_entry *entry = loser->entry;
	struct tfs_why why;

	tfs_why_set(
		&why,
		"step %s, key '%.300s': two values were published while the nodes were apart; the one from view %" PRIu64
		" gave way to the later",
		entry->step->name, entry->key, loser->version.view);
	entry->step->core->io->report(entry->step->core->io, "conflict", why.text);
}

/* Until everyone has announced, the later value may yet turn out to be whole nowhere. */
static void keep_later(struct tfs_value *announced, struct tfs_value *head)
{
	bool is_later = tfs_version_is_newer(announced->version, head->version);
	struct tfs_value *loser = is_later ? head : announced;

	if (announced->version.view != head->version.view && is_kept_by_live_node(loser))
		report_conflict(loser);
	if (head->entry->step->core->unsynced)
		tfs_value_reprieve(loser);
	else
		tfs_value_kill(loser);
}

static struct tfs_value *find_or_create(struct tfs_entry *entry, const struct tfs_message *message)
{
	struct tfs_value *value = tfs_value_find(&entry->values, message->id);

	if (!value)
		value = tfs_value_find(&entry->affairs->dying, message->id);
	return value && (value->is_reprieved || value == tfs_entry_head(entry))
		       ? value
		       : tfs_value_create(entry, message);
}

void tfs_home_on_announce(struct tfs_entry *entry, struct tfs_ticket ticket,
			  const struct tfs_message *message)
{
	uint64_t holder = message->flags & TFS_MF_LOST ? message->other : ticket.node;
	struct tfs_value *head = tfs_entry_head(entry);
	struct tfs_value *value = find_or_create(entry, message);
	struct tfs_peer *sender = tfs_peer_find(entry->step->core, ticket.node);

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
	if (value->is_reprieved && head && tfs_version_is_newer(value->version, head->version)) {
		value->is_reprieved = false;
		tfs_list_remove(&value->link);
		tfs_list_append(&entry->values, &value->link);
	}
	if (head && value != head && !value->is_reprieved)
		keep_later(value, head);
	/* Whoever already waits for a key that turns out to be lost expects a new value anyway. */
	if (!(message->flags & TFS_MF_LOST))
		tfs_home_review(entry, NULL);
}

/*
 * What no live node will announce, the old home tells the new: that the value is lost, or that a
 * node which is away holds it, and must be told to drop it should it be replaced.
 */
static void hand_over_unannounced(const struct tfs_value *value)
{
	const struct tfs_entry *entry = value->entry;
	struct tfs_core *core = entry->step->core;
	struct tfs_message message =
		tfs_message_about(TFS_MSG_ANNOUNCE, entry->step, entry->key, false);
	uint64_t home = 0;

	message.flags |= TFS_MF_LOST;
	message.id = value->id;
	message.version = value->version;
	message.ttl_ms = tfs_value_ttl_ms(value);
	message.meta = (struct tfs_bytes){ value->meta, value->meta_size };
	for (uint32_t i = 0; i < value->holder_count; i++) {
		const struct tfs_peer *peer = tfs_peer_find(core, tfs_holders(value)[i].node);

		if (!peer || !peer->member.is_away || !tfs_holders(value)[i].is_whole)
			continue;
		home = home ? home : tfs_home_of(core, entry->step->name, entry->key);
		message.other = peer->member.incarnation;
		tfs_core_send(core, home, &message);
	}
	if (tfs_value_is_lost(value))
		tfs_core_send(core, tfs_home_of(core, entry->step->name, entry->key), &message);
}

/* Ends the leases of receivers that cannot be reached, and forgets the waiters that have ended. */
static void review_peers(struct tfs_entry *entry)
{
	struct tfs_core *core = entry->step->core;

	tfs_list_for_each (value, &entry->values, struct tfs_value, link)
		if (entry->is_edge && tfs_tenure(value)->lease.node != core->self &&
		    !tfs_peer_is_reachable(core, tfs_tenure(value)->lease.node))
			tfs_tenure(value)->lease = (struct tfs_ticket){ 0 };
	tfs_list_for_each (parked, &entry->affairs->parked, struct tfs_parked, link)
		if (!tfs_peer_find(core, parked->ticket.node))
			tfs_parked_destroy(parked);
	if (entry->is_edge || !tfs_entry_head(entry) || !tfs_value_is_lost(tfs_entry_head(entry)))
		tfs_home_review(entry, NULL);
	tfs_entry_settle(entry);
}

void tfs_home_on_view(struct tfs_step *step)
{
	bool is_live = tfs_peer_is_live(step->core, step->core->self);

	tfs_list_for_each (entry, &step->entries, struct tfs_entry, link) {
		if (entry->is_edge) {
			review_peers(entry);
			continue;
		}
		/* A home that was away knows only the past. An unfinished replace may be undone. */
		if (is_live && tfs_entry_head(entry) && !tfs_entry_has_reprieved(entry))
			hand_over_unannounced(tfs_entry_head(entry));
		tfs_entry_destroy(entry);
	}
}

/* After a partition, announcements can outrun the heartbeats that lift a suspicion. */
static bool is_within_reach(const struct tfs_value *value)
{
	for (uint32_t i = 0; i < value->holder_count; i++) {
		const struct tfs_holder *holder = &tfs_holders(value)[i];
		const struct tfs_peer *peer = tfs_peer_find(value->entry->step->core, holder->node);

		if (holder->is_whole && peer && peer->has_announced && !peer->member.is_away)
			return true;
	}
	return tfs_value_has_source(value);
}

void tfs_home_on_open(struct tfs_step *step)
{
	tfs_list_for_each (entry, &step->entries, struct tfs_entry, link) {
		const struct tfs_value *head = tfs_entry_head(entry);

		if (head && !head->is_final && !is_within_reach(head) && tfs_entry_revert(entry))
			tfs_home_review(entry, NULL);
		tfs_entry_settle(entry);
	}
}

void tfs_home_on_reachability(struct tfs_step *step)
{
	tfs_list_for_each (entry, &step->entries, struct tfs_entry, link)
		review_peers(entry);
}

/* Waiters learn of a removal from their own node. A held listing would not, so it is answered. */
void tfs_home_clear(struct tfs_step *step)
{
	tfs_list_for_each (entry, &step->entries, struct tfs_entry, link) {
		tfs_list_for_each (parked, &entry->affairs->parked, struct tfs_parked, link)
			if (parked->type == TFS_MSG_LIST)
				tfs_core_reply(step->core, parked->ticket.node, parked->ticket.id,
					       0, NULL);
		tfs_entry_destroy(entry);
	}
}
