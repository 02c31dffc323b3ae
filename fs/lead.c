/* The authority that needs no server: one of the nodes numbers the views. */
#include <errno.h>

#include "fs/cluster.h"
#include "fs/join.h"
#include "fs/state.h"

#define FAREWELL_MS 1000

static int found(struct tfs_node *node, struct tfs_why *why)
{
	uint64_t last_view = 0;
	int err = tfs_state_last_view(node, &last_view, why);

	if (!err && node->config->listen)
		err = tfs_cluster_listen(node, NULL, why);
	if (err)
		return err;

	/* Past its own last view, and the one with which it may have said farewell. */
	tfs_membership_found(&node->membership, last_view + (last_view ? 2 : 1));
	return 0;
}

static int start(struct tfs_node *node, struct tfs_why *why)
{
	tfs_join_init(node);
	if (!node->config->join)
		return found(node, why);

	int err = tfs_join_resolve(node, why);

	if (!err)
		err = tfs_cluster_listen(node, node->joining.endpoints, why);
	return err ? err : tfs_join(node, why);
}

static int forget(struct tfs_node *node, const struct tfs_member *member, struct tfs_why *why)
{
	return tfs_fail(why, -EOPNOTSUPP, "a lead cannot forget node %s", member->name);
}

/* A lead says farewell to everyone, and a member to the lead. */
static bool was_heard(const struct tfs_node *node)
{
	const struct tfs_view *view = &node->membership.view;

	for (size_t i = 0; i < view->count; i++)
		if ((node->membership.self.is_lead || view->members[i].is_lead) &&
		    !tfs_links_is_drained(&node->links, view->members[i].incarnation))
			return false;
	return true;
}

static void leave(struct tfs_node *node)
{
	uint64_t deadline_ms = tfs_now_ms() + FAREWELL_MS;

	tfs_membership_leave(&node->membership);
	tfs_join_review(node);
	while (!was_heard(node) && tfs_now_ms() < deadline_ms)
		tfs_loop_turn(node->loop, deadline_ms);
}

const struct tfs_authority_ops tfs_lead_authority = {
	.start = start,
	.review = tfs_join_review,
	.forget = forget,
	.leave = leave,
	.finish = tfs_join_review,
};
