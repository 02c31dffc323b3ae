/* Whom an operation asks, and what becomes of it when that node goes or the view changes. */
#include <errno.h>
#include <inttypes.h>

#include "fs/rendezvous/core.h"

static bool asks_holder(const struct tfs_operation *op)
{
	return op->request->verb == TFS_REPUBLISH || op->request->verb == TFS_PLACE;
}

static void fail_as_unreachable(struct tfs_operation *op)
{
	bool is_in_doubt = op->request->verb == TFS_UPDATE && op->state == TFS_ASKING;

	tfs_operation_fail(
		op, -EHOSTDOWN, "node %s, which %s it, is unreachable%s",
		tfs_peer_name(op->core, op->target), asks_holder(op) ? "holds" : "is the home of",
		is_in_doubt
			? ", and may or may not have made this change, or make it when it is back; see .sys/nodes"
			: "; see .sys/nodes, and restart that node if it has died");
}

/* Whether it is no use waiting for the target any longer. */
static bool is_target_down(const struct tfs_operation *op)
{
	const struct tfs_peer *peer = tfs_peer_find(op->core, op->target);

	if (op->target == op->core->self)
		return false;
	return !peer || peer->member.is_away || peer->is_given_up ||
	       (peer->is_suspected && op->request->flags & TFS_FAIL_FAST);
}

static int check_edge(struct tfs_core *core, enum tfs_verb verb, const struct tfs_edge *edge,
		      struct tfs_why *why)
{
	const struct tfs_peer *source = tfs_peer_of_task(core, edge->source_task);
	const struct tfs_peer *self = tfs_peer_find(core, core->self);
	bool sends = verb == TFS_PUBLISH || verb == TFS_CLAIM;
	const char *own_end = sends ? edge->source_task : edge->target_task;

	if ((sends || verb == TFS_TAKE) && (!self || strcmp(self->member.task, own_end) != 0))
		return tfs_fail(
			why, -EINVAL,
			"this edge is %s by task %s; do it on the node that was mounted with --task %s",
			sends ? "sent" : "received", own_end, own_end);
	if (source && !edge->any_incarnation && edge->incarnation != source->member.incarnation)
		return tfs_fail(why, -ESTALE,
				"it names incarnation %016" PRIx64
				", but task %s is now %016" PRIx64 "; use that, or *",
				edge->incarnation, edge->source_task, source->member.incarnation);
	return 0;
}

int tfs_core_may_publish(struct tfs_core *core, const char *step, const char *key,
			 struct tfs_why *why)
{
	struct tfs_edge edge;
	int err = tfs_key_check(key, why);

	if (!err)
		err = tfs_step_check_abort(tfs_core_step(core, step), why);
	if (!err && !tfs_edge_parse(key, &edge, NULL))
		err = check_edge(core, TFS_PUBLISH, &edge, why);
	return err ? err : tfs_room_check(core, why);
}

/* 0 if there is nobody to ask in this view. */
static uint64_t target_of(const struct tfs_operation *op)
{
	const struct tfs_core *core = op->core;

	if (asks_holder(op))
		return op->request->holder;
	if (op->edge) {
		const struct tfs_peer *source = tfs_peer_of_task(core, op->edge->source_task);

		return source ? source->member.incarnation : 0;
	}
	return tfs_peer_is_live(core, core->self) ? op->shard->home : 0;
}

static void ask_about_value(struct tfs_operation *op, enum tfs_message_type type)
{
	struct tfs_message message = tfs_message_about(type, op->step, op->key, op->edge);

	message.if_id = op->request->if_id;
	message.flags |= op->request->flags & TFS_LEAVING ? TFS_MF_LEAVING : 0;
	message.flags |= op->request->flags & TFS_CERTAIN ? TFS_MF_CERTAIN : 0;
	tfs_operation_ask(op, &message);
}

static void ask_target(struct tfs_operation *op)
{
	switch (op->request->verb) {
	case TFS_PUBLISH:
	case TFS_REPUBLISH:
		tfs_publish_ask(op);
		break;
	case TFS_UPDATE:
		tfs_update_ask(op);
		break;
	case TFS_CLAIM:
		tfs_claim_ask(op);
		break;
	case TFS_LOCK:
		tfs_lock_ask(op);
		break;
	case TFS_UNLINK:
		ask_about_value(op, TFS_MSG_UNLINK);
		break;
	case TFS_PLACE:
		ask_about_value(op, TFS_MSG_PLACE);
		break;
	case TFS_WAIT_REPLICAS:
		ask_about_value(op, TFS_MSG_WAIT_REPLICAS);
		break;
	default:
		tfs_get_ask(op);
	}
}

bool tfs_operation_is_hidden(const struct tfs_operation *op)
{
	const char *folder = op->step->record.hidden_folder;
	enum tfs_verb verb = op->request->verb;

	return folder && !(op->request->flags & TFS_EVEN_IF_HIDDEN) && verb != TFS_LOCK &&
	       verb != TFS_WAIT_REPLICAS && !tfs_request_is_broadcast(op->request) &&
	       !(op->is_repeated && !tfs_request_is_get(op->request)) &&
	       tfs_key_is_in(op->key, folder);
}

/* The key is absent for now. Whoever would wait for it, or write it, waits for the rename. */
static void hold_while_hidden(struct tfs_operation *op)
{
	if (op->no_wait && (tfs_request_is_get(op->request) || op->request->verb == TFS_STAT))
		tfs_operation_fail(op, -ENOENT, "it has not been published");
	else
		tfs_rename_repair(op->step);
}

void tfs_operation_route(struct tfs_operation *op)
{
	struct tfs_why why;
	int err = op->edge ? check_edge(op->core, op->request->verb, op->edge, &why) : 0;

	tfs_operation_ignore_reply(op);
	op->state = TFS_UNROUTED;
	if (tfs_request_is_broadcast(op->request)) {
		tfs_broadcast_start(op);
		return;
	}
	op->target = target_of(op);
	if (err)
		tfs_operation_fail(op, err, "%s", why.text);
	else if (tfs_operation_is_hidden(op))
		hold_while_hidden(op);
	else if (op->target && is_target_down(op))
		fail_as_unreachable(op);
	else if (op->target)
		ask_target(op);
	else if (op->edge && op->no_wait)
		tfs_operation_fail(op, -ENOENT, "no node is task %s", op->edge->source_task);
}

static void resume(struct tfs_timer *timer)
{
	tfs_operation_route(tfs_container_of(timer, struct tfs_operation, pause));
}

void tfs_operation_route_later(struct tfs_operation *op, uint64_t pause_ms)
{
	tfs_operation_ignore_reply(op);
	op->state = TFS_UNROUTED;
	tfs_core_after(op->core, &op->pause, pause_ms, resume);
}

/* A listing starts again, or it would have some homes' answers from before and some from after. */
void tfs_operations_on_hiding(struct tfs_step *step)
{
	tfs_list_for_each (op, &step->operations, struct tfs_operation, link) {
		bool is_reading = op->state == TFS_ASKING && tfs_request_is_get(op->request);

		if (is_reading && tfs_operation_is_hidden(op))
			tfs_operation_withdraw(op);
		if ((op->state == TFS_UNROUTED && !tfs_timer_is_running(&op->pause)) ||
		    op->request->verb == TFS_LIST)
			tfs_operation_route(op);
	}
}

static void repeat(struct tfs_operation *op)
{
	op->is_repeated |= op->state != TFS_UNROUTED;
	if (op->state == TFS_COMMITTING)
		tfs_get_on_commit(op, -EAGAIN);
	else
		tfs_operation_route(op);
}

static bool is_unrepeatable(const struct tfs_operation *op)
{
	bool has_fixed_target = op->edge || asks_holder(op);

	return op->request->verb == TFS_UPDATE ||
	       (has_fixed_target && tfs_peer_find(op->core, op->target));
}

static void follow_view(struct tfs_operation *op)
{
	/*
	 * If the fetch fails with its only holder, the new home can then say that the key is lost.
	 */
	if (op->state == TFS_FETCHING && !op->edge && op->target != op->shard->home) {
		op->target = op->shard->home;
		tfs_copy_announce(op->core, op->id);
	}
	if (op->state == TFS_FETCHING || tfs_timer_is_running(&op->pause))
		return;
	if (op->state != TFS_UNROUTED && is_unrepeatable(op)) {
		if (is_target_down(op))
			fail_as_unreachable(op);
	} else if (op->state == TFS_UNROUTED || op->shard == op->core->unsharded ||
		   asks_holder(op) || op->target != target_of(op)) {
		repeat(op);
	}
}

void tfs_operations_on_view(struct tfs_core *core)
{
	tfs_for_each_operation (op, core)
		follow_view(op);
}

/* The home has forgotten what it was asked before its epoch began. */
void tfs_operations_on_rebuild(struct tfs_shard *shard)
{
	tfs_list_for_each (op, &shard->operations, struct tfs_operation, shard_link)
		if (op->request_id && op->asked_in < shard->asked_epoch && !is_unrepeatable(op))
			repeat(op);
}

static void follow_suspicion(struct tfs_operation *op, uint64_t node)
{
	if (tfs_request_is_broadcast(op->request))
		tfs_broadcast_on_answer(op, node);
	else if (op->target == node && is_target_down(op))
		fail_as_unreachable(op);
}

void tfs_operations_on_suspicion(struct tfs_core *core, const struct tfs_peer *peer)
{
	tfs_for_each_operation (op, core)
		if (op->request_id)
			follow_suspicion(op, peer->member.incarnation);
}
