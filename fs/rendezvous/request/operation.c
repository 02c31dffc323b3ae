/* An operation's life: submission, deadline, replies, cancellation and completion. */
#include <errno.h>

#include "common/slab.h"
#include "common/text.h"
#include "fs/rendezvous/core.h"

/*
 * The deadline of requests that do not wait for a key. It is a last resort: a request to a silent
 * peer fails sooner, when that peer is given up.
 */
#define ANSWER_TIMEOUT_MS 30000

static uint64_t hash_of(const void *op)
{
	return tfs_hash_id(((const struct tfs_operation *)op)->request_id);
}

struct tfs_operation *tfs_operation_find(const struct tfs_core *core, uint64_t request_id)
{
	struct tfs_operation *op = tfs_index_first(&core->asked, tfs_hash_id(request_id));

	while (op && op->request_id != request_id)
		op = tfs_index_next(op);
	return op;
}

/* Keeps copies of a value's meta and holders, which are both as a message has them. */
void tfs_operation_describe(struct tfs_operation *op, struct tfs_bytes meta,
			    struct tfs_bytes holders)
{
	struct tfs_reader reader = tfs_reader_of(holders);
	size_t count = tfs_min(holders.size / sizeof(uint64_t), TFS_HOLDERS_NAMED);
	uint64_t *nodes = tfs_slab_alloc(count * sizeof(*nodes) + meta.size);

	for (size_t i = 0; i < count; i++)
		nodes[i] = tfs_get_u64(&reader);
	tfs_slab_free((void *)op->holders.data);
	op->holders = (struct tfs_bytes){ nodes, count * sizeof(*nodes) };
	op->meta = (struct tfs_bytes){ memcpy(nodes + count, meta.data, meta.size), meta.size };
}

void tfs_operation_ignore_reply(struct tfs_operation *op)
{
	if (op->request_id)
		tfs_index_remove(&op->core->asked, op, hash_of);
	op->request_id = 0;
}

/* With NULL, only takes a request id for the caller to send. */
void tfs_operation_ask(struct tfs_operation *op, struct tfs_message *message)
{
	tfs_operation_ignore_reply(op);
	op->state = TFS_ASKING;
	op->is_leasing = false;
	op->asked_in = op->core->view;
	op->request_id = tfs_core_new_id(op->core);
	tfs_index_add(&op->core->asked, op, hash_of);
	if (!message)
		return;
	message->request = op->request_id;
	message->if_hidden_stamp = op->request->if_hidden_stamp;
	message->flags |= op->is_repeated ? TFS_MF_AGAIN : 0;
	tfs_core_send(op->core, op->target, message);
}

/* Takes back whatever the home keeps for this operation, or may yet do for it. */
void tfs_operation_withdraw(struct tfs_operation *op)
{
	struct tfs_message message =
		tfs_message_about(TFS_MSG_WITHDRAW, op->step, op->key, op->edge);
	bool is_asking = op->state == TFS_ASKING;

	if (tfs_request_is_wait(op->request) && (is_asking || op->lease_id)) {
		message.withdrawn = is_asking ? op->request_id : op->lease_id;
		tfs_core_send(op->core, op->target, &message);
	} else if (op->request->verb == TFS_PUBLISH && is_asking) {
		message.type = TFS_MSG_UNLINK;
		message.if_id = op->id;
		tfs_core_send(op->core, op->target, &message);
	} else if (op->request->verb == TFS_LOCK && is_asking) {
		tfs_lock_abandon(op);
	}
	op->lease_id = 0;
	tfs_operation_ignore_reply(op);
	tfs_copy_abandon(op);
	op->state = TFS_UNROUTED;
}

static void finish(struct tfs_operation *op, int status)
{
	struct tfs_core *core = op->core;

	tfs_operation_ignore_reply(op);
	tfs_timers_stop(&core->timers, &op->deadline);
	tfs_timers_stop(&core->timers, &op->pause);
	tfs_list_remove(&op->shard_link);
	tfs_list_remove(&op->link);
	tfs_list_append(&core->finished, &op->link);
	tfs_step_mark_collectable(op->step);
	op->state = TFS_FINISHED;
	op->status = tfs_cache_conclude(op, status);
	tfs_operation_measure_end(op);
	core->counts.waiters -= tfs_request_is_get(op->request);
	core->io->wake(core->io);
}

void tfs_operation_succeed(struct tfs_operation *op)
{
	op->core->counts.gets += tfs_request_is_get(op->request);
	op->core->counts.publishes += op->request->verb == TFS_PUBLISH;
	finish(op, 0);
}

void tfs_operation_fail(struct tfs_operation *op, int err, const char *format, ...)
{
	const char *node = tfs_peer_name(op->core, op->core->self);
	struct tfs_why why;
	va_list arguments;

	va_start(arguments, format);
	tfs_why_vset(&why, format, arguments);
	va_end(arguments);
	if (*op->key)
		tfs_why_set(&why, "step %s, key '%.300s', on node %s: %s", op->step->name, op->key,
			    node, why.text);
	else if (*op->step->name)
		tfs_why_set(&why, "step %s, on node %s: %s", op->step->name, node, why.text);
	op->why = tfs_strdup(why.text);

	tfs_operation_withdraw(op);
	if (op->request->verb == TFS_PUBLISH)
		tfs_copy_discard(op->core, op->id);
	if (op->request->verb == TFS_CLAIM)
		tfs_core_unclaim(op->core, op->request->claim);
	finish(op, err);
}

static void complete(struct tfs_operation *op)
{
	struct tfs_request *request = op->request;
	struct tfs_outcome outcome = {
		.status = op->status,
		.why = op->why ? op->why : "",
		.id = op->id,
		.block = op->status ? NULL : op->block,
		.transport = op->transport,
		.holders = op->holders.data,
		.holder_count = op->holders.size / sizeof(uint64_t),
		.names = tfs_buf_bytes(&op->names),
		.data = tfs_buf_bytes(&op->data),
	};

	if (op->meta.size)
		tfs_meta_decode(op->meta, &outcome.meta);
	outcome.meta.ttl_ms = op->ttl_ms;
	request->operation = NULL;
	request->done(request, &outcome);

	if (op->block)
		op->core->io->unref(op->block);
	tfs_buf_finish(&op->awaited);
	tfs_buf_finish(&op->names);
	tfs_buf_finish(&op->data);
	free(op->why);
	free(op->doubt);
	free(op->edge);
	tfs_slab_free((void *)op->holders.data);
	tfs_slab_free(op);
}

void tfs_operations_complete(struct tfs_core *core)
{
	struct tfs_operation *op;

	while ((op = tfs_list_pop(&core->finished, struct tfs_operation, link)))
		complete(op);
}

/* A replace or an update is answered only when the new value has its copies. */
static bool awaits_copies(const struct tfs_operation *op)
{
	struct tfs_meta meta;

	return op->meta.size && tfs_meta_decode(op->meta, &meta) && meta.copies > 1;
}

static void fail_unanswered(struct tfs_operation *op, const char *seconds)
{
	tfs_operation_fail(
		op, -ETIMEDOUT, "no answer from the cluster after %s s%s; %ssee .sys/nodes",
		seconds,
		op->request->verb == TFS_UPDATE ? ", which may or may not have made this change"
						: "",
		awaits_copies(op) ? "a change also waits until the new value has its `copies`; "
				  : "");
}

static void time_out(struct tfs_timer *timer)
{
	struct tfs_operation *op = tfs_container_of(timer, struct tfs_operation, deadline);
	struct tfs_word seconds = tfs_seconds_text(tfs_core_now(op->core) - op->started_ms);
	bool is_moving = op->state == TFS_FETCHING;

	/*
	 * Two states outlast the deadline. A commit cannot be recalled, since the home may have
	 * removed the value already. And a step's timeout limits the wait for a value, not its
	 * transfer; only a request's own timeout covers both.
	 */
	if (op->state == TFS_COMMITTING || (is_moving && !op->request->timeout_ms)) {
		tfs_core_after(op->core, timer, op->core->config.grace_ms, time_out);
		return;
	}
	/* The answer that is on its way tells whether the change was made. */
	if (op->doubt && op->state == TFS_ASKING && !op->is_overdue) {
		op->is_overdue = true;
		tfs_core_after(op->core, timer, TFS_DOUBT_PAUSE_MS, time_out);
		return;
	}
	op->core->counts.timeouts++;
	if (is_moving)
		tfs_operation_fail(op, -ETIMEDOUT, "still in transit after %s s; raise the timeout",
				   seconds.text);
	else if (op->doubt && op->state == TFS_UNROUTED)
		tfs_operation_fail(op, -EHOSTDOWN, "not changed, since %s", op->doubt);
	else if (op->request->verb == TFS_WAIT_REPLICAS)
		tfs_operation_fail(
			op, -ETIMEDOUT,
			"it is published, but after %s s too few nodes have a copy; see .sys/nodes, or lower `copies`",
			seconds.text);
	else if (op->state == TFS_UNROUTED && tfs_operation_is_hidden(op))
		tfs_operation_fail(
			op, -ETIMEDOUT,
			"its folder is still being renamed after %s s; see tensorfs status",
			seconds.text);
	else if (op->edge && !op->target)
		tfs_operation_fail(
			op, -ETIMEDOUT,
			"its source has not joined after %s s; mount a node with --task %s",
			seconds.text, op->edge->source_task);
	else if (!op->no_wait)
		tfs_operation_fail(
			op, -ETIMEDOUT,
			"not published after %s s; check its producer, or raise the timeout",
			seconds.text);
	else
		fail_unanswered(op, seconds.text);
}

static uint64_t answer_timeout_ms(const struct tfs_operation *op)
{
	return (op->request->flags & TFS_FAIL_FAST ? 0 : ANSWER_TIMEOUT_MS) +
	       2 * op->core->config.grace_ms + TFS_SETTLING_MS;
}

static void set_deadline(struct tfs_operation *op)
{
	const struct tfs_request *request = op->request;
	uint64_t timeout_ms = tfs_min(request->timeout_ms, TFS_TIMEOUT_MAX_MS);

	if (!timeout_ms && (tfs_request_is_wait(request) || awaits_copies(op)))
		timeout_ms = tfs_step_setting(&op->step->record, TFS_SETTING_TIMEOUT_MS,
					      op->core->config.timeout_ms);
	op->no_wait =
		!tfs_request_is_wait(request) || !timeout_ms || request->flags & TENSORFS_NO_WAIT;
	if (op->no_wait && !request->timeout_ms)
		timeout_ms = tfs_max(awaits_copies(op) ? timeout_ms : 0, answer_timeout_ms(op));
	if (request->verb == TFS_LOCK)
		timeout_ms += tfs_lock_wait_ms(op);
	tfs_timers_start(&op->core->timers, &op->deadline, op->started_ms + timeout_ms, time_out);
	op->core->io->wake(op->core->io);
}

static int check_names(const struct tfs_request *request, struct tfs_edge *edge, bool *is_edge,
		       struct tfs_why *why)
{
	bool must_be_edge = request->flags & TENSORFS_EDGE_ONLY;
	int err = request->step ? tfs_step_name_check(request->step, why) : 0;

	*is_edge = false;
	if (err || tfs_request_is_broadcast(request))
		return err;
	err = tfs_key_check(request->key, why);
	if (err)
		return err;
	err = tfs_edge_parse(request->key, edge, must_be_edge ? why : NULL);
	*is_edge = !err;
	return must_be_edge ? err : 0;
}

static struct tfs_operation *operation_create(struct tfs_core *core, struct tfs_request *request,
					      const char *step, const char *key)
{
	size_t key_size = strlen(key) + 1;
	struct tfs_operation *op = tfs_slab_alloc(sizeof(*op) + key_size);

	op->core = core;
	op->request = request;
	op->step = tfs_step_get(core, step);
	op->started_ms = tfs_core_now(core);
	memcpy(op->key, key, key_size);
	tfs_list_append(&op->step->operations, &op->link);
	core->counts.waiters += tfs_request_is_get(request);
	request->operation = op;
	tfs_operation_measure_start(op);
	return op;
}

static int make_room(struct tfs_operation *op, struct tfs_why *why)
{
	const struct tfs_block *block = op->request->block;
	struct tfs_core_io *io = op->core->io;
	int err = tfs_room_check(op->core, why);

	if (err || io->space_of(block) == TFS_SPACE_EXTERNAL || !io->size_of(block))
		return err;
	return tfs_quota_make_room(op->step, io->size_of(block), why);
}

/* An abort is never refused, since others may be waiting. */
static bool fills_step(const struct tfs_request *request)
{
	return request->verb == TFS_MAKE_STEP || request->verb == TFS_SET_STEP ||
	       (tfs_request_is_send(request) && !request->claim);
}

static int admit(struct tfs_operation *op, struct tfs_why *why)
{
	const struct tfs_request *request = op->request;

	if (op->core->is_stopped)
		return tfs_fail(why, -ESHUTDOWN, "this node is stopping");
	if (fills_step(request) && tfs_room_check_step(op->step, why))
		return -ENOSPC;
	if (request->verb > TFS_LIST)
		tfs_step_change(op->step, request);
	if (!tfs_request_is_get(request) && !tfs_request_is_send(request))
		return 0;
	if (tfs_request_is_get(request))
		tfs_room_make_for_read(op->core);
	/* A file, which has a claim, was checked as it was opened. */
	if (request->verb == TFS_PUBLISH && make_room(op, why) && !request->claim)
		return -ENOSPC;
	if (!op->step->record.is_made && !tfs_step_is_numbered(op->step->name) &&
	    !(request->flags & TFS_NO_MAKE_STEP)) {
		tfs_step_change(op->step, request);
		tfs_step_tell_all(op->step);
	}
	if (tfs_request_is_send(request))
		tfs_step_note_key(op->step, op->key);
	return tfs_step_check_abort(&op->step->record, why);
}

void tfs_core_submit(struct tfs_core *core, struct tfs_request *request)
{
	struct tfs_edge edge;
	struct tfs_why why;
	bool is_edge;
	int err = check_names(request, &edge, &is_edge, &why);
	const char *step = err || !request->step ? "" : request->step;
	bool has_key = !tfs_request_is_broadcast(request) ||
		       request->flags & (TFS_IN_FOLDER | TFS_WITH_PREFIX);
	const char *key = err || !has_key ? "" : request->key;
	struct tfs_operation *op =
		operation_create(core, request, step, is_edge ? edge.canonical : key);

	op->had_locks = request->verb == TFS_LOCK && tfs_core_locks(core, request->claim);
	op->shard = is_edge || !*op->key || tfs_request_is_broadcast(request)
			    ? core->unsharded
			    : tfs_shard_of(core, step, key);
	tfs_list_append(&op->shard->operations, &op->shard_link);
	if (is_edge)
		op->edge = tfs_memdup(&edge, sizeof(edge));
	if (!err)
		err = admit(op, &why);
	if (err) {
		tfs_operation_fail(op, err, "%s", why.text);
		return;
	}
	if (request->verb == TFS_PUBLISH || request->verb == TFS_REPUBLISH ||
	    request->verb == TFS_UPDATE)
		tfs_publish_prepare(op);
	set_deadline(op);
	tfs_operation_route(op);
}

void tfs_core_cancel(struct tfs_request *request, int err)
{
	struct tfs_operation *op = request->operation;

	if (op && request->verb == TFS_LOCK)
		tfs_lock_cancel(op, err);
	if (!op || !tfs_request_is_wait(request))
		return;
	op->cancel_err = err;
	if (op->state < TFS_COMMITTING)
		tfs_operation_fail(op, err, "the wait was cancelled");
}

static void on_answer(struct tfs_operation *op, const struct tfs_message *reply)
{
	enum tfs_verb verb = op->request->verb;

	if (verb == TFS_PUBLISH)
		tfs_publish_on_confirmed(op, reply);
	if (verb == TFS_CLAIM)
		tfs_claim_confirm(op);
	if (op->is_leasing || (verb != TFS_STAT && !tfs_request_is_get(op->request))) {
		tfs_operation_succeed(op);
		return;
	}
	if (!reply->meta.size) {
		tfs_operation_fail(op, -EPROTO, "its home answered without describing it");
		return;
	}
	/* Its readers are cut off whenever a share is withdrawn, which says nothing of the next. */
	if (op->is_of_share && op->id != reply->id)
		op->failed_fetches = 0;
	op->id = reply->id;
	op->ttl_ms = reply->ttl_ms;
	tfs_operation_describe(op, reply->meta, reply->holders);
	if (op->request->flags & TFS_LEASE)
		tfs_cache_lease(op, reply);
	else if (verb == TFS_STAT)
		tfs_operation_succeed(op);
	else
		tfs_get_on_found(op, reply);
}

static void try_again(struct tfs_operation *op, const char *doubt)
{
	free(op->doubt);
	op->doubt = doubt ? tfs_strdup(doubt) : NULL;
	tfs_operation_route_later(op, doubt ? TFS_DOUBT_PAUSE_MS : TFS_UPDATE_PAUSE_MS);
	if (op->is_overdue)
		time_out(&op->deadline);
}

void tfs_operation_on_reply(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	struct tfs_operation *op = tfs_operation_find(core, message->request);
	int err = -(int)message->error;

	if (op && op->request->verb == TFS_PLACE) {
		tfs_cache_on_placed(op, message);
		return;
	}
	if (message->grant && message->id)
		tfs_peer_find(core, from)->last_grant = message->grant;
	if (!op) {
		tfs_copy_decline(core, from, message);
		return;
	}
	if (tfs_request_is_broadcast(op->request)) {
		tfs_broadcast_on_answer(op, from);
		return;
	}
	if (op->request->verb == TFS_LOCK) {
		tfs_lock_on_reply(op, message);
		return;
	}
	/* An UNLINK repeated in a new view may have been carried out by the old home. */
	if (op->request->verb == TFS_UNLINK && op->is_repeated && err == -ENOENT)
		err = 0;
	if (op->request->verb == TFS_UPDATE)
		tfs_buf_append(&op->data, message->result.data, message->result.size);
	if (err == -EAGAIN &&
	    (op->request->verb == TFS_UPDATE || op->request->verb == TFS_PUBLISH)) {
		try_again(op, message->why);
	} else if (op->state == TFS_COMMITTING) {
		tfs_get_on_commit(op, err);
	} else if (err == -ENOENT && op->has_lost_share) {
		op->state = TFS_UNROUTED;
		tfs_operation_fail(op, -ESTALE,
				   "its publisher withdrew it, or ended, while it was being read");
	} else if (err) {
		op->state = TFS_UNROUTED;
		tfs_operation_fail(op, err, "%s", message->why ? message->why : strerror(-err));
	} else {
		on_answer(op, message);
	}
}

/*
 * Fails the step's waits. A write or a commit that has been sent is left to its home, since only
 * the home knows whether it arrived before the abort.
 */
void tfs_operations_on_abort(struct tfs_step *step)
{
	struct tfs_why why;
	int err = tfs_step_check_abort(&step->record, &why);

	tfs_list_for_each (op, &step->operations, struct tfs_operation, link)
		if (tfs_request_is_wait(op->request) && op->state != TFS_COMMITTING)
			tfs_operation_fail(op, err, "%s", why.text);
		else if (op->request->verb == TFS_LOCK && op->request->lock.mode)
			tfs_lock_cancel(op, err);
}

void tfs_operations_on_removal(struct tfs_step *step)
{
	tfs_list_for_each (op, &step->operations, struct tfs_operation, link) {
		bool reports_absence =
			op->request->verb == TFS_STAT || op->request->verb == TFS_UNLINK;

		if (!tfs_request_is_broadcast(op->request))
			tfs_operation_fail(op, reports_absence ? -ENOENT : -ECANCELED,
					   "the step was removed");
	}
}
