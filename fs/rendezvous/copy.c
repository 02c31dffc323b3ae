#include <errno.h>

#include "common/alloc.h"
#include "fs/rendezvous/core.h"
#include "fs/rendezvous/inspect.h"

/* A value that its home counts this node as holding. It lasts while it has a placement. */
struct copy {
	struct tfs_slot slot;
	struct tfs_list link; /* in its step */
	struct tfs_step *step;
	struct placement *placements;
	uint64_t id, owner, expires_ms;
	struct tfs_version version; /* zero until its own PUBLISH is answered */
	uint16_t meta_size;
	bool is_edge;
	bool is_owned; /* published here, and so in the store */
	char text[];   /* the encoded meta, then the key */
};

/* The value's bytes in one memory space. */
struct placement {
	struct placement *next;
	struct copy *copy;
	struct tfs_block *block;     /* once they have arrived */
	struct tfs_arrival *arrival; /* until then */
	struct tfs_list spare;	     /* in core->spares, unless it is kept */
	uint32_t space, transport;
	bool is_kept; /* published here, or kept for its home */
};

/* A fetch, and the errands that wait for it. They get its bytes even if the copy is dropped. */
struct tfs_arrival {
	struct tfs_fetch fetch;
	struct placement *placement;
	struct tfs_list errands;
};

static struct tfs_bytes meta_of(const struct copy *copy)
{
	return (struct tfs_bytes){ copy->text, copy->meta_size };
}

static const char *key_of(const struct copy *copy)
{
	return copy->text + copy->meta_size;
}

static struct copy *find(const struct tfs_core *core, uint64_t id)
{
	return tfs_table_find_id(&core->copies, id);
}

bool tfs_copy_exists(const struct tfs_core *core, uint64_t id)
{
	return find(core, id);
}

bool tfs_copy_describe(const struct tfs_core *core, uint64_t id, struct tfs_meta *meta)
{
	const struct copy *copy = find(core, id);

	return copy && tfs_meta_decode(meta_of(copy), meta);
}

static struct copy *copy_create(const struct tfs_errand *errand)
{
	size_t key_size = strlen(errand->key) + 1;
	struct copy *copy = tfs_alloc(sizeof(*copy) + errand->meta.size + key_size);
	struct tfs_meta meta;

	tfs_meta_decode(tfs_buf_bytes(&errand->meta), &meta);
	copy->step = errand->step;
	copy->id = errand->id;
	copy->owner = meta.owner;
	copy->expires_ms = errand->ttl_ms ? tfs_core_now(errand->core) + errand->ttl_ms : 0;
	copy->is_edge = errand->edge;
	copy->meta_size = (uint16_t)errand->meta.size;
	memcpy(mempcpy(copy->text, errand->meta.data, errand->meta.size), errand->key, key_size);
	tfs_table_add_id(&errand->core->copies, &copy->slot, &copy->id);
	tfs_list_append(&errand->step->copies, &copy->link);
	return copy;
}

static struct placement *placement_create(struct copy *copy, uint32_t space)
{
	struct placement *placement = tfs_alloc(sizeof(*placement));
	struct placement **end = &copy->placements;

	while (*end)
		end = &(*end)->next;
	*end = placement;
	placement->copy = copy;
	placement->space = space;
	return placement;
}

static void placement_destroy(struct copy *copy, struct placement *placement)
{
	struct placement **link = &copy->placements;

	while (*link && *link != placement)
		link = &(*link)->next;
	*link = placement->next;
	if (placement->arrival)
		placement->arrival->placement = NULL;
	if (placement->block)
		copy->step->core->io->unref(placement->block);
	tfs_list_remove(&placement->spare);
	free(placement);
}

static void copy_destroy(struct copy *copy)
{
	struct tfs_core *core = copy->step->core;

	while (copy->placements)
		placement_destroy(copy, copy->placements);
	if (copy->is_owned) {
		core->counts.owned--;
		core->io->disown_key(core->io, copy->id);
	}
	tfs_table_remove(&core->copies, &copy->slot);
	tfs_list_remove(&copy->link);
	tfs_step_doubt(copy->step);
	free(copy);
}

static struct tfs_message message_about(const struct copy *copy, enum tfs_message_type type)
{
	struct tfs_message message =
		tfs_message_about(type, copy->step, key_of(copy), copy->is_edge);

	message.id = copy->id;
	return message;
}

static void send_home(const struct copy *copy, struct tfs_message *message)
{
	struct tfs_core *core = copy->step->core;

	tfs_core_send(core,
		      copy->is_edge ? copy->owner
				    : tfs_home_of(core, copy->step->name, key_of(copy)),
		      message);
}

static void tell_home(const struct copy *copy, enum tfs_message_type type)
{
	struct tfs_message message = message_about(copy, type);

	send_home(copy, &message);
}

/* In `space` if it is there, else the first that is whole. */
static struct placement *find_whole(const struct copy *copy, uint32_t space)
{
	struct placement *found = NULL;

	for (struct placement *it = copy ? copy->placements : NULL; it; it = it->next)
		if (it->block && (!found || it->space == space))
			found = it;
	return found;
}

static bool is_kept(const struct copy *copy)
{
	for (const struct placement *it = copy->placements; it; it = it->next)
		if (it->is_kept)
			return true;
	return false;
}

bool tfs_copy_keep(struct tfs_core *core, uint64_t id)
{
	struct placement *placement = find_whole(find(core, id), TENSORFS_HOST);

	if (placement && !is_kept(placement->copy)) {
		placement->is_kept = true;
		tfs_list_remove(&placement->spare);
	}
	return placement;
}

void tfs_core_set_leaving(struct tfs_core *core, bool is_leaving)
{
	core->is_leaving = is_leaving;

	/* It stays after all, so its copies count again. */
	tfs_table_for_each (copy, &core->copies, struct copy)
		if (!is_leaving && is_kept(copy) && !copy->is_edge && copy->version.view)
			tell_home(copy, TFS_MSG_KEPT);
}

struct tfs_fetch *tfs_core_find_fetch(struct tfs_core *core, uint64_t id)
{
	const struct copy *copy = find(core, id);

	for (struct placement *it = copy ? copy->placements : NULL; it; it = it->next)
		if (it->arrival)
			return &it->arrival->fetch;
	return NULL;
}

void tfs_core_each_block(const struct tfs_core *core,
			 void (*visit)(void *, const struct tfs_block *, const char *step,
				       const char *key),
			 void *context)
{
	tfs_table_for_each (copy, &core->copies, struct copy)
		for (const struct placement *it = copy->placements; it; it = it->next)
			if (it->block)
				visit(context, it->block, copy->step->name, key_of(copy));
}

bool tfs_copies_are_in_use(const struct tfs_step *step)
{
	tfs_list_for_each (copy, &step->copies, struct copy, link)
		for (const struct placement *it = copy->placements; it; it = it->next)
			if (!it->block || step->core->io->is_shared(it->block))
				return true;
	return false;
}

/* Nobody can read an aborted step, so nothing in it is worth saving. */
void tfs_core_each_charge(struct tfs_core *core, void (*visit)(void *, const struct tfs_charge *),
			  void *context)
{
	tfs_table_for_each (copy, &core->copies, struct copy) {
		struct tfs_meta meta;

		if (is_kept(copy) && !copy->step->record.abort_reason &&
		    tfs_meta_decode(meta_of(copy), &meta))
			visit(context, &(struct tfs_charge){ copy->step->name, key_of(copy),
							     copy->id, meta.desc.size });
	}
}

static void give_up_placement(struct placement *placement)
{
	struct copy *copy = placement->copy;

	placement_destroy(copy, placement);
	if (!copy->placements) {
		tell_home(copy, TFS_MSG_FORGET);
		copy_destroy(copy);
	}
}

struct tfs_block *tfs_core_find_copy(struct tfs_core *core, uint64_t id, uint32_t space,
				     uint32_t *transport)
{
	const struct placement *placement = find_whole(find(core, id), space);

	if (!placement)
		return NULL;
	*transport = placement->transport;
	return placement->block;
}

void tfs_copy_attach(struct tfs_core *core, struct tfs_message *message)
{
	const struct placement *placement = find_whole(find(core, message->id), TENSORFS_HOST);
	struct tfs_meta meta;

	if (!placement || placement->space != TENSORFS_HOST ||
	    !tfs_meta_decode(meta_of(placement->copy), &meta) || meta.desc.size > TFS_INLINE_MAX)
		return;
	message->flags |= TFS_MF_HAS_DATA;
	message->data =
		(struct tfs_bytes){ core->io->host_bytes(placement->block), meta.desc.size };
}

void tfs_copy_own(struct tfs_errand *errand)
{
	struct tfs_core_io *io = errand->core->io;
	struct placement *placement =
		placement_create(copy_create(errand), io->space_of(errand->block));

	placement->block = io->ref(errand->block);
	placement->transport = TENSORFS_VIA_LOCAL;
	placement->is_kept = true;
}

void tfs_copy_confirm(struct tfs_errand *errand, const struct tfs_message *reply)
{
	struct tfs_core *core = errand->core;
	struct copy *copy = find(core, errand->id);
	struct tfs_buf record = { 0 };

	if (!copy || !reply->version.view)
		return;
	copy->version = reply->version;
	copy->is_owned = true;
	core->counts.owned++;
	tfs_key_record_encode(&(struct tfs_key_record){ copy->step->name, key_of(copy),
							copy->step->record.generation,
							meta_of(copy) },
			      &record);
	core->io->own_key(core->io, copy->id, tfs_buf_bytes(&record));
	tfs_buf_finish(&record);
}

void tfs_copy_discard(struct tfs_core *core, uint64_t id)
{
	struct copy *copy = find(core, id);

	if (copy)
		copy_destroy(copy);
}

static void touch(struct placement *placement)
{
	tfs_list_remove(&placement->spare);
	if (!placement->is_kept)
		tfs_list_append(&placement->copy->step->core->spares[placement->space],
				&placement->spare);
}

void tfs_copy_make_spare(struct tfs_core *core, uint64_t id)
{
	const struct copy *copy = find(core, id);

	for (struct placement *it = copy ? copy->placements : NULL; it; it = it->next) {
		if (it->is_kept && it->transport != TENSORFS_VIA_LOCAL) {
			it->is_kept = false;
			touch(it);
		}
	}
}

static void await(struct tfs_arrival *arrival, struct tfs_errand *errand)
{
	errand->arrival = arrival;
	tfs_list_append(&arrival->errands, &errand->arrival_link);
}

static void start_fetch(struct tfs_errand *errand, struct copy *copy, const struct tfs_fetch *fetch)
{
	struct tfs_arrival *arrival = tfs_alloc(sizeof(*arrival));

	arrival->fetch = *fetch;
	arrival->placement = placement_create(copy, fetch->space);
	arrival->placement->arrival = arrival;
	tfs_list_init(&arrival->errands);
	await(arrival, errand);
	errand->core->io->fetch(errand->core->io, &arrival->fetch);
}

static bool use_placement(struct tfs_errand *errand, const struct copy *copy, uint32_t space)
{
	struct placement *placement = copy ? copy->placements : NULL;

	while (placement && placement->space != space)
		placement = placement->next;
	if (!placement)
		return false;
	if (placement->block) {
		touch(placement);
		tfs_get_on_arrival(errand, 0, NULL, placement->block, placement->transport);
	} else {
		await(placement->arrival, errand);
	}
	return true;
}

static bool is_listed(const struct tfs_errand *errand, uint64_t node)
{
	const uint64_t *holders = (const void *)errand->holders.data;

	for (size_t i = 0; i < errand->holders.size / sizeof(*holders); i++)
		if (holders[i] == node)
			return true;
	return false;
}

void tfs_copy_bring(struct tfs_errand *errand, const struct tfs_message *found, uint32_t space,
		    uint64_t source)
{
	struct tfs_core *core = errand->core;
	struct copy *copy = find(core, found->id);
	const struct placement *nearby = find_whole(copy, space);
	struct tfs_fetch fetch = { .id = found->id, .space = space };
	struct tfs_meta meta;

	if (use_placement(errand, copy, space))
		return;
	tfs_meta_decode(copy ? meta_of(copy) : found->meta, &meta);
	fetch.size = meta.desc.size;
	if (nearby) {
		fetch.local = nearby->block;
	} else if (found->flags & TFS_MF_HAS_DATA && space == TENSORFS_HOST &&
		   found->data.size == fetch.size) {
		fetch.bytes = found->data;
	} else if (fetch.size && source) {
		fetch.node = source;
		fetch.may_be_relayed = found->flags & TFS_MF_RELAY;
	} else if (fetch.size) {
		tfs_copy_decline(core, errand->target, found);
		tfs_get_on_arrival(errand, is_listed(errand, core->self) ? -ENOENT : -EHOSTDOWN,
				   "this node cannot reach any that holds it; see .sys/nodes", NULL,
				   0);
		return;
	}
	if (!copy) {
		copy = copy_create(errand);
		copy->version = found->version;
	}
	start_fetch(errand, copy, &fetch);
}

void tfs_copy_decline(struct tfs_core *core, uint64_t home, const struct tfs_message *reply)
{
	struct tfs_message forget = {
		.type = TFS_MSG_FORGET,
		.flags = reply->flags & TFS_MF_EDGE,
		.step = reply->step,
		.generation = reply->generation,
		.key = reply->key,
		.id = reply->id,
	};

	if (reply->step && reply->key && !find(core, reply->id))
		tfs_core_send(core, home, &forget);
}

void tfs_copy_abandon(struct tfs_errand *errand)
{
	struct tfs_arrival *arrival = errand->arrival;

	if (!arrival)
		return;
	errand->arrival = NULL;
	tfs_list_remove(&errand->arrival_link);
	if (!tfs_list_is_empty(&arrival->errands))
		return;
	if (arrival->placement)
		give_up_placement(arrival->placement);
	errand->core->io->cancel_fetch(errand->core->io, &arrival->fetch);
}

static void settle(struct placement *placement, struct tfs_block *block, uint32_t transport)
{
	placement->arrival = NULL;
	placement->block = placement->copy->step->core->io->ref(block);
	placement->transport = transport;
	touch(placement);

	/* A HAVE would overtake a PUBLISH that the home holds back, and be answered with a DROP. */
	if (placement->copy->version.view)
		tell_home(placement->copy, TFS_MSG_HAVE);
}

void tfs_core_fetched(struct tfs_core *core, struct tfs_fetch *fetch, int err, const char *why,
		      struct tfs_block *block, uint32_t transport)
{
	struct tfs_arrival *arrival = tfs_container_of(fetch, struct tfs_arrival, fetch);
	struct tfs_errand *errand;

	if (arrival->placement && err)
		give_up_placement(arrival->placement);
	else if (arrival->placement)
		settle(arrival->placement, block, transport);
	while ((errand = tfs_list_pop(&arrival->errands, struct tfs_errand, arrival_link))) {
		errand->arrival = NULL;
		tfs_get_on_arrival(errand, err, why, block, transport);
	}
	if (block)
		core->io->unref(block);
	free(arrival);
}

/* Just after a node has gone, a spare may be the last copy, which its home will ask to keep. */
static bool is_evictable(const struct placement *placement)
{
	const struct tfs_core *core = placement->copy->step->core;

	return !core->io->is_shared(placement->block) &&
	       (tfs_peer_is_reachable(core, placement->copy->owner) ||
		tfs_core_now(core) >= core->unsettled_until_ms ||
		find_whole(placement->copy, TENSORFS_AUTO) != placement);
}

bool tfs_core_evict(struct tfs_core *core, uint32_t space)
{
	tfs_list_for_each (placement, &core->spares[space], struct placement, spare) {
		if (is_evictable(placement)) {
			core->counts.evictions++;
			give_up_placement(placement);
			return true;
		}
	}
	return false;
}

void tfs_copy_on_drop(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	struct copy *copy = find(core, message->id);

	/* If the view has moved on, this node has announced the copy to a new home meanwhile. */
	if (copy && !copy->is_edge && message->view != core->view) {
		struct tfs_message unlink = message_about(copy, TFS_MSG_UNLINK);

		/* Its PUBLISH was repeated there, and may be what replaced the other value. */
		if (!copy->version.view || copy->version.view > message->view)
			return;
		unlink.if_id = copy->id;
		unlink.version.view = message->view;
		unlink.flags |= TFS_MF_AGAIN;
		send_home(copy, &unlink);
	}
	if (copy)
		copy_destroy(copy);
	if (!(message->flags & TFS_MF_EDGE))
		tfs_copy_decline(core, from, message);
}

static void announce(const struct copy *copy)
{
	struct tfs_message message = message_about(copy, TFS_MSG_ANNOUNCE);
	uint64_t now_ms = tfs_core_now(copy->step->core);

	message.version = copy->version;
	message.meta = meta_of(copy);
	message.flags |= find_whole(copy, TENSORFS_AUTO) ? 0 : TFS_MF_ARRIVING;
	message.flags |= is_kept(copy) ? TFS_MF_KEPT : 0;
	message.flags |= copy->step->core->is_leaving ? TFS_MF_LEAVING : 0;
	if (copy->expires_ms)
		message.ttl_ms = tfs_max(copy->expires_ms, now_ms + 1) - now_ms;
	send_home(copy, &message);
}

void tfs_copies_announce(struct tfs_step *step)
{
	struct tfs_core *core = step->core;
	bool is_away = !tfs_peer_is_live(core, core->self);

	tfs_list_for_each (copy, &step->copies, struct copy, link) {
		bool is_orphaned_edge = copy->is_edge && !tfs_peer_find(core, copy->owner);

		/* A node that is away misses drops, so it cannot vouch for what it fetched. */
		if (is_orphaned_edge || (is_away && !is_kept(copy)))
			copy_destroy(copy);
		else if (!is_away && !copy->is_edge && copy->version.view)
			announce(copy);
	}
}

void tfs_copies_clear(struct tfs_step *step)
{
	tfs_list_for_each (copy, &step->copies, struct copy, link)
		copy_destroy(copy);
}

void tfs_core_report_lost(struct tfs_core *core, uint64_t id, const struct tfs_key_record *record)
{
	struct tfs_message message = {
		.type = TFS_MSG_ANNOUNCE,
		.flags = TFS_MF_LOST,
		.step = record->step,
		.generation = record->generation,
		.key = record->key,
		.id = id,
		.meta = record->meta,
	};

	/* An edge key names its incarnation itself, and a removed step has nothing to miss. */
	if (!tfs_key_is_edge(record->key) &&
	    record->generation == tfs_core_step(core, record->step)->generation)
		tfs_core_send(core, tfs_home_of(core, record->step, record->key), &message);
}
