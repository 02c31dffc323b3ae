/* A GET, TAKE or STAT: asking the home, choosing a source, retrying, and committing a TAKE. */
#include <errno.h>

#include "fs/rendezvous/core.h"

#define FETCH_TRIES 4
#define PAUSE_MS 50
/* While its holder is withdrawing the value, copying it into the pool or moving it there. */
#define BUSY_PAUSE_MS 5

/* TENSORFS_AUTO if the space depends on where the tensor was published. */
static uint32_t space_asked_for(const struct tfs_operation *op)
{
	const struct tfs_core *core = op->core;
	const struct tfs_edge *edge = op->edge;

	if (op->request->space)
		return op->request->space;
	if (edge && tfs_peer_of_task(core, edge->target_task) == tfs_peer_find(core, core->self))
		return edge->target_space;
	return (uint32_t)tfs_step_setting(&op->step->record, TFS_SETTING_SPACE, TENSORFS_AUTO);
}

static uint32_t target_space_of(const struct tfs_operation *op, const struct tfs_meta *meta)
{
	struct tfs_core *core = op->core;
	uint32_t space = space_asked_for(op);

	if (space)
		return space;
	if (meta->space == TENSORFS_HOST || !core->config.gpu_count)
		return TENSORFS_HOST;
	return TENSORFS_GPU((meta->space - TENSORFS_GPU(0)) % core->config.gpu_count);
}

void tfs_get_ask(struct tfs_operation *op)
{
	struct tfs_message want = tfs_message_about(TFS_MSG_WANT, op->step, op->key, op->edge);
	enum tfs_verb verb = op->request->verb;
	uint32_t space = space_asked_for(op);
	bool keeps_copy = !(op->request->flags & (TFS_LOOK_ONLY | TFS_PARTIAL));

	if (verb != TFS_STAT && !(op->request->flags & TFS_LOOK_ONLY) &&
	    space >= TENSORFS_GPU(op->core->config.gpu_count)) {
		tfs_operation_fail(
			op, -ENODEV,
			"it should land on cuda:%u, but this node has %u GPUs; see .sys/status",
			space - TENSORFS_GPU(0), op->core->config.gpu_count);
		return;
	}
	if (op->request->unless_id) {
		want.unless_id = op->request->unless_id;
		want.flags |= TFS_MF_UNLESS;
	} else {
		want.if_id = op->request->if_id;
	}
	want.flags |= keeps_copy ? 0 : TFS_MF_NO_COPY;
	want.flags |= op->no_wait || op->has_lost_share ? TFS_MF_NO_WAIT : 0;
	want.flags |= verb == TFS_TAKE ? TFS_MF_TAKE : 0;
	want.flags |= verb == TFS_STAT ? TFS_MF_STAT : 0;
	want.flags |= op->request->flags & TFS_ADOPT ? TFS_MF_KEPT : 0;
	want.flags |= op->request->flags & TFS_LEASE && !op->edge ? TFS_MF_LEASE : 0;
	want.flags |= verb == TFS_TAKE && op->edge ? TFS_MF_LEASE : 0;
	want.flags |= verb != TFS_STAT && space <= TENSORFS_HOST ? TFS_MF_HAS_DATA : 0;
	tfs_operation_ask(op, &want);
}

/* The home's choice, unless that has just failed: then the next whole copy. 0 if none will do. */
static uint64_t choose_source(const struct tfs_operation *op, uint64_t suggested)
{
	const struct tfs_core *core = op->core;
	const uint64_t *holders = (const void *)op->holders.data;
	size_t count = op->holders.size / sizeof(*holders);

	if (suggested != core->self && tfs_peer_is_reachable(core, suggested) &&
	    (!op->failed_fetches || suggested != op->source))
		return suggested;
	for (size_t i = 0; i < count; i++) {
		uint64_t node = holders[(core->self % count + op->failed_fetches + i) % count];

		if (node != core->self && tfs_peer_is_reachable(core, node))
			return node;
	}
	return 0;
}

void tfs_get_on_found(struct tfs_operation *op, const struct tfs_message *found)
{
	struct tfs_request *request = op->request;
	struct tfs_meta meta;
	struct tfs_why why;

	tfs_meta_decode(found->meta, &meta);
	if (op->edge && request->verb == TFS_TAKE)
		op->lease_id = op->request_id;
	tfs_operation_ignore_reply(op);
	op->state = TFS_FETCHING;
	op->is_of_share = meta.origin == TFS_SHARED;
	op->source = choose_source(op, found->source);

	int err = request->check_found ? request->check_found(request, &meta, &why) : 0;

	if (err) {
		tfs_copy_decline(op->core, op->target, found);
		tfs_operation_fail(op, err, "%s", why.text);
	} else if (request->flags & TFS_LOOK_ONLY) {
		tfs_operation_succeed(op);
	} else {
		tfs_copy_bring(op, found, target_space_of(op, &meta), op->source);
	}
}

/* Asks the home again, which answers with a new value, another holder or the final error. */
static void start_over(struct tfs_operation *op, uint64_t pause_ms)
{
	if (op->cancel_err) {
		tfs_operation_fail(op, op->cancel_err, "the wait was cancelled");
		return;
	}
	tfs_operation_withdraw(op);
	if (op->block)
		op->core->io->unref(op->block);
	op->block = NULL;
	tfs_operation_route_later(op, pause_ms);
}

static void commit(struct tfs_operation *op)
{
	struct tfs_message unlink = tfs_message_about(TFS_MSG_UNLINK, op->step, op->key, op->edge);

	if (!op->edge)
		op->target = op->shard->home;
	if (!tfs_peer_is_reachable(op->core, op->target) && op->target != op->core->self) {
		start_over(op, PAUSE_MS);
		return;
	}
	unlink.if_id = op->id;
	tfs_operation_ask(op, &unlink);
	op->state = TFS_COMMITTING;
}

static void on_failed_fetch(struct tfs_operation *op, int err, const char *why)
{
	bool has_others = op->holders.size > sizeof(uint64_t);
	bool is_transient = err == -EHOSTDOWN || ((err == -ETIMEDOUT || err == -EIO) && has_others);

	op->has_lost_share |= op->is_of_share && err != -EAGAIN;
	if (err == -EAGAIN)
		start_over(op, BUSY_PAUSE_MS);
	else if (err == -ENOENT)
		start_over(op, 1); /* replaced or evicted meanwhile: not a failed try */
	else if (is_transient && ++op->failed_fetches < FETCH_TRIES)
		start_over(op, (uint64_t)PAUSE_MS * op->failed_fetches);
	else
		tfs_operation_fail(op, err, "%s", why);
}

void tfs_get_on_fetched(struct tfs_operation *op, int err, const char *why, struct tfs_block *block,
			uint32_t transport)
{
	if (err) {
		on_failed_fetch(op, err, why);
		return;
	}
	op->block = op->core->io->ref(block);
	op->transport = transport;
	if (op->request->verb != TFS_TAKE)
		tfs_operation_succeed(op);
	else if (!op->request->may_commit || op->request->may_commit(op->request, block))
		commit(op);
}

void tfs_core_commit(struct tfs_request *request)
{
	if (request->operation && request->operation->state == TFS_FETCHING &&
	    request->operation->block)
		commit(request->operation);
}

/* -EAGAIN: the view has changed, so the commit has to be put to the new home. */
void tfs_get_on_commit(struct tfs_operation *op, int err)
{
	if (!err)
		tfs_operation_succeed(op);
	else if (err == -EAGAIN)
		commit(op);
	else
		start_over(op, 0); /* another request removed or replaced the value first */
}
