/* The asking side of PUBLISH, REPUBLISH and UPDATE, and a holder's side of REPUBLISH. */
#include <errno.h>

#include "common/alloc.h"
#include "fs/rendezvous/core.h"

/* See attach_bytes(). */
#define UNAWAITED_MAX (64 * TFS_KIB)
#define PAUSE_MS 100
#define ALWAYS_ATTACHED 128 /* pulling so few bytes would send more than it saved */

/* A PUBLISH made for another node's REPUBLISH. */
struct proxy {
	struct tfs_request request;
	struct tfs_core *core;
	uint64_t asker, request_id;
};

static struct tfs_message describe(const struct tfs_operation *op, enum tfs_message_type type)
{
	struct tfs_message message = tfs_message_about(type, op->step, op->key, op->edge);

	message.id = op->id;
	message.ttl_ms = op->ttl_ms;
	message.meta = op->meta;
	return message;
}

static void keep_meta(struct tfs_operation *op, const struct tfs_meta *meta)
{
	struct tfs_buf *encoded = &op->core->scratch;

	encoded->size = 0;
	tfs_meta_encode(meta, encoded);
	tfs_operation_describe(op, tfs_buf_bytes(encoded), (struct tfs_bytes){ 0 });
}

/* A counter, a queue, a folder or a link that vanished would be no plain miss to its users. */
static bool is_for_cache(const struct tfs_operation *op, const struct tfs_meta *meta)
{
	return tfs_step_is_cache(&op->step->record) && op->request->verb == TFS_PUBLISH &&
	       !op->edge && meta->type == TFS_FILE;
}

void tfs_publish_prepare(struct tfs_operation *op)
{
	const struct tfs_request *request = op->request;
	struct tfs_core *core = op->core;
	struct tfs_meta meta = *request->meta;

	op->ttl_ms = tfs_min(meta.ttl_ms, TFS_TIMEOUT_MAX_MS);
	if (request->verb == TFS_REPUBLISH) {
		op->id = request->id;
		keep_meta(op, &meta);
		return;
	}
	if (!op->ttl_ms)
		op->ttl_ms = tfs_step_setting(&op->step->record, TFS_SETTING_TTL_MS, 0);
	if (!meta.copies)
		meta.copies =
			(uint32_t)tfs_min(tfs_step_setting(&op->step->record, TFS_SETTING_COPIES,
							   core->config.copies),
					  TFS_COPIES_MAX);
	meta.owner = core->self;

	uint32_t space = request->block ? core->io->space_of(request->block) : TENSORFS_HOST;

	if (space != TFS_SPACE_EXTERNAL) {
		meta.space = space == TFS_SPACE_DISK ? TENSORFS_HOST : space;
		meta.origin = is_for_cache(op, &meta) ? TFS_CACHED : TFS_IN_POOL;
	}
	if (meta.origin == TFS_CACHED)
		meta.copies = 1;
	keep_meta(op, &meta);
	op->id = tfs_core_new_id(core);
	if (request->verb == TFS_UPDATE)
		return;

	struct tfs_message value = describe(op, TFS_MSG_PUBLISH);

	op->block = core->io->ref(request->block);
	tfs_copy_own(op->step, &value, op->block);
}

/*
 * Bytes that ride in the PUBLISH save a waiting reader a round trip. Without such a reader they
 * only fill the home's stash, or take a detour through it. The publisher cannot know beforehand, so
 * it stops after UNAWAITED_MAX, and starts again when a reader was waiting, or after a pause.
 */
static void attach_bytes(struct tfs_operation *op, struct tfs_message *publish)
{
	struct tfs_core *core = op->core;
	struct tfs_peer *home = tfs_peer_find(core, op->target);

	if (op->started_ms >= home->last_publish_ms + PAUSE_MS)
		home->unawaited_bytes = 0;
	home->last_publish_ms = tfs_max(home->last_publish_ms, op->started_ms);

	uint64_t allowed = UNAWAITED_MAX - tfs_min(home->unawaited_bytes, UNAWAITED_MAX);

	tfs_copy_attach(core, publish,
			tfs_min(tfs_max(allowed, ALWAYS_ATTACHED),
				core->io->inline_room(core->io, op->target)));
	home->unawaited_bytes += publish->data.size;
}

void tfs_publish_on_confirmed(struct tfs_operation *op, const struct tfs_message *reply)
{
	struct tfs_peer *home = tfs_peer_find(op->core, op->target);

	if (home && reply->flags & TFS_MF_AWAITED)
		home->unawaited_bytes = 0;
	tfs_copy_confirm(op->core, op->id, reply->version);
}

void tfs_publish_ask(struct tfs_operation *op)
{
	const struct tfs_request *request = op->request;
	bool is_own = request->verb == TFS_PUBLISH;
	struct tfs_message message = describe(op, is_own ? TFS_MSG_PUBLISH : TFS_MSG_REPUBLISH);

	/*
	 * The copy is gone if an earlier home accepted this PUBLISH and then sent DROP, because the
	 * value was replaced or unlinked, and the view changed before the answer came. The publish
	 * has succeeded, and repeating it would bring the value back.
	 */
	if (is_own && !tfs_copy_exists(op->core, op->id)) {
		tfs_operation_succeed(op);
		return;
	}
	message.if_id = request->if_id;
	message.claim = request->claim;
	message.if_locked_by = request->if_locked_by;
	message.flags |= request->flags & TENSORFS_EXCLUSIVE ? TFS_MF_EXCLUSIVE : 0;
	message.flags |=
		request->flags & TFS_CERTAIN && tfs_meta_origin(op->meta.data) != TFS_CACHED
			? TFS_MF_CERTAIN
			: 0;
	if (is_own && op->target != op->core->self)
		attach_bytes(op, &message);
	tfs_operation_ask(op, &message);
}

/* An UPDATE cannot be repeated once it is sent, so it is held back from a suspected home. */
void tfs_update_ask(struct tfs_operation *op)
{
	struct tfs_message message = describe(op, TFS_MSG_UPDATE);

	message.update_kind = op->request->update;
	message.operand = op->request->operand;
	message.expected = op->request->expected;
	if (op->edge)
		tfs_operation_fail(op, -EINVAL,
				   "an edge key is a queue; only a plain key can be updated");
	else if (tfs_max(message.operand.size, message.expected.size) > TENSORFS_UPDATE_MAX)
		tfs_operation_fail(op, -E2BIG, "an atomic operation takes at most %d bytes",
				   TENSORFS_UPDATE_MAX);
	else if (tfs_peer_is_reachable(op->core, op->target))
		tfs_operation_ask(op, &message);
	else
		tfs_operation_route_later(op, TFS_UPDATE_PAUSE_MS);
}

static void proxy_done(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct proxy *proxy = tfs_container_of(request, struct proxy, request);

	tfs_core_reply(proxy->core, proxy->asker, proxy->request_id, outcome->status, outcome->why);
	free(proxy);
}

void tfs_publish_on_republish(struct tfs_core *core, uint64_t from,
			      const struct tfs_message *message)
{
	struct tfs_step *step =
		tfs_step_catch_up(tfs_step_get(core, message->step), message->generation);
	struct tfs_meta meta, held;
	uint32_t transport;

	tfs_meta_decode(message->meta, &meta);
	meta.ttl_ms = message->ttl_ms;

	struct tfs_block *block = tfs_core_find_copy(core, message->id, meta.space, &transport);

	if (!block || message->generation < step->record.generation ||
	    !tfs_copy_describe(core, message->id, &held) || held.desc.size != meta.desc.size) {
		tfs_core_reply(core, from, message->request, -ENOENT, "it has changed meanwhile");
		return;
	}

	if (core->io->space_of(block) == TFS_SPACE_EXTERNAL) {
		tfs_core_reply(core, from, message->request, -EBUSY,
			       "it is shared from a process's own memory; copy it instead");
		return;
	}

	struct proxy *proxy = tfs_alloc(sizeof(*proxy));

	*proxy = (struct proxy){ .core = core, .asker = from, .request_id = message->request };
	proxy->request = (struct tfs_request){
		.verb = TFS_PUBLISH,
		.flags = TFS_EVEN_IF_HIDDEN |
			 (message->flags & TFS_MF_EXCLUSIVE ? TENSORFS_EXCLUSIVE : 0),
		.step = message->step,
		.key = message->key,
		.block = block,
		.meta = &meta,
		.if_id = message->if_id,
		.if_hidden_stamp = message->if_hidden_stamp,
		.done = proxy_done,
	};
	tfs_core_submit(core, &proxy->request);
}
