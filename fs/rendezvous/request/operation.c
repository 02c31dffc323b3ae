#include <errno.h>

#include "common/alloc.h"
#include "common/text.h"
#include "fs/rendezvous/core.h"

/* For what does not wait for a key. Silent peers are found out sooner; this is the last line. */
#define ANSWER_TIMEOUT_MS 30000

void tfs_errand_unask(struct tfs_errand *errand)
{
	if (errand->request_id)
		tfs_table_remove(&errand->core->asked, &errand->slot);
	errand->request_id = 0;
}

/* With NULL, only takes a request id for the caller to send. */
void tfs_errand_ask(struct tfs_errand *errand, struct tfs_message *message)
{
	tfs_errand_unask(errand);
	errand->state = TFS_ASKING;
	errand->request_id = tfs_core_new_id(errand->core);
	tfs_table_add_id(&errand->core->asked, &errand->slot, &errand->request_id);
	if (!message)
		return;
	message->request = errand->request_id;
	message->flags |= errand->is_repeated ? TFS_MF_AGAIN : 0;
	tfs_core_send(errand->core, errand->target, message);
}

/* Takes back whatever the home keeps for this errand, or may yet do for it. */
void tfs_errand_withdraw(struct tfs_errand *errand)
{
	struct tfs_message message =
		tfs_message_about(TFS_MSG_WITHDRAW, errand->step, errand->key, errand->edge);
	bool is_asking = errand->state == TFS_ASKING;

	if (tfs_request_is_wait(errand->request) && (is_asking || errand->lease_id)) {
		message.other = is_asking ? errand->request_id : errand->lease_id;
		tfs_core_send(errand->core, errand->target, &message);
	} else if (errand->request->verb == TFS_PUBLISH && is_asking) {
		message.type = TFS_MSG_UNLINK;
		message.if_id = errand->id;
		tfs_core_send(errand->core, errand->target, &message);
	}
	errand->lease_id = 0;
	tfs_errand_unask(errand);
	tfs_copy_abandon(errand);
	errand->state = TFS_UNROUTED;
}

static void finish(struct tfs_errand *errand, int status)
{
	struct tfs_core *core = errand->core;

	tfs_errand_unask(errand);
	tfs_timers_stop(&core->timers, &errand->deadline);
	tfs_timers_stop(&core->timers, &errand->pause);
	tfs_list_remove(&errand->link);
	tfs_list_append(&core->finished, &errand->link);
	tfs_step_doubt(errand->step);
	errand->state = TFS_FINISHED;
	errand->status = status;
	tfs_errand_note_end(errand);
	core->counts.waiters -= tfs_request_is_get(errand->request);
	core->io->wake(core->io);
}

void tfs_errand_succeed(struct tfs_errand *errand)
{
	errand->core->counts.gets += tfs_request_is_get(errand->request);
	errand->core->counts.publishes += errand->request->verb == TFS_PUBLISH;
	finish(errand, 0);
}

void tfs_errand_fail(struct tfs_errand *errand, int err, const char *format, ...)
{
	const char *node = tfs_peer_name(errand->core, errand->core->self);
	struct tfs_why why;
	va_list arguments;

	va_start(arguments, format);
	tfs_why_vset(&why, format, arguments);
	va_end(arguments);
	if (*errand->key)
		tfs_why_set(&why, "step %s, key '%.300s', on node %s: %s", errand->step->name,
			    errand->key, node, why.text);
	else if (*errand->step->name)
		tfs_why_set(&why, "step %s, on node %s: %s", errand->step->name, node, why.text);
	errand->why = tfs_strdup(why.text);

	tfs_errand_withdraw(errand);
	if (errand->request->verb == TFS_PUBLISH)
		tfs_copy_discard(errand->core, errand->id);
	if (errand->request->verb == TFS_CLAIM)
		tfs_core_unclaim(errand->core, errand->request->claim);
	finish(errand, err);
}

static void complete(struct tfs_errand *errand)
{
	struct tfs_request *request = errand->request;
	struct tfs_outcome outcome = {
		.status = errand->status,
		.why = errand->why ? errand->why : "",
		.id = errand->id,
		.block = errand->status ? NULL : errand->block,
		.transport = errand->transport,
		.holders = (const void *)errand->holders.data,
		.holder_count = errand->holders.size / sizeof(uint64_t),
		.names = tfs_buf_bytes(&errand->names),
		.data = tfs_buf_bytes(&errand->data),
	};

	if (errand->meta.size)
		tfs_meta_decode(tfs_buf_bytes(&errand->meta), &outcome.meta);
	outcome.meta.ttl_ms = errand->ttl_ms;
	request->errand = NULL;
	request->done(request, &outcome);

	if (errand->block)
		errand->core->io->unref(errand->block);
	tfs_buf_finish(&errand->awaited);
	tfs_buf_finish(&errand->meta);
	tfs_buf_finish(&errand->holders);
	tfs_buf_finish(&errand->names);
	tfs_buf_finish(&errand->data);
	free(errand->why);
	free(errand->edge);
	free(errand);
}

void tfs_errands_complete(struct tfs_core *core)
{
	struct tfs_errand *errand;

	while ((errand = tfs_list_pop(&core->finished, struct tfs_errand, link)))
		complete(errand);
}

static void time_out(struct tfs_timer *timer)
{
	struct tfs_errand *errand = tfs_container_of(timer, struct tfs_errand, deadline);
	struct tfs_word seconds = tfs_seconds_text(tfs_core_now(errand->core) - errand->started_ms);
	bool is_moving = errand->state == TFS_FETCHING;

	/* A commit cannot be recalled, and a step's timeout is for publishing, not for moving. */
	if (errand->state == TFS_COMMITTING || (is_moving && !errand->request->timeout_ms)) {
		tfs_core_after(errand->core, timer, errand->core->config.grace_ms, time_out);
		return;
	}
	errand->core->counts.timeouts++;
	if (is_moving)
		tfs_errand_fail(errand, -ETIMEDOUT,
				"still in transit after %s s; raise the timeout", seconds.text);
	else if (errand->request->verb == TFS_SECURE)
		tfs_errand_fail(
			errand, -ETIMEDOUT,
			"it is published, but after %s s too few nodes have a copy; see .sys/nodes, or lower `copies`",
			seconds.text);
	else if (errand->edge && !errand->target)
		tfs_errand_fail(errand, -ETIMEDOUT,
				"its source has not joined after %s s; mount a node with --task %s",
				seconds.text, errand->edge->source_task);
	else if (!errand->no_wait)
		tfs_errand_fail(
			errand, -ETIMEDOUT,
			"not published after %s s; check its producer, or raise the timeout",
			seconds.text);
	else
		tfs_errand_fail(errand, -ETIMEDOUT,
				"no answer from the cluster after %s s%s; see .sys/nodes",
				seconds.text,
				errand->request->verb == TFS_UPDATE
					? ", which may or may not have made this change"
					: "");
}

/* A replace is answered only when the new value has its copies, however large it is. */
static bool awaits_copies(const struct tfs_errand *errand)
{
	struct tfs_meta meta;

	return errand->meta.size && tfs_meta_decode(tfs_buf_bytes(&errand->meta), &meta) &&
	       meta.copies > 1;
}

static uint64_t answer_timeout_ms(const struct tfs_errand *errand)
{
	return (errand->request->flags & TFS_IMPATIENT ? 0 : ANSWER_TIMEOUT_MS) +
	       2 * errand->core->config.grace_ms + TFS_SETTLING_MS;
}

static void set_deadline(struct tfs_errand *errand)
{
	const struct tfs_request *request = errand->request;
	uint64_t timeout_ms = tfs_min(request->timeout_ms, TFS_TIMEOUT_MAX_MS);

	if (!timeout_ms && (tfs_request_is_wait(request) || awaits_copies(errand)))
		timeout_ms = tfs_step_setting(&errand->step->record, TFS_SETTING_TIMEOUT_MS,
					      errand->core->config.timeout_ms);
	errand->no_wait =
		!tfs_request_is_wait(request) || !timeout_ms || request->flags & TENSORFS_NO_WAIT;
	if (errand->no_wait && !request->timeout_ms)
		timeout_ms =
			tfs_max(awaits_copies(errand) ? timeout_ms : 0, answer_timeout_ms(errand));
	tfs_core_after(errand->core, &errand->deadline, timeout_ms, time_out);
}

static int check_names(const struct tfs_request *request, struct tfs_edge *edge, bool *is_edge,
		       struct tfs_why *why)
{
	bool must_be_edge = request->flags & TENSORFS_EDGE_ONLY;
	int err = request->step ? tfs_step_name_check(request->step, why) : 0;

	*is_edge = false;
	if (err || tfs_request_is_survey(request))
		return err;
	err = tfs_key_check(request->key, why);
	if (err)
		return err;
	err = tfs_edge_parse(request->key, edge, must_be_edge ? why : NULL);
	*is_edge = !err;
	return must_be_edge ? err : 0;
}

static struct tfs_errand *errand_create(struct tfs_core *core, struct tfs_request *request,
					const char *step, const char *key)
{
	size_t key_size = strlen(key) + 1;
	struct tfs_errand *errand = tfs_alloc(sizeof(*errand) + key_size);

	errand->core = core;
	errand->request = request;
	errand->step = tfs_step_get(core, step);
	errand->started_ms = tfs_core_now(core);
	memcpy(errand->key, key, key_size);
	tfs_list_append(&errand->step->errands, &errand->link);
	core->counts.waiters += tfs_request_is_get(request);
	request->errand = errand;
	tfs_errand_note_start(errand);
	return errand;
}

static int admit(struct tfs_errand *errand, struct tfs_why *why)
{
	const struct tfs_request *request = errand->request;
	struct tfs_step *step = errand->step;

	if (errand->core->is_stopped)
		return tfs_fail(why, -ESHUTDOWN, "this node is being unmounted");
	if (request->verb > TFS_LIST)
		tfs_step_change(step, request);
	if (!tfs_request_is_get(request) && !tfs_request_is_send(request))
		return 0;
	if (!step->record.is_made && !tfs_step_is_numbered(step->name) &&
	    !(request->flags & TFS_BYSTANDER)) {
		tfs_step_change(step, request);
		tfs_step_tell_all(step);
	}
	if (tfs_request_is_send(request))
		tfs_step_note_key(step, errand->key);
	return tfs_step_check_abort(&step->record, why);
}

void tfs_core_submit(struct tfs_core *core, struct tfs_request *request)
{
	struct tfs_edge edge;
	struct tfs_why why;
	bool is_edge;
	int err = check_names(request, &edge, &is_edge, &why);
	const char *step = err || !request->step ? "" : request->step;
	bool has_key = !tfs_request_is_survey(request) || request->flags & TFS_IN_FOLDER;
	const char *key = err || !has_key ? "" : request->key;
	struct tfs_errand *errand =
		errand_create(core, request, step, is_edge ? edge.canonical : key);

	if (is_edge)
		errand->edge = tfs_memdup(&edge, sizeof(edge));
	if (!err)
		err = admit(errand, &why);
	if (err) {
		tfs_errand_fail(errand, err, "%s", why.text);
		return;
	}
	if (request->verb == TFS_PUBLISH || request->verb == TFS_REPUBLISH ||
	    request->verb == TFS_UPDATE)
		tfs_publish_prepare(errand);
	set_deadline(errand);
	tfs_errand_route(errand);
}

void tfs_core_cancel(struct tfs_request *request, int err)
{
	struct tfs_errand *errand = request->errand;

	if (!errand || !tfs_request_is_wait(request))
		return;
	errand->cancel_err = err;
	if (errand->state < TFS_COMMITTING)
		tfs_errand_fail(errand, err, "the wait was cancelled");
}

static void take_result(struct tfs_errand *errand, const struct tfs_message *reply)
{
	struct tfs_reader holders = tfs_reader_of(reply->holders);

	errand->id = reply->id;
	errand->ttl_ms = reply->ttl_ms;
	errand->meta.size = errand->holders.size = 0;
	tfs_buf_append(&errand->meta, reply->meta.data, reply->meta.size);
	while (holders.left) {
		uint64_t node = tfs_get_u64(&holders);

		tfs_buf_append(&errand->holders, &node, sizeof(node));
	}
}

static void on_answer(struct tfs_errand *errand, const struct tfs_message *reply)
{
	enum tfs_verb verb = errand->request->verb;

	if (verb == TFS_PUBLISH)
		tfs_copy_confirm(errand->core, errand->id, reply->version);
	if (verb == TFS_CLAIM)
		tfs_claim_confirm(errand);
	if (verb != TFS_STAT && !tfs_request_is_get(errand->request)) {
		tfs_errand_succeed(errand);
		return;
	}
	if (!reply->meta.size) {
		tfs_errand_fail(errand, -EPROTO, "its home answered without describing it");
		return;
	}
	take_result(errand, reply);
	if (verb == TFS_STAT)
		tfs_errand_succeed(errand);
	else
		tfs_get_on_found(errand, reply);
}

void tfs_errand_on_reply(struct tfs_core *core, uint64_t from, const struct tfs_message *message)
{
	struct tfs_errand *errand = tfs_table_find_id(&core->asked, message->request);
	int err = -(int)message->error;

	if (message->other)
		tfs_peer_find(core, from)->last_grant = message->other;
	if (!errand) {
		tfs_copy_decline(core, from, message);
		return;
	}
	if (tfs_request_is_survey(errand->request)) {
		tfs_survey_strike(errand, from);
		return;
	}
	/* An UNLINK that was sent twice may well find its own work done. */
	if (errand->request->verb == TFS_UNLINK && errand->is_repeated && err == -ENOENT)
		err = 0;
	if (errand->request->verb == TFS_UPDATE)
		tfs_buf_append(&errand->data, message->data.data, message->data.size);
	if (errand->request->verb == TFS_UPDATE && err == -EAGAIN) {
		tfs_errand_route_later(errand, TFS_UPDATE_PAUSE_MS);
	} else if (errand->state == TFS_COMMITTING) {
		tfs_get_on_commit(errand, err);
	} else if (err) {
		errand->state = TFS_UNROUTED;
		tfs_errand_fail(errand, err, "%s", message->why ? message->why : strerror(-err));
	} else {
		on_answer(errand, message);
	}
}

/* What has been sent is left to its home, which knows whether it came first. */
void tfs_errands_on_abort(struct tfs_step *step)
{
	struct tfs_why why;
	int err = tfs_step_check_abort(&step->record, &why);

	tfs_list_for_each (errand, &step->errands, struct tfs_errand, link)
		if (tfs_request_is_wait(errand->request) && errand->state != TFS_COMMITTING)
			tfs_errand_fail(errand, err, "%s", why.text);
}

void tfs_errands_on_removal(struct tfs_step *step)
{
	tfs_list_for_each (errand, &step->errands, struct tfs_errand, link) {
		bool only_looks =
			errand->request->verb == TFS_STAT || errand->request->verb == TFS_UNLINK;

		if (!tfs_request_is_survey(errand->request))
			tfs_errand_fail(errand, only_looks ? -ENOENT : -ECANCELED,
					"the step was removed");
	}
}

static const char *state_of(const struct tfs_errand *errand)
{
	if (errand->state == TFS_ASKING)
		return errand->request->unless_id ? "waiting-for-newer" : "waiting";
	return errand->state == TFS_UNROUTED ? "no-home" : "in-transit";
}

void tfs_core_each_waiter(struct tfs_core *core, void (*visit)(void *, const struct tfs_waiter *),
			  void *context)
{
	uint64_t now_ms = tfs_core_now(core);

	tfs_table_for_each (step, &core->steps, struct tfs_step)
		tfs_list_for_each (errand, &step->errands, struct tfs_errand, link)
			if (tfs_request_is_get(errand->request))
				visit(context,
				      &(struct tfs_waiter){
					      step->name, errand->key, state_of(errand),
					      errand->request->pid, now_ms - errand->started_ms,
					      errand->state == TFS_FETCHING ? errand->source
									    : errand->target });
}
