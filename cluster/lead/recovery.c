#include "cluster/lead/recovery.h"

#include <errno.h>
#include <inttypes.h>

#include "cluster/lead/join.h"
#include "cluster/lead/query.h"
#include "cluster/stored_view.h"
#include "common/names.h"

static bool was_lead(const struct tfs_cluster *cluster, const struct tfs_view *stored)
{
	const struct tfs_member *lead = tfs_view_lead(stored);

	return lead && tfs_history_is_own(&cluster->history, lead->incarnation);
}

static int carry_over(struct tfs_cluster *cluster, const struct tfs_member_query *query,
		      struct tfs_view *first, struct tfs_why *why)
{
	for (size_t i = 0; i < query->newest.count; i++) {
		struct tfs_member member = query->newest.members[i];
		enum tfs_member_state state = tfs_member_query_standing(query, member.incarnation);
		bool clashes = tfs_members_clash(&member, &cluster->membership.self);

		if (state == TFS_LEADING)
			return tfs_fail(
				why, -EAGAIN,
				"the lead %s, which was silent, answers again; mount again to join it",
				member.name);
		if (clashes && tfs_member_state_is_present(state))
			return tfs_fail(
				why, -EEXIST,
				"the live node %s at %s has this node's name or task; give this one its own --name and --task",
				member.name, member.address);
		member.is_away &= !tfs_member_state_is_present(state);
		if (!member.is_lead && !clashes && state != TFS_ELSEWHERE &&
		    !tfs_history_saw_end(&cluster->history, member.incarnation))
			tfs_view_add(first, &member);
	}
	tfs_event(cluster->events, "resumed", "this node leads the members of view %" PRIu64,
		  query->newest.number);
	return 0;
}

/* They are not taken to have ended: one that was only cut off joins again, with its tensors. */
static void report_fresh_start(struct tfs_cluster *cluster, const struct tfs_view *queried)
{
	struct tfs_names names = { 0 };

	for (size_t i = 0; i < queried->count; i++)
		if (!queried->members[i].is_lead)
			tfs_names_add(&names, queried->members[i].name);
	if (names.count)
		tfs_event(cluster->events, "afresh",
			  "no member of the last view answers (%s), so this is a new cluster",
			  tfs_names_text(&names));
}

static int lead_the_living(struct tfs_cluster *cluster, const struct tfs_member_query *query,
			   const struct tfs_view *stored, struct tfs_why *why)
{
	const struct tfs_view *newest = &query->newest;

	/* Past the last view, and the one with which its lead may have announced that it left. */
	uint64_t last = tfs_max(stored->number, newest->number);
	struct tfs_view first = { .number = last + (last ? 2 : 1) };
	int err = newest->number ? carry_over(cluster, query, &first, why) : 0;

	if (err) {
		tfs_view_finish(&first);
		return err;
	}
	if (!newest->number)
		report_fresh_start(cluster, &query->view);
	tfs_device_table_copy(&first.devices, newest->number ? &newest->devices : &stored->devices);
	tfs_membership_found(&cluster->membership, &first);
	return 0;
}

static bool has_left_out_anyone(const struct tfs_member_query *query)
{
	for (size_t i = 0; i < query->newest.count; i++)
		if (!tfs_view_find(&query->view, query->newest.members[i].incarnation))
			return true;
	return false;
}

/*
 * A discovery store lists only a few members, and a stored view may be behind. The answers name the
 * rest.
 */
static void query_everyone(struct tfs_cluster *cluster, const struct tfs_view *known,
			   struct tfs_member_query *query)
{
	tfs_member_query_take(query, cluster, known);
	if (!has_left_out_anyone(query))
		return;

	struct tfs_view all = query->newest;

	query->newest = (struct tfs_view){ 0 };
	tfs_member_query_finish(query);
	tfs_member_query_take(query, cluster, &all);
	tfs_view_finish(&all);
}

int tfs_recover_view(struct tfs_cluster *cluster, const struct tfs_view *survivors,
		     struct tfs_why *why)
{
	struct tfs_view stored = { 0 }, nobody = { 0 };
	struct tfs_member_query query = { 0 };
	int err = tfs_view_load(&stored, cluster->db, why);

	if (!survivors)
		survivors = *cluster->membership.self.address && was_lead(cluster, &stored)
				    ? &stored
				    : &nobody;
	tfs_joining(cluster)->lead_host = (struct tfs_endpoint){ 0 };
	if (!err)
		query_everyone(cluster, survivors, &query);
	if (!err && !cluster->should_stop)
		err = lead_the_living(cluster, &query, &stored, why);
	tfs_member_query_finish(&query);
	tfs_view_finish(&stored);
	return err;
}
