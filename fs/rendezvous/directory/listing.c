/* A node's share of a listing: the keys that live here, or the steps that it knows to be in use. */
#include "common/alloc.h"
#include "fs/rendezvous/directory/binding.h"

#define NAMES_PER_MESSAGE (256 * TFS_KIB)

/* It visits a few keys in each run of the core. */
struct listing {
	struct tfs_list link;
	struct tfs_core *core;
	struct tfs_ticket ticket;
	uint64_t flags;
	struct tfs_binding *next;
	struct tfs_buf names;
	char folder[]; /* without TFS_MF_FOLDER, a prefix */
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

static struct listing *listing_create(struct tfs_core *core, struct tfs_ticket ticket,
				      uint64_t flags, const char *folder)
{
	size_t size = strlen(folder) + 1;
	struct listing *listing = tfs_alloc(sizeof(*listing) + size);

	*listing = (struct listing){ .core = core, .ticket = ticket, .flags = flags };
	memcpy(listing->folder, folder, size);
	tfs_list_append(&core->listings, &listing->link);
	return listing;
}

static void listing_destroy(struct listing *listing)
{
	tfs_list_remove(&listing->link);
	tfs_buf_finish(&listing->names);
	free(listing);
}

void tfs_listings_finish(struct tfs_core *core)
{
	tfs_list_for_each (listing, &core->listings, struct listing, link)
		listing_destroy(listing);
}

static void finish(struct listing *listing)
{
	flush(listing);
	tfs_core_reply(listing->core, listing->ticket.node, listing->ticket.id, 0, NULL);
	listing_destroy(listing);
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

static void add_children(struct listing *listing, const struct tfs_folder *folder)
{
	size_t count = 0;

	tfs_list_for_each (child, &folder->children, struct tfs_folder, sibling) {
		if (!exists(child))
			continue;
		add_typed(listing, TFS_FOLDER, child->name);
		/* The asker may be hiding one of them. */
		if (listing->flags & TFS_MF_ANY && ++count == 2)
			return;
	}
}

static bool is_of_one_folder(const struct listing *listing)
{
	return (listing->flags & (TFS_MF_FOLDER | TFS_MF_TREE)) == TFS_MF_FOLDER;
}

static void advance(struct listing *listing)
{
	struct tfs_binding *binding = listing->next;

	listing->next = is_of_one_folder(listing)
				? tfs_folder_next(tfs_folder_of(binding), binding)
				: tfs_list_after(binding, &binding->step->bindings,
						 struct tfs_binding, link);
}

void tfs_listings_skip(const struct tfs_binding *binding)
{
	tfs_list_for_each (listing, &binding->step->core->listings, struct listing, link)
		if (listing->next == binding)
			advance(listing);
}

static void visit_next(struct listing *listing)
{
	const struct tfs_binding *binding = listing->next;
	bool counts = listing->flags & (TFS_MF_ANY | TFS_MF_TREE) ? fills_folder(binding)
								  : is_present(binding);
	char spelled[TFS_KEY_MAX + 1];

	advance(listing);
	if (!counts)
		return;
	if (listing->flags & TFS_MF_TREE) {
		if (!binding->is_edge && tfs_key_is_in(binding->key, listing->folder))
			add(listing, binding->key);
		return;
	}

	enum tfs_file_type type = type_of(binding);

	if (type == TFS_FOLDER)
		return;
	if (is_of_one_folder(listing))
		add_typed(listing, type, tfs_key_leaf(spell(binding, spelled)));
	else if (binding->is_edge ||
		 !strncmp(binding->key, listing->folder, strlen(listing->folder)))
		add(listing, spell(binding, spelled));
	if (listing->flags & TFS_MF_ANY)
		listing->next = NULL;
}

/* Each then goes to the back, so that a long one holds up no other. */
static size_t continue_with(struct listing *listing, size_t effort)
{
	size_t spent = 1;

	for (; listing->next && spent <= effort; spent++)
		visit_next(listing);
	if (listing->next) {
		tfs_list_remove(&listing->link);
		tfs_list_append(&listing->core->listings, &listing->link);
		listing->core->io->wake(listing->core->io);
	} else {
		finish(listing);
	}
	return spent;
}

size_t tfs_listings_next(struct tfs_core *core)
{
	struct listing *listing = tfs_list_first(&core->listings, struct listing, link);

	return listing ? continue_with(listing, core->config.effort_per_run) : 0;
}

static void list_keys(struct tfs_step *step, struct tfs_ticket ticket, uint64_t flags,
		      const struct tfs_folder *folder, const char *prefix)
{
	struct listing *listing = listing_create(step->core, ticket, flags,
						 folder && folder->path ? folder->path : prefix);

	if (folder && is_of_one_folder(listing)) {
		add_children(listing, folder);
		listing->next = folder->first;
	} else if (folder) {
		listing->next = tfs_list_first(&step->bindings, struct tfs_binding, link);
	}
	continue_with(listing, step->core->config.effort_per_run);
}

static bool has_waiters(const struct tfs_step *step)
{
	tfs_list_for_each (op, &step->operations, struct tfs_operation, link)
		if (op->request->verb == TFS_GET || op->request->verb == TFS_TAKE)
			return true;
	return false;
}

static bool has_requests(const struct tfs_step *step)
{
	tfs_list_for_each (op, &step->operations, struct tfs_operation, link)
		if (!(op->request->flags & TFS_BUSY_ONLY))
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
		return step->writers || has_requests(step) || tfs_copies_are_in_use(step);
	return step->record.is_made || step->record.abort_reason || step->binding_index.count ||
	       has_waiters(step);
}

/* With a name, only that one. */
static void list_steps(struct tfs_core *core, struct tfs_ticket ticket, uint64_t flags,
		       const char *name)
{
	struct listing *listing = listing_create(core, ticket, flags, "");

	if (name && is_listed(tfs_step_get(core, name), flags))
		add(listing, name);
	if (!name)
		tfs_table_for_each (step, &core->steps, struct tfs_step)
			if (*step->name && is_listed(step, flags))
				add(listing, step->name);
	finish(listing);
}

/* The just closed file that will take longest to settle, in the folder or with NULL in any. */
static struct tfs_binding *find_settling(const struct tfs_step *step,
					 const struct tfs_folder *folder)
{
	struct tfs_binding *latest = NULL;

	tfs_list_for_each (claim, &step->claims, struct tfs_parked, claim_link)
		if (tfs_binding_settling_ms(claim->binding) >
			    (latest ? tfs_binding_settling_ms(latest) : 0) &&
		    (!folder || tfs_folder_of(claim->binding) == folder))
			latest = claim->binding;
	return latest;
}

void tfs_listing_resume(const struct tfs_parked *held)
{
	struct tfs_step *step = held->binding->step;

	list_keys(step, held->ticket, held->flags,
		  held->flags & TFS_MF_FOLDER ? tfs_folder_of(held->binding) : &step->top, "");
}

static void list_step(struct tfs_step *step, struct tfs_ticket ticket,
		      const struct tfs_message *list)
{
	const char *path = list->flags & TFS_MF_FOLDER ? list->folder : NULL;
	const struct tfs_folder *folder = tfs_folder_find(step, path, path ? strlen(path) : 0);
	struct tfs_binding *settling =
		folder && !(list->flags & (TFS_MF_ANY | TFS_MF_TREE))
			? find_settling(step, list->flags & TFS_MF_FOLDER ? folder : NULL)
			: NULL;

	if (settling)
		tfs_home_hold(settling, ticket, TFS_MSG_LIST, list->flags);
	else
		list_keys(step, ticket, list->flags, folder,
			  !path && list->folder ? list->folder : "");
}

/* The asker starts again in each view, since shards may have moved between the answers. */
void tfs_home_on_list(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	struct tfs_ticket ticket = { from, message->request };

	if (message->view < core->view)
		return;
	if (!tfs_shards_are_settled(core))
		tfs_deferred_queue_add(&core->early_listings, from, message);
	else if (!message->step || message->flags & TFS_MF_BUSY)
		list_steps(core, ticket, message->flags, message->step);
	else
		list_step(tfs_step_get(core, message->step), ticket, message);
}
