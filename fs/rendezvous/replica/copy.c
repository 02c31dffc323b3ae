/* This node's copies, and what their homes are told of them. */
#include "fs/rendezvous/replica/copy.h"

#include "common/slab.h"
#include "fs/rendezvous/inspect.h"

/* The record of its block, its share of the index, and rounding. */
#define COPY_OVERHEAD 96

struct tfs_bytes tfs_copy_meta(const struct tfs_copy *copy)
{
	return (struct tfs_bytes){ copy->text, copy->meta_size };
}

static const char *key_of(const struct tfs_copy *copy)
{
	return copy->text + copy->meta_size;
}

uint64_t tfs_copy_owner(const struct tfs_copy *copy)
{
	struct tfs_meta meta;

	tfs_meta_decode(tfs_copy_meta(copy), &meta);
	return meta.owner;
}

static uint64_t hash_of(const void *copy)
{
	return tfs_hash_id(((const struct tfs_copy *)copy)->id);
}

struct tfs_copy *tfs_copy_find(const struct tfs_core *core, uint64_t id)
{
	struct tfs_copy *copy = tfs_index_first(&core->copies, tfs_hash_id(id));

	while (copy && copy->id != id)
		copy = tfs_index_next(copy);
	return copy;
}

bool tfs_copy_exists(const struct tfs_core *core, uint64_t id)
{
	return tfs_copy_find(core, id);
}

bool tfs_copy_describe(const struct tfs_core *core, uint64_t id, struct tfs_meta *meta)
{
	const struct tfs_copy *copy = tfs_copy_find(core, id);

	return copy && tfs_meta_decode(tfs_copy_meta(copy), meta);
}

static size_t memory_of(const struct tfs_copy *copy)
{
	return sizeof(*copy) + copy->meta_size + strlen(key_of(copy)) + COPY_OVERHEAD;
}

struct tfs_copy *tfs_copy_create(struct tfs_step *step, const struct tfs_message *value)
{
	size_t key_size = strlen(value->key) + 1;
	struct tfs_copy *copy =
		tfs_slab_alloc(offsetof(struct tfs_copy, text) + value->meta.size + key_size);

	copy->step = step;
	copy->id = value->id;
	copy->expires_ms = value->ttl_ms ? tfs_core_now(step->core) + value->ttl_ms : 0;
	copy->is_edge = value->flags & TFS_MF_EDGE;
	copy->is_cached = tfs_meta_origin(value->meta.data) == TFS_CACHED;
	copy->read_ms = (uint32_t)tfs_core_now(step->core);
	step->core->counts.cached += copy->is_cached;
	copy->meta_size = (uint16_t)value->meta.size;
	memcpy(mempcpy(copy->text, value->meta.data, value->meta.size), value->key, key_size);
	step->core->counts.key_memory += memory_of(copy);
	tfs_index_add(&step->core->copies, copy, hash_of);
	tfs_list_append(&step->copies, &copy->link);

	struct tfs_shard *shard = copy->is_edge ? step->core->unsharded
						: tfs_shard_of(step->core, step->name, value->key);

	copy->shard = (uint16_t)(shard - step->core->shards);
	tfs_list_append(&shard->copies, &copy->shard_link);
	return copy;
}

static void copy_destroy(struct tfs_copy *copy)
{
	struct tfs_core *core = copy->step->core;

	while (copy->placements)
		tfs_placement_destroy(copy->placements);
	if (copy->is_owned) {
		core->counts.owned--;
		core->io->disown_key(core->io, copy->id);
	}
	if (core->io->dropped)
		core->io->dropped(core->io, copy->id);
	core->counts.cached -= copy->is_cached;
	core->counts.key_memory -= memory_of(copy);
	tfs_index_remove(&core->copies, copy, hash_of);
	tfs_list_remove(&copy->link);
	tfs_list_remove(&copy->shard_link);
	tfs_step_mark_collectable(copy->step);
	tfs_slab_free(copy);
}

static struct tfs_message message_about(const struct tfs_copy *copy, enum tfs_message_type type)
{
	struct tfs_message message =
		tfs_message_about(type, copy->step, key_of(copy), copy->is_edge);

	message.id = copy->id;
	return message;
}

static void send_home(const struct tfs_copy *copy, struct tfs_message *message)
{
	struct tfs_core *core = copy->step->core;

	tfs_core_send(core, copy->is_edge ? tfs_copy_owner(copy) : core->shards[copy->shard].home,
		      message);
}

void tfs_copy_tell_home(const struct tfs_copy *copy, enum tfs_message_type type)
{
	struct tfs_message message = message_about(copy, type);

	send_home(copy, &message);
}

bool tfs_copy_keep(struct tfs_core *core, uint64_t id)
{
	struct tfs_placement *placement =
		tfs_copy_find_whole(tfs_copy_find(core, id), TENSORFS_HOST);

	if (placement && !tfs_copy_is_kept(placement->copy))
		tfs_placement_set_kept(placement, true);
	return placement;
}

void tfs_core_set_leaving(struct tfs_core *core, bool is_leaving)
{
	core->is_leaving = is_leaving;
	core->has_stayed = !is_leaving;
	if (core->has_stayed)
		tfs_review_start(core, false);
}

size_t tfs_copies_tell_kept(struct tfs_shard *shard)
{
	size_t effort = 0;

	tfs_list_for_each (copy, &shard->copies, struct tfs_copy, shard_link) {
		if (tfs_copy_is_kept(copy) && !copy->step->is_removed && copy->version.view)
			tfs_copy_tell_home(copy, TFS_MSG_KEPT);
		effort++;
	}
	return effort;
}

void tfs_core_each_block(const struct tfs_core *core,
			 void (*visit)(void *, const struct tfs_block *, const char *step,
				       const char *key),
			 void *context)
{
	tfs_table_for_each (step, &core->steps, struct tfs_step)
		tfs_list_for_each (copy, &step->copies, struct tfs_copy, link)
			for (const struct tfs_placement *it = copy->placements; it; it = it->next)
				if (it->block)
					visit(context, it->block, copy->step->name, key_of(copy));
}

bool tfs_copies_are_in_use(const struct tfs_step *step)
{
	tfs_list_for_each (copy, &step->copies, struct tfs_copy, link)
		for (const struct tfs_placement *it = copy->placements; it; it = it->next)
			if (!it->block || step->core->io->is_shared(it->block))
				return true;
	return false;
}

/* Nobody can read an aborted step, so nothing in it is worth saving. */
bool tfs_core_each_kept(struct tfs_core *core, size_t part,
			void (*visit)(void *, const struct tfs_kept_value *), void *context)
{
	struct tfs_meta meta;

	if (part > core->config.shard_count)
		return false;
	tfs_list_for_each (copy, &core->shards[part].copies, struct tfs_copy, shard_link)
		if (tfs_copy_is_kept(copy) && !copy->step->is_removed &&
		    !copy->step->record.abort_reason && tfs_meta_decode(tfs_copy_meta(copy), &meta))
			visit(context, &(struct tfs_kept_value){ copy->step->name, key_of(copy),
								 copy->id, meta.desc.size });
	return true;
}

void tfs_copy_give_up(struct tfs_copy *copy)
{
	tfs_copy_tell_home(copy, TFS_MSG_FORGET);
	copy_destroy(copy);
}

void tfs_placement_give_up(struct tfs_placement *placement)
{
	struct tfs_copy *copy = placement->copy;

	tfs_placement_destroy(placement);
	if (!copy->placements)
		tfs_copy_give_up(copy);
}

struct tfs_block *tfs_core_find_copy(struct tfs_core *core, uint64_t id, uint32_t space,
				     uint32_t *transport)
{
	const struct tfs_placement *placement = tfs_copy_find_whole(tfs_copy_find(core, id), space);

	if (!placement)
		return NULL;
	tfs_copy_note_read(placement->copy);
	*transport = placement->transport;
	return placement->block;
}

void tfs_copy_attach(struct tfs_core *core, struct tfs_message *message, uint64_t room)
{
	const struct tfs_placement *placement =
		tfs_copy_find_whole(tfs_copy_find(core, message->id), TENSORFS_HOST);
	struct tfs_meta meta;

	if (!placement || placement->space != TENSORFS_HOST ||
	    core->io->is_moving(placement->block) ||
	    !tfs_meta_decode(tfs_copy_meta(placement->copy), &meta) ||
	    meta.desc.size > tfs_min(room, TFS_INLINE_MAX))
		return;
	tfs_copy_note_read(placement->copy);
	message->flags |= TFS_MF_HAS_DATA;
	message->data =
		(struct tfs_bytes){ core->io->host_bytes(placement->block), meta.desc.size };
}

static void place_own(struct tfs_copy *copy, struct tfs_block *block)
{
	struct tfs_core_io *io = copy->step->core->io;
	struct tfs_placement *placement = tfs_placement_create(copy, io->space_of(block));

	placement->is_kept = !copy->is_cached;
	copy->step->core->counts.keeps += placement->is_kept;
	tfs_placement_fill(placement, block, TENSORFS_VIA_LOCAL);
}

void tfs_copy_own(struct tfs_step *step, const struct tfs_message *value, struct tfs_block *block)
{
	place_own(tfs_copy_create(step, value), block);
}

/* So that the next incarnation can tell the readers that it was lost. */
static void record_key(struct tfs_copy *copy)
{
	struct tfs_core *core = copy->step->core;

	core->scratch.size = 0;
	tfs_key_record_encode(&(struct tfs_key_record){ copy->step->name, key_of(copy),
							copy->step->record.generation,
							tfs_copy_meta(copy) },
			      &core->scratch);
	core->io->own_key(core->io, copy->id, tfs_buf_bytes(&core->scratch));
}

/* From here on it is a value like any other. */
static void keep(struct tfs_copy *copy, struct tfs_block *block)
{
	struct tfs_message have = message_about(copy, TFS_MSG_HAVE);

	/* A spare copy in the same space would be found first, and then evicted. */
	for (struct tfs_placement *it = copy->placements, *next; it; it = next) {
		next = it->next;
		if (it->space == copy->step->core->io->space_of(block))
			tfs_placement_destroy(it);
	}
	place_own(copy, block);
	tfs_quota_make_room(copy->step, 0, NULL);
	tfs_meta_set_in_pool(copy->text);
	record_key(copy);
	have.flags |= TFS_MF_IN_POOL;
	send_home(copy, &have);
}

bool tfs_core_take_back(struct tfs_core *core, uint64_t id, struct tfs_block *kept)
{
	struct tfs_copy *copy = tfs_copy_find(core, id);
	struct tfs_placement *external = tfs_copy_find_whole(copy, TFS_SPACE_EXTERNAL);

	if (!external || external->space != TFS_SPACE_EXTERNAL)
		return false;
	if (kept)
		keep(copy, kept);
	tfs_placement_give_up(external);
	return true;
}

void tfs_copy_confirm(struct tfs_core *core, uint64_t id, struct tfs_version version)
{
	struct tfs_copy *copy = tfs_copy_find(core, id);

	if (!copy || !version.view)
		return;
	copy->version = version;
	if (copy->is_cached)
		return;
	copy->is_owned = true;
	core->counts.owned++;
	if (!tfs_copy_find_placement(copy, TFS_SPACE_EXTERNAL))
		record_key(copy);
}

void tfs_copy_discard(struct tfs_core *core, uint64_t id)
{
	struct tfs_copy *copy = tfs_copy_find(core, id);

	if (copy)
		copy_destroy(copy);
}

void tfs_copy_make_spare(struct tfs_core *core, uint64_t id)
{
	const struct tfs_copy *copy = tfs_copy_find(core, id);

	for (struct tfs_placement *it = copy ? copy->placements : NULL; it; it = it->next)
		if (it->is_kept && it->transport != TENSORFS_VIA_LOCAL)
			tfs_placement_set_kept(it, false);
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

	if (reply->step && reply->key && !tfs_copy_find(core, reply->id))
		tfs_core_send(core, home, &forget);
}

void tfs_copy_on_drop(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	struct tfs_copy *copy = tfs_copy_find(core, message->id);

	/*
	 * A DROP can cross the end of an epoch:
	 *  1. The old home sends DROP.
	 *  2. This node enters the next, and announces its copy to the new home.
	 *  3. The DROP arrives, while the new home takes the value to be current.
	 * So this node passes the DROP on to the new home, as an UNLINK.
	 */
	if (copy && !copy->is_edge &&
	    !tfs_is_from_home(&core->shards[copy->shard], from, message)) {
		struct tfs_message unlink = message_about(copy, TFS_MSG_UNLINK);

		/*
		 * The exception is a value whose PUBLISH is repeated to the new home. There it may
		 * replace the very value that replaced it at the old home, and dropping it would
		 * leave the key with neither.
		 */
		if (!copy->version.view || copy->version.view > message->view)
			return;
		unlink.if_id = copy->id;
		unlink.drop_view = message->view;
		unlink.flags |= TFS_MF_AGAIN;
		send_home(copy, &unlink);
	}
	if (copy)
		copy_destroy(copy);
	if (!(message->flags & TFS_MF_EDGE))
		tfs_copy_decline(core, from, message);
}

static void announce(const struct tfs_copy *copy)
{
	struct tfs_message message = message_about(copy, TFS_MSG_ANNOUNCE);
	uint64_t now_ms = tfs_core_now(copy->step->core);

	message.version = copy->version;
	message.meta = tfs_copy_meta(copy);
	message.flags |= tfs_copy_find_whole(copy, TENSORFS_AUTO) ? 0 : TFS_MF_ARRIVING;
	message.flags |= tfs_copy_is_kept(copy) ? TFS_MF_KEPT : 0;
	message.flags |= copy->step->core->is_leaving ? TFS_MF_LEAVING : 0;
	if (copy->expires_ms)
		message.ttl_ms = tfs_max(copy->expires_ms, now_ms + 1) - now_ms;
	send_home(copy, &message);
}

void tfs_copy_announce(const struct tfs_core *core, uint64_t id)
{
	const struct tfs_copy *copy = tfs_copy_find(core, id);

	if (copy && copy->version.view && !core->shards[copy->shard].has_stale_spares)
		announce(copy);
}

size_t tfs_copies_announce(struct tfs_shard *shard)
{
	size_t effort = 0;

	tfs_list_for_each (copy, &shard->copies, struct tfs_copy, shard_link) {
		if (copy->step->is_removed || (shard->has_stale_spares && !tfs_copy_is_kept(copy)))
			copy_destroy(copy);
		else if (copy->version.view)
			announce(copy);
		effort++;
	}
	shard->has_stale_spares = false;
	return effort;
}

size_t tfs_copies_drop_orphans(struct tfs_core *core)
{
	bool is_away = !tfs_peer_is_live(core, core->self);
	size_t effort = 0;

	tfs_list_for_each (copy, &core->unsharded->copies, struct tfs_copy, shard_link) {
		if (!tfs_copy_is_kept(copy) &&
		    (is_away || !tfs_peer_find(core, tfs_copy_owner(copy))))
			copy_destroy(copy);
		effort++;
	}
	return effort;
}

bool tfs_copies_clear_one(struct tfs_step *step)
{
	struct tfs_copy *copy = tfs_list_first(&step->copies, struct tfs_copy, link);

	if (copy)
		copy_destroy(copy);
	return copy != NULL;
}

void tfs_core_report_lost(struct tfs_core *core, uint64_t id, const struct tfs_key_record *record)
{
	struct tfs_message message = {
		.type = TFS_MSG_ANNOUNCE,
		.flags = TFS_MF_LOST,
		.step = record->step,
		.generation = tfs_step_own_generation(core, record->step, record->generation),
		.key = record->key,
		.id = id,
		.meta = record->meta,
	};

	/*
	 * An edge key needs no report: a receiver that names the old incarnation gets -ESTALE from
	 * its own node. Nor does a key whose step has been removed since.
	 */
	if (!tfs_key_is_edge(record->key) &&
	    message.generation == tfs_core_step(core, record->step)->generation)
		tfs_core_send(core, tfs_home_of(core, record->step, record->key), &message);
}
