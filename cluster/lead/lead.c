/* The authority that needs no server: one of the nodes numbers the views. */
#include <errno.h>
#include <string.h>

#include "cluster/cluster.h"
#include "cluster/lead/election.h"
#include "cluster/lead/join.h"
#include "cluster/lead/query.h"
#include "cluster/lead/recovery.h"
#include "common/text.h"

#define LEAVE_TIMEOUT_MS 1000

static int find_lead(struct tfs_node *node, struct tfs_why *why)
{
	struct tfs_joining *joining = &node->joining;
	int err;

	if (node->config->discovery)
		return tfs_election_start(node, why);
	if (!node->config->join) {
		joining->is_elected = true;
		return node->config->listen ? tfs_cluster_listen(node, NULL, why) : 0;
	}
	joining->target = node->config->join;
	err = tfs_join_resolve(node, why);
	return err ? err
		   : tfs_cluster_listen(node, joining->count ? joining->endpoints : NULL, why);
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
static int refuse_second_lead(struct tfs_node *node, struct tfs_why *why)
{
	struct tfs_view rivals = { 0 };
	struct tfs_member_query query;
	int err = 0;

	list_rivals(&node->config->spec, &rivals);
	tfs_member_query_take(&query, node, &rivals);
	for (size_t i = 0; i < rivals.count && !err; i++)
		if (query.queried[i].state == TFS_LEADING)
			err = tfs_fail(
				why, -EEXIST,
				"task %s at %s leads already, but this node's cluster starts with %s; give every node the jobs in the same order",
				rivals.members[i].task, rivals.members[i].address,
				node->config->task);
	tfs_member_query_finish(&query);
	tfs_view_finish(&rivals);
	return err;
}

static int start(struct tfs_node *node, struct tfs_why *why)
{
	tfs_join_init(node);

	int err = find_lead(node, why);

	if (!err)
		err = tfs_join(node, why);
	if (!err && node->joining.is_elected)
		err = refuse_second_lead(node, why);
	if (!err && node->joining.is_elected)
		err = tfs_recover_view(node, tfs_election_survivors(node), why);
	return err;
}

static void report_freezing(struct tfs_node *node)
{
	const struct tfs_membership *membership = &node->membership;
	struct tfs_why why;

	if (node->joining.was_frozen == membership->is_frozen)
		return;
	node->joining.was_frozen = membership->is_frozen;
	if (membership->is_frozen) {
		tfs_membership_explain_freeze(membership, &why);
		tfs_event(&node->events, "frozen", "%s", why.text);
	} else {
		tfs_event(&node->events, "thawed", "the lead hears at least half the nodes again");
	}
}

static void lift_fence(struct tfs_timer *timer)
{
	struct tfs_node *node = tfs_container_of(timer, struct tfs_node, joining.doubt);

	tfs_loop_stop_timer(node->loop, timer);
	tfs_core_set_fenced(node->core, false);
}

/*
 * A node that was frozen may have been replaced as a home meanwhile, so it answers nothing until
 * the lead has told it so, or has had time to. Alone, or as the lead, it cannot have been.
 */
static void check(struct tfs_node *node)
{
	if (!tfs_links_take_stall(&node->links) || node->membership.self.is_lead ||
	    node->membership.has_left)
		return;
	tfs_loop_after(node->loop, &node->joining.doubt, node->config->peer_timeout_ms, lift_fence);
	tfs_core_set_fenced(node->core, true);
}

static void review(struct tfs_node *node)
{
	const struct tfs_member *self = tfs_view_find(&node->membership.view, node->incarnation);

	if (self && self->is_away && tfs_timer_is_running(&node->joining.doubt))
		lift_fence(&node->joining.doubt);
	report_freezing(node);
	tfs_join_review(node);
}

static int forget(struct tfs_node *node, const struct tfs_member *member, struct tfs_why *why)
{
	if (!node->membership.self.is_lead && !tfs_join_has_lead(node))
		return tfs_fail(
			why, -EHOSTDOWN,
			"only the lead can forget node %s, and this node cannot reach one; start the lead again first",
			member->name);
	tfs_membership_forget(&node->membership, member->incarnation);
	return 0;
}

static bool was_heard(const struct tfs_node *node)
{
	const struct tfs_view *view = &node->membership.view;

	for (size_t i = 0; i < view->count; i++)
		if (!tfs_links_is_drained(&node->links, view->members[i].incarnation))
			return false;
	return true;
}

static void leave(struct tfs_node *node)
{
	uint64_t deadline_ms = tfs_now_ms() + LEAVE_TIMEOUT_MS;

	tfs_membership_leave(&node->membership);
	tfs_join_review(node);
	tfs_election_finish(node);
	while (!was_heard(node) && tfs_now_ms() < deadline_ms)
		tfs_loop_turn(node->loop, deadline_ms);
}

static void finish(struct tfs_node *node)
{
	tfs_loop_stop_timer(node->loop, &node->joining.doubt);
	tfs_join_review(node);
}

const struct tfs_authority_ops tfs_lead_authority = {
	.start = start,
	.review = review,
	.forget = forget,
	.leave = leave,
	.finish = finish,
	.check = check,
};
