/* The fetches that bring a value, or a part of one, to the operations that want it. */
#include <errno.h>

#include "fs/rendezvous/replica/copy.h"

struct tfs_fetch *tfs_core_find_fetch(struct tfs_core *core, uint64_t id)
{
	const struct tfs_copy *copy = tfs_copy_find(core, id);

	for (struct tfs_placement *it = copy ? copy->placements : NULL; it; it = it->next)
		if (!it->block)
			return it->fetch;
	return NULL;
}

static void settle(struct tfs_placement *placement, struct tfs_block *block, uint32_t transport)
{
	tfs_placement_fill(placement, block, transport);
	tfs_quota_make_room(placement->copy->step, 0, NULL); /* a read never fails for the quota */

	/*
	 * A copy with no version is this node's own, and its PUBLISH is unanswered. A home that is
	 * not synced defers that PUBLISH but handles a HAVE at once, and would answer it with a
	 * DROP.
	 */
	if (placement->copy->version.view)
		tfs_copy_tell_home(placement->copy, TFS_MSG_HAVE);
}

static void on_fetched(struct tfs_core *core, struct tfs_fetch *fetch, int err, const char *why,
		       struct tfs_block *block, uint32_t transport)
{
	struct tfs_operation *op;

	if (fetch->owner && err)
		tfs_placement_give_up(fetch->owner);
	else if (fetch->owner)
		settle(fetch->owner, block, transport);
	while ((op = tfs_list_pop(&fetch->waiters, struct tfs_operation, fetch_link))) {
		op->fetch = NULL;
		tfs_get_on_fetched(op, err, why, block, transport);
	}
	if (block)
		core->io->unref(block);
}

static void await(struct tfs_fetch *fetch, struct tfs_operation *op)
{
	op->fetch = fetch;
	tfs_list_append(&fetch->waiters, &op->fetch_link);
}

/* A part has no copy: it belongs to its operation alone. */
static void start_fetch(struct tfs_operation *op, struct tfs_copy *copy, struct tfs_fetch *wanted)
{
	struct tfs_placement *placement = copy ? tfs_placement_create(copy, wanted->space) : NULL;

	wanted->done = on_fetched;
	wanted->owner = placement;

	struct tfs_fetch *fetch = op->core->io->fetch(op->core->io, wanted);

	if (placement)
		placement->fetch = fetch;
	tfs_list_init(&fetch->waiters);
	await(fetch, op);
}

static bool use_placement(struct tfs_operation *op, const struct tfs_copy *copy, uint32_t space)
{
	struct tfs_placement *placement = tfs_copy_find_placement(copy, space);

	if (!placement)
		return false;
	if (!placement->block)
		await(placement->fetch, op);
	else if (op->core->io->is_moving(placement->block))
		tfs_get_on_fetched(op, -EAGAIN, "it is being moved", NULL, 0);
	else
		tfs_get_on_fetched(op, 0, NULL, placement->block, placement->transport);
	return true;
}

static bool is_listed(const struct tfs_operation *op, uint64_t node)
{
	const uint64_t *holders = (const void *)op->holders.data;

	for (size_t i = 0; i < op->holders.size / sizeof(*holders); i++)
		if (holders[i] == node)
			return true;
	return false;
}

/* False if the bytes are nowhere within reach. */
static bool choose_origin(struct tfs_fetch *fetch, const struct tfs_copy *copy,
			  const struct tfs_message *found, uint64_t source)
{
	const struct tfs_placement *nearby = tfs_copy_find_whole(copy, fetch->space);

	if (nearby) {
		fetch->local = nearby->block;
	} else if (found->flags & TFS_MF_HAS_DATA && fetch->space == TENSORFS_HOST &&
		   found->data.size == fetch->size && !fetch->part) {
		fetch->bytes = found->data;
	} else if (fetch->size) {
		fetch->node = source;
		fetch->may_be_relayed = found->flags & TFS_MF_RELAY;
		return source;
	}
	return true;
}

void tfs_copy_bring(struct tfs_operation *op, const struct tfs_message *found, uint32_t space,
		    uint64_t source)
{
	struct tfs_core *core = op->core;
	struct tfs_copy *copy = tfs_copy_find(core, found->id);
	struct tfs_fetch fetch = { .id = found->id,
				   .space = space,
				   .part = op->request->part,
				   .sink = op->request->sink };
	struct tfs_meta meta;

	if (copy)
		tfs_copy_note_read(copy);
	if (!fetch.part && use_placement(op, copy, space))
		return;
	tfs_meta_decode(copy ? tfs_copy_meta(copy) : found->meta, &meta);
	fetch.size = fetch.part ? tfs_layout_size(fetch.part) : meta.desc.size;
	fetch.is_shared = meta.origin == TFS_SHARED && source == meta.owner;
	if (!choose_origin(&fetch, copy, found, source)) {
		tfs_copy_decline(core, op->target, found);
		tfs_get_on_fetched(op, is_listed(op, core->self) ? -ENOENT : -EHOSTDOWN,
				   "this node cannot reach any that holds it; see .sys/nodes", NULL,
				   0);
		return;
	}
	if (meta.has_base && fetch.node && is_listed(op, meta.owner) &&
	    tfs_peer_is_reachable(core, meta.owner)) {
		fetch.publisher = meta.owner;
		fetch.base_id = meta.base_id;
		fetch.dtype = meta.desc.dtype;
	}
	if (!copy && !fetch.part && (meta.origin != TFS_CACHED || op->request->flags & TFS_ADOPT)) {
		copy = tfs_copy_create(op->step, found);
		copy->version = found->version;
	}
	start_fetch(op, fetch.part ? NULL : copy, &fetch);
}

void tfs_copy_abandon(struct tfs_operation *op)
{
	struct tfs_fetch *fetch = op->fetch;

	if (!fetch)
		return;
	op->fetch = NULL;
	tfs_list_remove(&op->fetch_link);
	if (!tfs_list_is_empty(&fetch->waiters))
		return;
	if (fetch->owner)
		tfs_placement_give_up(fetch->owner);
	op->core->io->cancel_fetch(op->core->io, fetch);
}
