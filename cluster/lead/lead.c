/* The authority that needs no server: one of the nodes numbers the views. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cluster/cluster.h"
#include "cluster/lead/election.h"
#include "cluster/lead/join.h"
#include "cluster/lead/query.h"
#include "cluster/lead/recovery.h"
#include "common/text.h"

#define LEAVE_TIMEOUT_MS 1000

/* A link dials anew once in each peer timeout, so after two, every live member has answered. */
#define RECOVERY_TIMEOUTS 2
#define ISOLATION_CHECKS 6 /* in each peer timeout */

static int find_lead(struct tfs_cluster *cluster, struct tfs_why *why)
{
	struct tfs_joining *joining = tfs_joining(cluster);
	int err;

	if (cluster->config->discovery)
		return tfs_election_start(cluster, why);
	if (!cluster->config->join) {
		joining->is_elected = true;
		return cluster->config->listen ? tfs_cluster_listen(cluster, NULL, why) : 0;
	}
	joining->target = cluster->config->join;
	err = tfs_join_resolve(cluster, why);
	return err ? err
		   : tfs_cluster_listen(cluster, joining->count ? joining->endpoints : NULL, why);
}

static bool starts_a_job(const struct tfs_spec_task *task)
{
	return strncmp(task->task, task[-1].task, strcspn(task->task, ":") + 1) != 0;
}

/* Those that would lead if their cluster file had the jobs in another order. */
static void list_rivals(const struct tfs_cluster_spec *spec, struct tfs_view *rivals)
{
	for (size_t i = 1; i < spec->count; i++) {
		const struct tfs_spec_task *task = &spec->tasks[i];
		struct tfs_member rival = { 0 };
		struct tfs_endpoint endpoint;

		if (!starts_a_job(task) ||
		    tfs_endpoint_resolve(task->address, &endpoint, 1, NULL) <= 0)
			continue;
		tfs_copy_text(rival.task, sizeof(rival.task), task->task);
		tfs_copy_text(rival.address, sizeof(rival.address),
			      tfs_endpoint_text(&endpoint).text);
		tfs_view_add(rivals, &rival);
	}
}

/* Each listens before it asks, so of two that start together at least one finds the other. */
static int refuse_second_lead(struct tfs_cluster *cluster, struct tfs_why *why)
{
	struct tfs_view rivals = { 0 };
	struct tfs_member_query query;
	int err = 0;

	list_rivals(&cluster->config->spec, &rivals);
	tfs_member_query_take(&query, cluster, &rivals);
	for (size_t i = 0; i < rivals.count && !err; i++)
		if (query.queried[i].state == TFS_LEADING)
			err = tfs_fail(
				why, -EEXIST,
				"task %s at %s leads already, but this node's cluster starts with %s; give every node the jobs in the same order",
				rivals.members[i].task, rivals.members[i].address,
				cluster->config->task);
	tfs_member_query_finish(&query);
	tfs_view_finish(&rivals);
	return err;
}

static int start(struct tfs_cluster *cluster, struct tfs_why *why)
{
	int err = find_lead(cluster, why);

	if (!err)
		err = tfs_join(cluster, why);
	if (!err && tfs_joining(cluster)->is_elected)
		err = refuse_second_lead(cluster, why);
	if (!err && tfs_joining(cluster)->is_elected)
		err = tfs_recover_view(cluster, tfs_election_survivors(cluster), why);
	return err;
}

static void report_freezing(struct tfs_cluster *cluster)
{
	const struct tfs_membership *membership = &cluster->membership;
	struct tfs_why why;

	if (tfs_joining(cluster)->was_frozen == membership->is_frozen)
		return;
	tfs_joining(cluster)->was_frozen = membership->is_frozen;
	if (membership->is_frozen) {
		tfs_membership_explain_freeze(membership, &why);
		tfs_event(cluster->events, "frozen", "%s", why.text);
	} else {
		tfs_event(cluster->events, "thawed",
			  "the lead hears at least half the nodes again");
	}
}

static void lift_fence(struct tfs_timer *timer)
{
	struct tfs_cluster *cluster = tfs_container_of(timer, struct tfs_joining, fence)->cluster;

	tfs_loop_stop_timer(cluster->loop, timer);
	cluster->ops->set_fenced(cluster, false);
}

/*
 * A node that was frozen may have been replaced as a home meanwhile, so it answers nothing until
 * the lead has told it so, or has had time to. Alone, or as the lead, it cannot have been.
 */
static void check(struct tfs_cluster *cluster)
{
	if (!tfs_links_take_stall(&cluster->links) || cluster->membership.self.is_lead ||
	    cluster->membership.has_left)
		return;
	tfs_loop_after(cluster->loop, &tfs_joining(cluster)->fence,
		       cluster->config->peer_timeout_ms, lift_fence);
	cluster->ops->set_fenced(cluster, true);
}

static bool seems_isolated(const struct tfs_cluster *cluster)
{
	const struct tfs_quorum *quorum = &cluster->membership.quorum;
	struct tfs_tally tally = { 0 };

	for (size_t i = 0; i < quorum->count; i++) {
		const struct tfs_voter *voter = &quorum->voters[i];

		tally.of += voter->counts;
		tally.heard +=
			voter->counts && !tfs_links_is_quiet(&cluster->links, voter->incarnation);
	}
	return !tfs_tally_is_enough(tally);
}

static void watch_isolation(struct tfs_timer *timer)
{
	struct tfs_joining *joining = tfs_container_of(timer, struct tfs_joining, isolation);
	struct tfs_cluster *cluster = joining->cluster;
	uint64_t timeout_ms = cluster->config->peer_timeout_ms;

	if (seems_isolated(cluster))
		joining->isolated_ms = tfs_now_ms();

	bool is_recent = tfs_now_ms() < joining->isolated_ms + RECOVERY_TIMEOUTS * timeout_ms;

	if (is_recent)
		tfs_loop_after(cluster->loop, timer, tfs_max(timeout_ms / ISOLATION_CHECKS, 1),
			       watch_isolation);
	tfs_membership_keep_silent(&cluster->membership, is_recent);
}

/*
 * A lead that is cut off loses its members one by one, and later finds them one by one. Views made
 * meanwhile would split members that hear each other well into two sides, each with its own homes.
 */
static void on_silence(struct tfs_cluster *cluster)
{
	if (cluster->membership.self.is_lead && seems_isolated(cluster))
		watch_isolation(&tfs_joining(cluster)->isolation);
}

static void review(struct tfs_cluster *cluster)
{
	const struct tfs_member *self =
		tfs_view_find(&cluster->membership.view, cluster->incarnation);

	if (self && self->is_away && tfs_timer_is_running(&tfs_joining(cluster)->fence))
		lift_fence(&tfs_joining(cluster)->fence);
	report_freezing(cluster);
	tfs_join_review(cluster);
}

static int forget(struct tfs_cluster *cluster, const struct tfs_member *member, struct tfs_why *why)
{
	if (!cluster->membership.self.is_lead && !tfs_join_has_lead(cluster))
		return tfs_fail(
			why, -EHOSTDOWN,
			"only the lead can forget node %s, and this node cannot reach one; start the lead again first",
			member->name);
	tfs_membership_forget(&cluster->membership, member->incarnation);
	return 0;
}

static bool was_heard(const struct tfs_cluster *cluster)
{
	const struct tfs_view *view = &cluster->membership.view;

	for (size_t i = 0; i < view->count; i++)
		if (!tfs_links_is_drained(&cluster->links, view->members[i].incarnation))
			return false;
	return true;
}

static void leave(struct tfs_cluster *cluster)
{
	uint64_t deadline_ms = tfs_now_ms() + LEAVE_TIMEOUT_MS;

	tfs_membership_leave(&cluster->membership);
	tfs_join_review(cluster);
	tfs_election_finish(cluster);
	while (!was_heard(cluster) && tfs_now_ms() < deadline_ms)
		tfs_loop_turn(cluster->loop, deadline_ms);
}

static void finish(struct tfs_cluster *cluster)
{
	tfs_loop_stop_timer(cluster->loop, &tfs_joining(cluster)->fence);
	tfs_loop_stop_timer(cluster->loop, &tfs_joining(cluster)->isolation);
	tfs_join_review(cluster);
	free(cluster->authority_state);
}

static const char *frozen_by(const struct tfs_cluster *cluster)
{
	if (!cluster->membership.self.is_lead && !tfs_join_has_lead(cluster))
		return "no-lead";
	return cluster->membership.is_frozen ? "minority" : "no";
}

static uint64_t grace_ms(const struct tfs_cluster_config *config)
{
	return config->peer_timeout_ms;
}

const struct tfs_authority_ops tfs_lead_authority = {
	.init = tfs_join_init,
	.start = start,
	.on_silence = on_silence,
	.review = review,
	.forget = forget,
	.leave = leave,
	.finish = finish,
	.check = check,
	.locate = tfs_join_locate,
	.frozen_by = frozen_by,
	.grace_ms = grace_ms,
};
