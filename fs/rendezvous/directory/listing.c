/* A node's share of a listing: the keys that live here, or the steps that it knows to be in use. */
#include "fs/rendezvous/directory/binding.h"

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
		.names = tfs_buf_bytes(&listing->names),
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

static void add_typed(struct listing *listing, enum tfs_file_type type, const char *name)
{
	tfs_put_u8(&listing->names, (uint8_t)('0' + type));
	add(listing, name);
}

static void finish(struct listing *listing)
{
	flush(listing);
	tfs_buf_finish(&listing->names);
	tfs_core_reply(listing->core, listing->ticket.node, listing->ticket.id, 0, NULL);
}

static bool is_present(const struct tfs_binding *binding)
{
	const struct tfs_value *head = tfs_binding_head(binding);

	return head && !tfs_value_is_lost(head) && head->origin != TFS_BEING_PUT;
}

static enum tfs_file_type type_of(const struct tfs_binding *binding)
{
	const struct tfs_value *head = tfs_binding_head(binding);
	struct tfs_meta meta = { .type = TFS_FILE };

	if (head)
		tfs_meta_decode((struct tfs_bytes){ head->meta, head->meta_size }, &meta);
	return meta.type;
}

static const char *spell(const struct tfs_binding *binding, char spelled[TFS_KEY_MAX + 1])
{
	if (!binding->is_edge)
		return binding->key;
	tfs_edge_spell(binding->key, binding->step->core->self, spelled);
	return spelled;
}

static void add_keys(struct listing *listing, const struct tfs_step *step)
{
	char spelled[TFS_KEY_MAX + 1];

	tfs_list_for_each (binding, &step->bindings, struct tfs_binding, link)
		if (is_present(binding) && type_of(binding) != TFS_FOLDER)
			add(listing, spell(binding, spelled));
}

/* A file that has just been closed counts, so that nobody has to wait to see its folder. */
static bool fills_folder(const struct tfs_binding *binding)
{
	return is_present(binding) || tfs_binding_is_closing(binding);
}

static bool exists(const struct tfs_folder *folder)
{
	for (struct tfs_binding *binding = folder->first; binding;
	     binding = tfs_folder_next(folder, binding))
		if (fills_folder(binding))
			return true;
	tfs_list_for_each (child, &folder->children, struct tfs_folder, sibling)
		if (exists(child))
			return true;
	return false;
}

static void add_contents(struct listing *listing, const struct tfs_folder *folder, bool only_one)
{
	char spelled[TFS_KEY_MAX + 1];
	size_t children = 0;

	for (struct tfs_binding *binding = folder->first; binding;
	     binding = tfs_folder_next(folder, binding)) {
		enum tfs_file_type type = type_of(binding);

		if (type == TFS_FOLDER || !(only_one ? fills_folder(binding) : is_present(binding)))
			continue;
		add_typed(listing, type, tfs_key_leaf(spell(binding, spelled)));
		if (only_one)
			return;
	}
	tfs_list_for_each (child, &folder->children, struct tfs_folder, sibling) {
		if (!exists(child))
			continue;
		add_typed(listing, TFS_FOLDER, child->name);
		/* The asker may be hiding one of them. */
		if (only_one && ++children == 2)
			return;
	}
}

static void add_tree(struct listing *listing, const struct tfs_folder *folder)
{
	for (struct tfs_binding *binding = folder->first; binding;
	     binding = tfs_folder_next(folder, binding))
		if (fills_folder(binding) && !binding->is_edge)
			add(listing, binding->key);
	tfs_list_for_each (child, &folder->children, struct tfs_folder, sibling)
		add_tree(listing, child);
}

static bool has_waiters(const struct tfs_step *step)
{
	tfs_list_for_each (op, &step->operations, struct tfs_operation, link)
		if (op->request->verb == TFS_GET || op->request->verb == TFS_TAKE)
			return true;
	return false;
}

static bool has_keys(const struct tfs_step *step)
{
	tfs_list_for_each (binding, &step->bindings, struct tfs_binding, link)
		if (tfs_binding_head(binding))
			return true;
	return false;
}

static bool is_listed(const struct tfs_step *step, uint64_t flags)
{
	if (flags & TFS_MF_FILLED)
		return has_keys(step);
	if (flags & TFS_MF_BUSY)
		return step->writers || !tfs_list_is_empty(&step->operations) ||
		       tfs_copies_are_in_use(step);
	return step->record.is_made || step->record.abort_reason || step->binding_index.count ||
	       has_waiters(step);
}

static void add_steps(struct listing *listing, uint64_t flags)
{
	tfs_table_for_each (step, &listing->core->steps, struct tfs_step)
		if (*step->name && is_listed(step, flags))
			add(listing, step->name);
}

/* Of two bindings, the one whose settling time ends later. NULL if neither is settling. */
static struct tfs_binding *later_to_settle(struct tfs_binding *latest, struct tfs_binding *binding)
{
	return tfs_binding_settling_ms(binding) > (latest ? tfs_binding_settling_ms(latest) : 0)
		       ? binding
		       : latest;
}

static struct tfs_binding *settling_in_step(const struct tfs_step *step)
{
	struct tfs_binding *latest = NULL;

	tfs_list_for_each (claim, &step->claims, struct tfs_parked, claim_link)
		latest = later_to_settle(latest, claim->binding);
	return latest;
}

static struct tfs_binding *settling_in_folder(const struct tfs_folder *folder)
{
	struct tfs_binding *latest = NULL;

	for (struct tfs_binding *binding = folder->first; binding;
	     binding = tfs_folder_next(folder, binding))
		latest = later_to_settle(latest, binding);
	return latest;
}

void tfs_listing_resume(const struct tfs_parked *held)
{
	struct listing listing = { held->binding->step->core, held->ticket };

	if (held->flags & TFS_MF_FOLDER)
		add_contents(&listing, tfs_folder_of(held->binding), false);
	else
		add_keys(&listing, held->binding->step);
	finish(&listing);
}

static void list_step(struct listing *listing, struct tfs_step *step)
{
	struct tfs_binding *settling = settling_in_step(step);

	if (settling) {
		tfs_home_hold(settling, listing->ticket, TFS_MSG_LIST, 0);
		return;
	}
	add_keys(listing, step);
	finish(listing);
}

static void list_folder(struct listing *listing, struct tfs_step *step, const char *path,
			uint64_t flags)
{
	const struct tfs_folder *folder = tfs_folder_find(step, path, path ? strlen(path) : 0);
	struct tfs_binding *settling =
		folder && !(flags & (TFS_MF_ANY | TFS_MF_TREE)) ? settling_in_folder(folder) : NULL;

	if (settling) {
		tfs_home_hold(settling, listing->ticket, TFS_MSG_LIST, TFS_MF_FOLDER);
		return;
	}
	if (folder && flags & TFS_MF_TREE)
		add_tree(listing, folder);
	else if (folder)
		add_contents(listing, folder, flags & TFS_MF_ANY);
	finish(listing);
}

void tfs_home_on_list(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	struct listing listing = { core, { from, message->request } };
	struct tfs_step *step = message->step ? tfs_step_get(core, message->step) : NULL;

	if (!step) {
		add_steps(&listing, message->flags);
		finish(&listing);
	} else if (message->flags & TFS_MF_FOLDER) {
		list_folder(&listing, step, message->folder, message->flags);
	} else {
		list_step(&listing, step);
	}
}
