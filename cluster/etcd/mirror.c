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

static void drop_sign(struct tfs_etcd_roll *roll, struct sign_of_life *sign)
{
	tfs_table_remove(&roll->alive, &sign->slot);
	free(sign);
}

void tfs_etcd_roll_clear(struct tfs_etcd_roll *roll)
{
	tfs_table_for_each (sign, &roll->alive, struct sign_of_life)
		drop_sign(roll, sign);
	tfs_etcd_record_finish(&roll->record);
	roll->standing = TFS_ETCD_ABSENT;
	roll->revision = 0;
}

void tfs_etcd_roll_finish(struct tfs_etcd_roll *roll)
{
	tfs_etcd_roll_clear(roll);
	tfs_view_finish(&roll->unwanted);
}

static void apply_sign(struct tfs_etcd_roll *roll, const struct tfs_etcd_entry *entry)
{
	struct sign_of_life *sign = tfs_table_find_id(&roll->alive, entry->incarnation);

	if (sign)
		drop_sign(roll, sign);
	if (!entry->revision || !entry->lease)
		return;
	sign = tfs_alloc(sizeof(*sign));
	*sign = (struct sign_of_life){ .incarnation = entry->incarnation, .lease = entry->lease };
	tfs_table_add_id(&roll->alive, &sign->slot, &sign->incarnation);
}

static struct tfs_member *find_self(const struct tfs_etcd_roll *roll, const struct tfs_view *view)
{
	return tfs_view_find(view, roll->membership->self.incarnation);
}

static enum tfs_etcd_standing judge(struct tfs_etcd_roll *roll, const struct tfs_etcd_entry *entry)
{
	struct tfs_etcd_record *record = &roll->record;

	if (!entry->revision)
		return TFS_ETCD_ABSENT;
	if (!tfs_etcd_record_decode(tfs_buf_bytes(&entry->value), entry->revision, &roll->seal,
				    record))
		return TFS_ETCD_FOREIGN;
	if (record->serial == roll->last_serial && record->view.number == roll->last_number)
		return TFS_ETCD_SOUND;
	return record->serial > roll->last_serial && record->view.number > roll->last_number
		       ? TFS_ETCD_SOUND
		       : TFS_ETCD_OUTDATED;
}

/* One that has come back, or has gone, is no longer to be forgotten. */
static void review_unwanted(struct tfs_etcd_roll *roll)
{
	for (size_t i = roll->unwanted.count; i--;) {
		const struct tfs_member *member =
			tfs_view_find(&roll->record.view, roll->unwanted.members[i].incarnation);

		if (!member || !member->is_away)
			tfs_view_remove(&roll->unwanted, &roll->unwanted.members[i]);
	}
}

void tfs_etcd_roll_apply(struct tfs_etcd_roll *roll, const struct tfs_etcd_entry *entry)
{
	if (entry->incarnation) {
		apply_sign(roll, entry);
		return;
	}
	tfs_etcd_record_finish(&roll->record);
	roll->revision = entry->revision;
	roll->standing = judge(roll, entry);
	if (roll->standing == TFS_ETCD_SOUND && find_self(roll, &roll->record.view)) {
		roll->last_serial = roll->record.serial;
		roll->last_number = roll->record.view.number;
		review_unwanted(roll);
	}
}

uint64_t tfs_etcd_roll_lease(const struct tfs_etcd_roll *roll, uint64_t incarnation)
{
	const struct sign_of_life *sign = tfs_table_find_id(&roll->alive, incarnation);

	return sign ? sign->lease : 0;
}

bool tfs_etcd_roll_counts_self(const struct tfs_etcd_roll *roll, uint64_t lease)
{
	const struct tfs_member *self = find_self(roll, &roll->record.view);

	return roll->standing == TFS_ETCD_SOUND && self && !self->is_away && lease &&
	       tfs_etcd_roll_lease(roll, self->incarnation) == lease;
}

/* Whoever had this node's state folder before it is dead, whatever its lease says. */
static bool may_be_running(const struct tfs_etcd_roll *roll, uint64_t incarnation)
{
	return tfs_etcd_roll_lease(roll, incarnation) &&
	       !tfs_history_is_own(roll->membership->history, incarnation);
}

static bool strangers_are_running(const struct tfs_etcd_roll *roll)
{
	tfs_table_for_each (sign, &roll->alive, struct sign_of_life)
		if (may_be_running(roll, sign->incarnation) &&
		    !tfs_view_find(&roll->membership->view, sign->incarnation))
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
static void put_to_sleep(const struct tfs_etcd_roll *roll, struct tfs_etcd_record *next)
{
	struct tfs_view *view = &next->view, *dormant = &next->dormant;

	for (size_t i = 0; i < view->count; i++)
		if (may_be_running(roll, view->members[i].incarnation))
			return;
	if (!tfs_ledger_find(&view->ledger, roll->membership->self.name))
		tfs_ledger_finish(&view->ledger);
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
static int wake_up(const struct tfs_etcd_roll *roll, struct tfs_etcd_record *next,
		   struct tfs_why *why)
{
	const struct tfs_view *known = &roll->membership->view;

	for (size_t i = 0; i < known->count; i++) {
		struct tfs_member *sleeper =
			tfs_view_find(&next->dormant, known->members[i].incarnation);

		if (sleeper) {
			add_as_away(&next->view, sleeper);
			tfs_view_remove(&next->dormant, sleeper);
		}
	}
	if (!find_self(roll, &next->view))
		return tfs_fail(
			why, -ESTALE,
			"it was forgotten, or a newer node took its name, while it was away");
	tfs_topology_number(&next->view, 0);
	return 0;
}

static int admit_self(const struct tfs_etcd_roll *roll, struct tfs_etcd_record *next,
		      struct tfs_why *why)
{
	const struct tfs_member *self = &roll->membership->self;
	struct tfs_member *rival;

	while ((rival = find_rival(&next->view, self))) {
		bool by_name = !strcmp(rival->name, self->name);

		if (may_be_running(roll, rival->incarnation))
			return tfs_fail(
				why, -EADDRINUSE,
				"the %s %s is taken by the live node at %s; give this one its own --%s",
				by_name ? "name" : "task", by_name ? rival->name : rival->task,
				rival->address, by_name ? "name" : "task");
		tfs_view_remove(&next->view, rival);
	}
	while ((rival = find_rival(&next->dormant, self)))
		tfs_view_remove(&next->dormant, rival);
	put_to_sleep(roll, next);
	if (next->view.count == TFS_MEMBERS_MAX)
		return tfs_fail(why, -E2BIG, "a cluster can have at most %d nodes",
				TFS_MEMBERS_MAX);
	if (tfs_topology_check(&next->view, self, why))
		return -EINVAL;
	tfs_view_add(&next->view, self);
	tfs_topology_number(&next->view, roll->expected);
	return 0;
}

/* etcd has lost the record, so this node puts back its own, with any that have joined there. */
static void restore(const struct tfs_etcd_roll *roll, struct tfs_etcd_record *next)
{
	const struct tfs_view *found = &roll->record.view, *known = &roll->membership->view;

	next->offset = tfs_max(known->number, found->number);
	tfs_view_copy(&next->view, known);
	for (size_t i = 0; i < found->count; i++)
		if (may_be_running(roll, found->members[i].incarnation) &&
		    !tfs_history_saw_end(roll->membership->history, found->members[i].incarnation))
			add_as_away(&next->view, &found->members[i]);
	tfs_topology_number(&next->view, 0);
}

static bool do_chores(const struct tfs_etcd_roll *roll, bool is_lenient, struct tfs_view *view)
{
	bool has_changed = false;

	for (size_t i = view->count; i--;) {
		struct tfs_member *member = &view->members[i];

		if (member->incarnation == roll->membership->self.incarnation)
			continue;
		if (member->is_away && tfs_view_find(&roll->unwanted, member->incarnation)) {
			tfs_view_remove(view, member);
			has_changed = true;
		} else if (!member->is_away && !is_lenient &&
			   !tfs_etcd_roll_lease(roll, member->incarnation)) {
			member->is_away = has_changed = true;
		}
	}
	return has_changed;
}

/* From a sound record, or from none if this node was never a member. */
static int plan_for_self(const struct tfs_etcd_roll *roll, uint64_t lease,
			 struct tfs_etcd_plan *plan, struct tfs_why *why)
{
	struct tfs_member *self = find_self(roll, &plan->record.view);

	if (roll->membership->has_left) {
		if (self)
			tfs_view_remove(&plan->record.view, self);
		plan->need = self ? TFS_ETCD_OWN_BUSINESS : TFS_ETCD_NOTHING;
		return 0;
	}
	if (tfs_etcd_roll_counts_self(roll, lease))
		return 0;
	plan->need = TFS_ETCD_OWN_BUSINESS;
	if (!self && roll->last_serial)
		return wake_up(roll, &plan->record, why);
	plan->enrols = true;
	if (!self)
		return admit_self(roll, &plan->record, why);
	self->is_away = false;
	return 0;
}

int tfs_etcd_roll_plan(const struct tfs_etcd_roll *roll, uint64_t lease, bool is_lenient,
		       struct tfs_etcd_plan *plan, struct tfs_why *why)
{
	struct tfs_etcd_record *next = &plan->record;

	*plan = (struct tfs_etcd_plan){ .need = TFS_ETCD_NOTHING };
	if (roll->standing == TFS_ETCD_UNKNOWN)
		return 0;
	if (roll->standing == TFS_ETCD_FOREIGN && strangers_are_running(roll))
		return tfs_fail(
			why, -EADDRINUSE,
			"the nodes under this --cluster-id have another secret or version; give this one their --secret-file, or another --cluster-id");
	next->serial = tfs_max(roll->record.serial, roll->last_serial) + 1;
	if (roll->standing != TFS_ETCD_SOUND && roll->last_serial) {
		plan->need = TFS_ETCD_OWN_BUSINESS;
		restore(roll, next);
		return 0;
	}
	next->offset = roll->record.offset;
	tfs_view_copy(&next->view, &roll->record.view);
	tfs_view_copy(&next->dormant, &roll->record.dormant);

	int err = plan_for_self(roll, lease, plan, why);

	if (!err && !roll->membership->has_left && do_chores(roll, is_lenient, &next->view) &&
	    !plan->need)
		plan->need = TFS_ETCD_CHORE;
	return err;
}
