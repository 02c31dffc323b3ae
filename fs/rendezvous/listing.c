/* A node's share of a listing: the keys that live here, or the steps that it knows to be in use. */
#include "fs/rendezvous/entry.h"

#define NAMES_PER_MESSAGE (256 * TFS_KIB)

struct listing {
	struct tfs_core *core;
	struct tfs_ticket ticket;
	struct tfs_buf names;
};

static void flush(struct listing *listing)
{
	struct tfs_message message = {
		.type = TFS_MSG_NAMES,
		.request = listing->ticket.id,
		.data = tfs_buf_bytes(&listing->names),
	};

	if (listing->names.size)
		tfs_core_send(listing->core, listing->ticket.node, &message);
	listing->names.size = 0;
}

static void add(struct listing *listing, const char *name)
{
	tfs_buf_append(&listing->names, name, strlen(name) + 1);
	if (listing->names.size >= NAMES_PER_MESSAGE)
		flush(listing);
}

static void add_keys(struct listing *listing, const struct tfs_step *step)
{
	char spelled[TFS_KEY_MAX + 1];

	tfs_table_for_each (entry, &step->entries, struct tfs_entry) {
		const struct tfs_value *head = tfs_entry_head(entry);

		if (!head || tfs_value_is_lost(head))
			continue;
		if (entry->is_edge)
			tfs_edge_spell(entry->key, listing->core->self, spelled);
		add(listing, entry->is_edge ? spelled : entry->key);
	}
}

static bool has_waiters(const struct tfs_step *step)
{
	tfs_list_for_each (errand, &step->errands, struct tfs_errand, link)
		if (errand->request->verb == TFS_GET || errand->request->verb == TFS_TAKE)
			return true;
	return false;
}

static bool has_keys(const struct tfs_step *step)
{
	tfs_table_for_each (entry, &step->entries, struct tfs_entry)
		if (tfs_entry_head(entry))
			return true;
	return false;
}

static bool is_listed(const struct tfs_step *step, uint64_t flags)
{
	if (flags & TFS_MF_FILLED)
		return has_keys(step);
	if (flags & TFS_MF_BUSY)
		return step->writers || !tfs_list_is_empty(&step->errands) ||
		       tfs_copies_are_in_use(step);
	return step->record.is_made || step->record.abort_reason ||
	       tfs_table_count(&step->entries) || has_waiters(step);
}

static void add_steps(struct listing *listing, uint64_t flags)
{
	tfs_table_for_each (step, &listing->core->steps, struct tfs_step)
		if (*step->name && is_listed(step, flags))
			add(listing, step->name);
}

void tfs_listing_send(struct tfs_core *core, struct tfs_ticket ticket, const struct tfs_step *step,
		      uint64_t flags)
{
	struct listing listing = { core, ticket };

	if (step)
		add_keys(&listing, step);
	else
		add_steps(&listing, flags);
	flush(&listing);
	tfs_buf_finish(&listing.names);
	tfs_core_reply(core, ticket.node, ticket.id, 0, NULL);
}

/* The key that was closed last, if its PUBLISH is still to come. */
static struct tfs_entry *find_settling(struct tfs_core *core, const struct tfs_step *step)
{
	struct tfs_entry *latest = NULL;

	tfs_table_for_each (parked, &core->parked, struct tfs_parked)
		if (parked->type == TFS_MSG_CLAIM && parked->entry->step == step &&
		    tfs_entry_settling_ms(parked->entry) >
			    (latest ? tfs_entry_settling_ms(latest) : 0))
			latest = parked->entry;
	return latest;
}

void tfs_home_on_list(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	struct tfs_ticket ticket = { from, message->request };
	struct tfs_step *step = message->step ? tfs_step_get(core, message->step) : NULL;
	struct tfs_entry *settling = find_settling(core, step);

	if (settling)
		tfs_home_hold(settling, ticket, TFS_MSG_LIST, 0);
	else
		tfs_listing_send(core, ticket, step, message->flags);
}
