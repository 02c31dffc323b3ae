#include "cluster/etcd/admission.h"

#include <errno.h>

#include "cluster/topology/topology.h"

/* Dormant nodes that are kept beside those of the last run. */
#define OLDER_DORMANT_MAX 64

static struct tfs_member *find_rival(const struct tfs_view *view, const struct tfs_member *member)
{
	for (size_t i = 0; i < view->count; i++)
		if (view->members[i].incarnation == member->incarnation ||
		    tfs_members_clash(&view->members[i], member))
			return &view->members[i];
	return NULL;
}

static void remove_rivals(struct tfs_view *view, const struct tfs_member *member)
{
	struct tfs_member *rival;

	while ((rival = find_rival(view, member)))
		tfs_view_remove(view, rival);
}

int tfs_etcd_check_joiner(const struct tfs_etcd_mirror *mirror, const struct tfs_view *view,
			  const struct tfs_member *joiner, struct tfs_why *why)
{
	struct tfs_view sample = {
		0
	}; /* the running members agree on --partition, so one will do */
	size_t staying = view->count;

	for (size_t i = 0; i < view->count; i++) {
		struct tfs_member *member = &view->members[i];

		if (!tfs_members_clash(member, joiner)) {
			if (!sample.count && !member->is_away &&
			    tfs_etcd_mirror_may_be_running(mirror, member->incarnation))
				sample = (struct tfs_view){ .count = 1, .members = member };
			continue;
		}

		bool by_name = !strcmp(member->name, joiner->name);

		if (tfs_etcd_mirror_may_be_running(mirror, member->incarnation))
			return tfs_fail(
				why, -EADDRINUSE,
				"the %s %s is taken by the live node at %s; give this one its own --%s",
				by_name ? "name" : "task", by_name ? member->name : member->task,
				member->address, by_name ? "name" : "task");
		staying--;
	}
	if (sample.count && staying == TFS_MEMBERS_MAX)
		return tfs_fail(why, -E2BIG, "a cluster can have at most %d nodes",
				TFS_MEMBERS_MAX);
	return tfs_topology_check(&sample, joiner, why);
}

bool tfs_etcd_is_joiner(const struct tfs_etcd_mirror *mirror, const struct tfs_etcd_sign *sign)
{
	return tfs_etcd_mirror_request(mirror, sign->incarnation) == TFS_ETCD_JOIN &&
	       tfs_etcd_mirror_may_be_running(mirror, sign->incarnation) &&
	       !tfs_view_find(&mirror->record.view, sign->incarnation);
}

static bool is_anyone_running(const struct tfs_etcd_mirror *mirror, const struct tfs_view *view)
{
	for (size_t i = 0; i < view->count; i++)
		if (tfs_etcd_mirror_may_be_running(mirror, view->members[i].incarnation))
			return true;
	return false;
}

/* Sets aside a view of which nobody is left. */
static void put_to_sleep(struct tfs_etcd_record *next)
{
	struct tfs_view *view = &next->view, *dormant = &next->dormant;

	while (dormant->count > tfs_min(OLDER_DORMANT_MAX, TFS_MEMBERS_MAX - view->count))
		tfs_view_remove(dormant, dormant->members);
	for (size_t i = 0; i < view->count; i++)
		tfs_view_add(dormant, &view->members[i]);
	while (view->count)
		tfs_view_remove(view, &view->members[view->count - 1]);
}

static bool has_known_name(const struct tfs_view *view)
{
	for (size_t i = 0; i < view->count; i++)
		if (tfs_device_table_find(&view->devices, view->members[i].name))
			return true;
	return false;
}

bool tfs_etcd_admit_joiners(const struct tfs_etcd_mirror *mirror, struct tfs_etcd_record *next)
{
	bool is_new_run = !is_anyone_running(mirror, &next->view), has_admitted = false;
	size_t expected = 0;

	tfs_table_for_each (sign, &mirror->signs, const struct tfs_etcd_sign) {
		const struct tfs_etcd_description *joiner =
			tfs_table_find_id(&mirror->descriptions, sign->incarnation);

		if (!tfs_etcd_is_joiner(mirror, sign) ||
		    tfs_etcd_check_joiner(mirror, &next->view, &joiner->member, NULL))
			continue;
		if (is_new_run && !has_admitted)
			put_to_sleep(next);
		remove_rivals(&next->view, &joiner->member);
		remove_rivals(&next->dormant, &joiner->member);
		if (next->view.count == TFS_MEMBERS_MAX)
			break;
		tfs_view_add(&next->view, &joiner->member);
		expected = tfs_max(expected, joiner->expected);
		has_admitted = true;
	}
	if (!has_admitted)
		return false;
	if (is_new_run && !has_known_name(&next->view))
		tfs_device_table_finish(&next->view.devices);
	tfs_topology_number(&next->view, expected);
	return true;
}

static bool has_room_for(const struct tfs_view *view, const struct tfs_member *member)
{
	return view->count < TFS_MEMBERS_MAX && !find_rival(view, member);
}

static void add_as_away(struct tfs_view *view, const struct tfs_member *member)
{
	if (!has_room_for(view, member))
		return;
	tfs_view_add(view, member);
	view->members[view->count - 1].is_away = true;
}

int tfs_etcd_check_waking(const struct tfs_etcd_mirror *mirror, struct tfs_why *why)
{
	const struct tfs_member *self = &mirror->membership->self;

	if (tfs_view_find(&mirror->record.dormant, self->incarnation) &&
	    has_room_for(&mirror->record.view, self))
		return 0;
	return tfs_fail(why, -ESTALE,
			"it was forgotten, or a newer node took its name, while it was away");
}

/*
 * With all that it knew, or it would take them for ended. It comes back as away first, since that
 * is what makes it drop the copies that it can no longer vouch for.
 */
void tfs_etcd_wake_up(const struct tfs_etcd_mirror *mirror, struct tfs_etcd_record *next)
{
	const struct tfs_view *known = &mirror->membership->view;

	for (size_t i = 0; i < known->count; i++) {
		struct tfs_member *sleeper =
			tfs_view_find(&next->dormant, known->members[i].incarnation);

		if (sleeper) {
			add_as_away(&next->view, sleeper);
			tfs_view_remove(&next->dormant, sleeper);
		}
	}
	tfs_topology_number(&next->view, 0);
}

void tfs_etcd_restore(const struct tfs_etcd_mirror *mirror, struct tfs_etcd_record *next)
{
	const struct tfs_view *found = &mirror->record.view, *known = &mirror->membership->view;

	/* The number leaps, so that nobody takes this view for the successor of its own. */
	next->offset = tfs_max(known->number, found->number);
	tfs_view_copy(&next->view, known);
	for (size_t i = 0; i < found->count; i++)
		if (tfs_etcd_mirror_may_be_running(mirror, found->members[i].incarnation) &&
		    !tfs_history_saw_end(mirror->membership->history,
					 found->members[i].incarnation))
			add_as_away(&next->view, &found->members[i]);
	tfs_topology_number(&next->view, 0);
}
