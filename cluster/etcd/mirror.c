#include "cluster/etcd/mirror.h"

#include <errno.h>

#include "cluster/topology/topology.h"
#include "common/alloc.h"

/* Dormant nodes that are kept beside those of the last run. */
#define OLDER_DORMANT_MAX 64

struct sign_of_life {
	struct tfs_slot slot;
	uint64_t incarnation, lease;
};

static void drop_sign(struct tfs_etcd_mirror *mirror, struct sign_of_life *sign)
{
	tfs_table_remove(&mirror->alive, &sign->slot);
	free(sign);
}

void tfs_etcd_mirror_clear(struct tfs_etcd_mirror *mirror)
{
	tfs_table_for_each (sign, &mirror->alive, struct sign_of_life)
		drop_sign(mirror, sign);
	tfs_etcd_record_finish(&mirror->record);
	tfs_buf_finish(&mirror->value);
	mirror->state = TFS_ETCD_ABSENT;
	mirror->revision = 0;
}

void tfs_etcd_mirror_finish(struct tfs_etcd_mirror *mirror)
{
	tfs_etcd_mirror_clear(mirror);
	tfs_view_finish(&mirror->unwanted);
}

static void apply_sign(struct tfs_etcd_mirror *mirror, const struct tfs_etcd_entry *entry)
{
	struct sign_of_life *sign = tfs_table_find_id(&mirror->alive, entry->incarnation);

	if (sign)
		drop_sign(mirror, sign);
	if (!entry->revision || !entry->lease)
		return;
	sign = tfs_alloc(sizeof(*sign));
	*sign = (struct sign_of_life){ .incarnation = entry->incarnation, .lease = entry->lease };
	tfs_table_add_id(&mirror->alive, &sign->slot, &sign->incarnation);
}

static struct tfs_member *find_self(const struct tfs_etcd_mirror *mirror,
				    const struct tfs_view *view)
{
	return tfs_view_find(view, mirror->membership->self.incarnation);
}

static enum tfs_etcd_key_state judge(struct tfs_etcd_mirror *mirror,
				     const struct tfs_etcd_entry *entry)
{
	struct tfs_etcd_record *record = &mirror->record;

	if (!entry->revision)
		return TFS_ETCD_ABSENT;
	if (!tfs_etcd_record_decode(tfs_buf_bytes(&entry->value), entry->revision, &mirror->seal,
				    record))
		return TFS_ETCD_FOREIGN;
	if (record->serial == mirror->last_serial && record->view.number == mirror->last_number)
		return TFS_ETCD_SOUND;
	return record->serial > mirror->last_serial && record->view.number > mirror->last_number
		       ? TFS_ETCD_SOUND
		       : TFS_ETCD_OUTDATED;
}

/* One that has come back, or has gone, is no longer to be forgotten. */
static void review_unwanted(struct tfs_etcd_mirror *mirror)
{
	for (size_t i = mirror->unwanted.count; i--;) {
		const struct tfs_member *member = tfs_view_find(
			&mirror->record.view, mirror->unwanted.members[i].incarnation);

		if (!member || !member->is_away)
			tfs_view_remove(&mirror->unwanted, &mirror->unwanted.members[i]);
	}
}

void tfs_etcd_mirror_apply(struct tfs_etcd_mirror *mirror, const struct tfs_etcd_entry *entry)
{
	if (entry->incarnation) {
		apply_sign(mirror, entry);
		return;
	}
	tfs_etcd_record_finish(&mirror->record);
	mirror->value.size = 0;
	tfs_buf_append(&mirror->value, entry->value.data, entry->value.size);
	mirror->revision = entry->revision;
	mirror->state = judge(mirror, entry);
	if (mirror->state == TFS_ETCD_SOUND && find_self(mirror, &mirror->record.view)) {
		mirror->last_serial = mirror->record.serial;
		mirror->last_number = mirror->record.view.number;
		review_unwanted(mirror);
	}
}

uint64_t tfs_etcd_mirror_lease(const struct tfs_etcd_mirror *mirror, uint64_t incarnation)
{
	const struct sign_of_life *sign = tfs_table_find_id(&mirror->alive, incarnation);

	return sign ? sign->lease : 0;
}

bool tfs_etcd_mirror_counts_self(const struct tfs_etcd_mirror *mirror, uint64_t lease)
{
	const struct tfs_member *self = find_self(mirror, &mirror->record.view);

	return mirror->state == TFS_ETCD_SOUND && self && !self->is_away && lease &&
	       tfs_etcd_mirror_lease(mirror, self->incarnation) == lease;
}

/* Whoever had this node's state folder before it is dead, whatever its lease says. */
static bool may_be_running(const struct tfs_etcd_mirror *mirror, uint64_t incarnation)
{
	return tfs_etcd_mirror_lease(mirror, incarnation) &&
	       !tfs_history_is_own(mirror->membership->history, incarnation);
}

static bool strangers_are_running(const struct tfs_etcd_mirror *mirror)
{
	tfs_table_for_each (sign, &mirror->alive, struct sign_of_life)
		if (may_be_running(mirror, sign->incarnation) &&
		    !tfs_view_find(&mirror->membership->view, sign->incarnation))
			return true;
	return false;
}

static struct tfs_member *find_rival(const struct tfs_view *view, const struct tfs_member *member)
{
	for (size_t i = 0; i < view->count; i++) {
		struct tfs_member *other = &view->members[i];

		if (!strcmp(other->name, member->name) ||
		    (*member->task && !strcmp(other->task, member->task)))
			return other;
	}
	return NULL;
}

static void add_as_away(struct tfs_view *view, const struct tfs_member *member)
{
	if (view->count == TFS_MEMBERS_MAX || find_rival(view, member))
		return;
	tfs_view_add(view, member);
	view->members[view->count - 1].is_away = true;
}

/* Sets aside a view of which nobody is left. Its device ids stand only if this node had one. */
static void put_to_sleep(const struct tfs_etcd_mirror *mirror, struct tfs_etcd_record *next)
{
	struct tfs_view *view = &next->view, *dormant = &next->dormant;

	for (size_t i = 0; i < view->count; i++)
		if (may_be_running(mirror, view->members[i].incarnation))
			return;
	if (!tfs_device_table_find(&view->devices, mirror->membership->self.name))
		tfs_device_table_finish(&view->devices);
	while (dormant->count > tfs_min(OLDER_DORMANT_MAX, TFS_MEMBERS_MAX - view->count))
		tfs_view_remove(dormant, dormant->members);
	while (view->count) {
		tfs_view_add(dormant, view->members);
		tfs_view_remove(view, view->members);
	}
}

/*
 * With all that it knew, or it would take them for ended. It comes back as away first, since that
 * is what makes it drop the copies that it can no longer vouch for.
 */
static int wake_up(const struct tfs_etcd_mirror *mirror, struct tfs_etcd_record *next,
		   struct tfs_why *why)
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
	if (!find_self(mirror, &next->view))
		return tfs_fail(
			why, -ESTALE,
			"it was forgotten, or a newer node took its name, while it was away");
	tfs_topology_number(&next->view, 0);
	return 0;
}

static int admit_self(const struct tfs_etcd_mirror *mirror, struct tfs_etcd_record *next,
		      struct tfs_why *why)
{
	const struct tfs_member *self = &mirror->membership->self;
	struct tfs_member *rival;

	while ((rival = find_rival(&next->view, self))) {
		bool by_name = !strcmp(rival->name, self->name);

		if (may_be_running(mirror, rival->incarnation))
			return tfs_fail(
				why, -EADDRINUSE,
				"the %s %s is taken by the live node at %s; give this one its own --%s",
				by_name ? "name" : "task", by_name ? rival->name : rival->task,
				rival->address, by_name ? "name" : "task");
		tfs_view_remove(&next->view, rival);
	}
	while ((rival = find_rival(&next->dormant, self)))
		tfs_view_remove(&next->dormant, rival);
	put_to_sleep(mirror, next);
	if (next->view.count == TFS_MEMBERS_MAX)
		return tfs_fail(why, -E2BIG, "a cluster can have at most %d nodes",
				TFS_MEMBERS_MAX);
	if (tfs_topology_check(&next->view, self, why))
		return -EINVAL;
	tfs_view_add(&next->view, self);
	tfs_topology_number(&next->view, mirror->expected);
	return 0;
}

/* etcd has lost the record, so this node puts back its own, with any that have joined there. */
static void restore(const struct tfs_etcd_mirror *mirror, struct tfs_etcd_record *next)
{
	const struct tfs_view *found = &mirror->record.view, *known = &mirror->membership->view;

	next->offset = tfs_max(known->number, found->number);
	tfs_view_copy(&next->view, known);
	for (size_t i = 0; i < found->count; i++)
		if (may_be_running(mirror, found->members[i].incarnation) &&
		    !tfs_history_saw_end(mirror->membership->history,
					 found->members[i].incarnation))
			add_as_away(&next->view, &found->members[i]);
	tfs_topology_number(&next->view, 0);
}

static bool do_chores(const struct tfs_etcd_mirror *mirror, bool is_lenient, struct tfs_view *view)
{
	bool has_changed = tfs_etcd_seal_is_outdated(tfs_buf_bytes(&mirror->value), &mirror->seal);

	for (size_t i = view->count; i--;) {
		struct tfs_member *member = &view->members[i];

		if (member->incarnation == mirror->membership->self.incarnation)
			continue;
		if (member->is_away && tfs_view_find(&mirror->unwanted, member->incarnation)) {
			tfs_view_remove(view, member);
			has_changed = true;
		} else if (!member->is_away && !is_lenient &&
			   !tfs_etcd_mirror_lease(mirror, member->incarnation)) {
			member->is_away = has_changed = true;
		}
	}
	return has_changed;
}

/* From a sound record, or from none if this node was never a member. */
static int plan_for_self(const struct tfs_etcd_mirror *mirror, uint64_t lease,
			 struct tfs_etcd_plan *plan, struct tfs_why *why)
{
	struct tfs_member *self = find_self(mirror, &plan->record.view);

	if (mirror->membership->has_left) {
		if (self)
			tfs_view_remove(&plan->record.view, self);
		plan->need = self ? TFS_ETCD_THIS_MEMBER : TFS_ETCD_NOTHING;
		return 0;
	}
	if (tfs_etcd_mirror_counts_self(mirror, lease))
		return 0;
	plan->need = TFS_ETCD_THIS_MEMBER;
	if (!self && mirror->last_serial)
		return wake_up(mirror, &plan->record, why);
	plan->enrols = true;
	if (!self)
		return admit_self(mirror, &plan->record, why);
	self->is_away = false;
	return 0;
}

int tfs_etcd_mirror_plan(const struct tfs_etcd_mirror *mirror, uint64_t lease, bool is_lenient,
			 struct tfs_etcd_plan *plan, struct tfs_why *why)
{
	struct tfs_etcd_record *next = &plan->record;

	*plan = (struct tfs_etcd_plan){ .need = TFS_ETCD_NOTHING };
	if (mirror->state == TFS_ETCD_UNKNOWN)
		return 0;
	if (mirror->state == TFS_ETCD_FOREIGN && strangers_are_running(mirror))
		return tfs_fail(
			why, -EADDRINUSE,
			"the nodes under this --cluster-id have another secret or version; give this one their --secret-file, or another --cluster-id");
	next->serial = tfs_max(mirror->record.serial, mirror->last_serial) + 1;
	if (mirror->state != TFS_ETCD_SOUND && mirror->last_serial) {
		plan->need = TFS_ETCD_THIS_MEMBER;
		restore(mirror, next);
		return 0;
	}
	next->offset = mirror->record.offset;
	tfs_view_copy(&next->view, &mirror->record.view);
	tfs_view_copy(&next->dormant, &mirror->record.dormant);

	int err = plan_for_self(mirror, lease, plan, why);

	if (!err && !mirror->membership->has_left && do_chores(mirror, is_lenient, &next->view) &&
	    !plan->need)
		plan->need = TFS_ETCD_ANY_MEMBER;
	return err;
}
