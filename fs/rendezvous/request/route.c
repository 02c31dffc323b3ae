/* Whom an errand asks, and what becomes of it when that node goes or the view changes. */
#include <errno.h>
#include <inttypes.h>

#include "fs/rendezvous/core.h"

static void fail_for_silence(struct tfs_errand *errand)
{
	bool is_in_doubt = errand->request->verb == TFS_UPDATE && errand->state == TFS_ASKING;

	tfs_errand_fail(
		errand, -EHOSTDOWN,
		"node %s, which %s it, is unreachable%s; see .sys/nodes, and restart that node",
		tfs_peer_name(errand->core, errand->target),
		errand->request->verb == TFS_REPUBLISH ? "holds" : "is the home of",
		is_in_doubt ? ", and may or may not have made this change" : "");
}

/* Whether it is no use waiting for the target any longer. */
static bool is_hopeless(const struct tfs_errand *errand)
{
	const struct tfs_peer *peer = tfs_peer_find(errand->core, errand->target);

	if (errand->target == errand->core->self)
		return false;
	return !peer || peer->member.is_away || peer->is_given_up ||
	       (peer->is_suspected && errand->request->flags & TFS_IMPATIENT);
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
	return err;
}

/* 0 if there is nobody to ask in this view. */
static uint64_t target_of(const struct tfs_errand *errand)
{
	const struct tfs_core *core = errand->core;

	if (errand->request->verb == TFS_REPUBLISH)
		return errand->request->holder;
	if (errand->edge) {
		const struct tfs_peer *source = tfs_peer_of_task(core, errand->edge->source_task);

		return source ? source->member.incarnation : 0;
	}
	return tfs_peer_is_live(core, core->self)
		       ? tfs_home_of(core, errand->step->name, errand->key)
		       : 0;
}

static void ask_about_value(struct tfs_errand *errand, enum tfs_message_type type)
{
	struct tfs_message message =
		tfs_message_about(type, errand->step, errand->key, errand->edge);

	message.if_id = errand->request->if_id;
	message.flags |= errand->request->flags & TFS_LEAVING ? TFS_MF_LEAVING : 0;
	tfs_errand_ask(errand, &message);
}

static void ask_target(struct tfs_errand *errand)
{
	switch (errand->request->verb) {
	case TFS_PUBLISH:
	case TFS_REPUBLISH:
		tfs_publish_ask(errand);
		break;
	case TFS_UPDATE:
		tfs_update_ask(errand);
		break;
	case TFS_CLAIM:
		tfs_claim_ask(errand);
		break;
	case TFS_UNLINK:
		ask_about_value(errand, TFS_MSG_UNLINK);
		break;
	case TFS_SECURE:
		ask_about_value(errand, TFS_MSG_SECURE);
		break;
	default:
		tfs_get_ask(errand);
	}
}

void tfs_errand_route(struct tfs_errand *errand)
{
	struct tfs_why why;
	int err = errand->edge ? check_edge(errand->core, errand->request->verb, errand->edge, &why)
			       : 0;

	tfs_errand_unask(errand);
	errand->state = TFS_UNROUTED;
	if (tfs_request_is_survey(errand->request)) {
		tfs_survey_start(errand);
		return;
	}
	errand->target = target_of(errand);
	if (err)
		tfs_errand_fail(errand, err, "%s", why.text);
	else if (errand->target && is_hopeless(errand))
		fail_for_silence(errand);
	else if (errand->target)
		ask_target(errand);
	else if (errand->edge && errand->no_wait)
		tfs_errand_fail(errand, -ENOENT, "no node is task %s", errand->edge->source_task);
}

static void resume(struct tfs_timer *timer)
{
	tfs_errand_route(tfs_container_of(timer, struct tfs_errand, pause));
}

void tfs_errand_route_later(struct tfs_errand *errand, uint64_t pause_ms)
{
	tfs_errand_unask(errand);
	errand->state = TFS_UNROUTED;
	tfs_core_after(errand->core, &errand->pause, pause_ms, resume);
}

static void follow_view(struct tfs_errand *errand)
{
	bool has_fixed_target = errand->edge || errand->request->verb == TFS_REPUBLISH;
	bool is_unrepeatable = errand->request->verb == TFS_UPDATE;

	if (errand->state == TFS_FETCHING || tfs_timer_is_running(&errand->pause))
		return;
	if (errand->state != TFS_UNROUTED &&
	    (is_unrepeatable ||
	     (has_fixed_target && tfs_peer_find(errand->core, errand->target)))) {
		if (is_hopeless(errand))
			fail_for_silence(errand);
		return;
	}
	errand->is_repeated |= errand->state != TFS_UNROUTED;
	if (errand->state == TFS_COMMITTING)
		tfs_get_on_commit(errand, -EAGAIN);
	else
		tfs_errand_route(errand);
}

void tfs_errands_on_view(struct tfs_core *core)
{
	tfs_table_for_each (step, &core->steps, struct tfs_step)
		tfs_list_for_each (errand, &step->errands, struct tfs_errand, link)
			follow_view(errand);
}

void tfs_errands_on_suspicion(struct tfs_core *core, const struct tfs_peer *peer)
{
	tfs_table_for_each (errand, &core->asked, struct tfs_errand) {
		if (tfs_request_is_survey(errand->request))
			tfs_survey_strike(errand, peer->member.incarnation);
		else if (errand->target == peer->member.incarnation && is_hopeless(errand))
			fail_for_silence(errand);
	}
}
