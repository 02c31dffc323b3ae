#include "cluster/etcd/plan.h"

#include <errno.h>

#include "cluster/etcd/admission.h"

/* So many descriptions of the largest size fit in etcd's default --max-request-bytes. */
#define REPAIRS_MAX 64

static const struct tfs_member *find_self(const struct tfs_etcd_mirror *mirror,
					  const struct tfs_view *view)
{
	return tfs_view_find(view, mirror->membership->self.incarnation);
}

bool tfs_etcd_has_left(const struct tfs_etcd_mirror *mirror)
{
	enum tfs_etcd_request request =
		tfs_etcd_mirror_request(mirror, mirror->membership->self.incarnation);

	return !find_self(mirror, &mirror->record.view) && (!request || request == TFS_ETCD_LEAVE);
}

static bool must_restore(const struct tfs_etcd_mirror *mirror)
{
	return mirror->state != TFS_ETCD_SOUND && mirror->last_serial;
}

static bool must_wake_up(const struct tfs_etcd_mirror *mirror)
{
	return mirror->state == TFS_ETCD_SOUND && mirror->last_serial &&
	       !mirror->membership->has_left && !find_self(mirror, &mirror->record.view);
}

/* Whether a view that this node cannot read may be that node's. */
static bool is_stranger(const struct tfs_etcd_mirror *mirror, const struct tfs_etcd_sign *sign)
{
	enum tfs_etcd_request request = tfs_etcd_mirror_request(mirror, sign->incarnation);

	if (sign->incarnation == mirror->membership->self.incarnation ||
	    !tfs_etcd_mirror_may_be_running(mirror, sign->incarnation))
		return false;
	if (mirror->last_serial)
		return !request && !tfs_view_find(&mirror->membership->view, sign->incarnation);
	return request != TFS_ETCD_JOIN || sign->revision < mirror->revision;
}

static int check_strangers(const struct tfs_etcd_mirror *mirror, struct tfs_why *why)
{
	tfs_table_for_each (sign, &mirror->signs, const struct tfs_etcd_sign) {
		if (!is_stranger(mirror, sign))
			continue;
		if (mirror->record_err == -EPROTONOSUPPORT)
			return tfs_fail(
				why, -EADDRINUSE,
				"the nodes under this --cluster-id run a release that keeps its view in another format; stop them all first, or give this one another --cluster-id");
		if (mirror->record_err == -EPROTO)
			return tfs_fail(
				why, -EADDRINUSE,
				"the view in etcd is damaged, and its members have not put it back");
		return tfs_fail(
			why, -EADDRINUSE,
			"the nodes under this --cluster-id have another secret; give this one their --secret-file, or another --cluster-id");
	}
	return 0;
}

static int check_self(const struct tfs_etcd_mirror *mirror, struct tfs_why *why)
{
	int err = mirror->state == TFS_ETCD_FOREIGN ? check_strangers(mirror, why) : 0;

	if (err || mirror->membership->has_left)
		return err;
	if (!mirror->last_serial)
		return tfs_etcd_check_joiner(mirror, &mirror->record.view,
					     &mirror->membership->self, why);
	return must_wake_up(mirror) ? tfs_etcd_check_waking(mirror, why) : 0;
}

static enum tfs_etcd_request own_request(const struct tfs_etcd_mirror *mirror)
{
	const struct tfs_member *self = find_self(mirror, &mirror->membership->view);

	if (mirror->membership->has_left)
		return TFS_ETCD_LEAVE;
	if (!self)
		return TFS_ETCD_JOIN;
	return self->is_away ? TFS_ETCD_RETURN : TFS_ETCD_STAY;
}

/* An earlier incarnation of this node whose lease is in its way, or 0. Others cannot tell. */
static uint64_t find_predecessor(const struct tfs_etcd_mirror *mirror)
{
	tfs_table_for_each (other, &mirror->descriptions, const struct tfs_etcd_description)
		if (tfs_members_clash(&other->member, &mirror->membership->self) &&
		    tfs_etcd_mirror_lease(mirror, other->member.incarnation) &&
		    !tfs_etcd_mirror_may_be_running(mirror, other->member.incarnation))
			return other->member.incarnation;
	return 0;
}

static bool must_write_own_keys(const struct tfs_etcd_mirror *mirror, uint64_t lease)
{
	uint64_t self = mirror->membership->self.incarnation;
	enum tfs_etcd_request wanted = own_request(mirror),
			      written = tfs_etcd_mirror_request(mirror, self);

	if (wanted == TFS_ETCD_LEAVE)
		return written != wanted;
	if (tfs_etcd_mirror_lease(mirror, self) != lease || !written)
		return true;

	/* A request that has been granted can stay as it is. */
	return (wanted != TFS_ETCD_STAY && written != wanted) ||
	       (wanted == TFS_ETCD_JOIN && find_predecessor(mirror));
}

static void plan_own_keys(const struct tfs_etcd_mirror *mirror, uint64_t lease,
			  struct tfs_etcd_entries *writes)
{
	const struct tfs_member *self = &mirror->membership->self;
	enum tfs_etcd_request request = own_request(mirror);
	uint64_t predecessor = request == TFS_ETCD_JOIN ? find_predecessor(mirror) : 0;

	tfs_etcd_description_encode(
		self, request, mirror->expected, &mirror->seal,
		&tfs_etcd_entries_add(writes, TFS_ETCD_DESCRIPTION, self->incarnation)->value);
	if (predecessor)
		tfs_etcd_entries_add(writes, TFS_ETCD_SIGN, predecessor)->is_gone = true;
	if (request == TFS_ETCD_LEAVE || tfs_etcd_mirror_lease(mirror, self->incarnation) == lease)
		return;

	struct tfs_etcd_entry *sign =
		tfs_etcd_entries_add(writes, TFS_ETCD_SIGN, self->incarnation);

	sign->lease = lease;
	tfs_buf_append(&sign->value, self->name, strlen(self->name));
}

enum fate {
	STAYS,
	HAS_NEW_SIGN, /* before anyone found it away */
	RETURNS,
	GOES_AWAY,
	ENDS
};

static enum fate fate_of(const struct tfs_etcd_mirror *mirror, const struct tfs_member *member,
			 bool is_lenient)
{
	enum tfs_etcd_request request = tfs_etcd_mirror_request(mirror, member->incarnation);
	bool has_sign = tfs_etcd_mirror_lease(mirror, member->incarnation);

	if (request == TFS_ETCD_LEAVE ||
	    (member->is_away && tfs_view_find(&mirror->unwanted, member->incarnation)))
		return ENDS;
	if (member->is_away)
		return has_sign && request == TFS_ETCD_RETURN ? RETURNS : STAYS;
	if (!has_sign)
		return is_lenient ? STAYS : GOES_AWAY;
	return tfs_etcd_mirror_counts_sign(mirror, member->incarnation) ? STAYS : HAS_NEW_SIGN;
}

static bool is_left_over(const struct tfs_etcd_mirror *mirror, const struct tfs_etcd_record *record,
			 const struct tfs_etcd_description *description)
{
	uint64_t incarnation = description->member.incarnation;

	return (description->request == TFS_ETCD_LEAVE ||
		!tfs_etcd_mirror_lease(mirror, incarnation)) &&
	       !tfs_view_find(&record->view, incarnation) &&
	       !tfs_view_find(&record->dormant, incarnation);
}

/* It runs for all news, so it searches the view only if there are more descriptions than nodes. */
static enum tfs_etcd_need need_of_unlisted(const struct tfs_etcd_mirror *mirror)
{
	const struct tfs_etcd_record *record = &mirror->record;
	size_t descriptions = tfs_table_count(&mirror->descriptions);

	if (descriptions == record->view.count && !record->dormant.count)
		return TFS_ETCD_NOTHING;
	tfs_table_for_each (sign, &mirror->signs, const struct tfs_etcd_sign)
		if (sign->revision > record->seen && tfs_etcd_is_joiner(mirror, sign))
			return TFS_ETCD_BATCH;
	return descriptions > record->view.count + record->dormant.count ? TFS_ETCD_SWEEP
									 : TFS_ETCD_NOTHING;
}

static enum tfs_etcd_need common_need(const struct tfs_etcd_mirror *mirror, bool is_lenient)
{
	const struct tfs_view *view = &mirror->record.view;
	bool is_awaited = false;

	if (must_restore(mirror) || mirror->is_damaged)
		return TFS_ETCD_URGENT;
	for (size_t i = 0; i < view->count; i++) {
		enum fate fate = fate_of(mirror, &view->members[i], is_lenient);

		if (fate != STAYS && fate != RETURNS)
			return TFS_ETCD_URGENT;
		is_awaited |= fate == RETURNS;
	}
	if (is_awaited ||
	    tfs_etcd_record_needs_new_seal(tfs_buf_bytes(&mirror->value), &mirror->seal))
		return TFS_ETCD_BATCH;
	return need_of_unlisted(mirror);
}

int tfs_etcd_assess(const struct tfs_etcd_mirror *mirror, uint64_t lease, bool is_lenient,
		    enum tfs_etcd_need *need, struct tfs_why *why)
{
	*need = TFS_ETCD_NOTHING;
	if (mirror->state == TFS_ETCD_UNKNOWN ||
	    (mirror->membership->has_left && tfs_etcd_has_left(mirror)))
		return 0;

	int err = check_self(mirror, why);

	if (err)
		return err;
	if (must_wake_up(mirror) || must_write_own_keys(mirror, lease) ||
	    (mirror->unwanted.count && mirror->state == TFS_ETCD_SOUND))
		*need = TFS_ETCD_OWN;
	else
		*need = common_need(mirror, is_lenient);
	return 0;
}

/* Returns whether the view has changed, and sets `must_write` if only the record must. */
static bool apply_fates(const struct tfs_etcd_mirror *mirror, bool is_lenient,
			struct tfs_view *view, bool *must_write)
{
	bool has_changed = false;

	for (size_t i = view->count; i--;) {
		enum fate fate = fate_of(mirror, &view->members[i], is_lenient);

		if (fate == ENDS)
			tfs_view_remove(view, &view->members[i]);
		else if (fate == RETURNS || fate == GOES_AWAY)
			view->members[i].is_away = fate == GOES_AWAY;
		*must_write |= fate == HAS_NEW_SIGN;
		has_changed |= fate != STAYS && fate != HAS_NEW_SIGN;
	}
	return has_changed;
}

/* Returns whether it must be written even if there is nothing to sweep. */
static bool make_record(const struct tfs_etcd_mirror *mirror, bool is_lenient,
			struct tfs_etcd_record *next)
{
	const struct tfs_etcd_record *last = &mirror->record;
	bool must_write = mirror->is_damaged, has_changed = true;

	next->seen = mirror->seen;
	next->serial = tfs_max(last->serial, mirror->last_serial) + 1;
	if (must_restore(mirror)) {
		tfs_etcd_restore(mirror, next);
		return true;
	}

	/* A first view is above those of earlier runs, which state folders may remember. */
	next->offset = last->serial ? last->offset : tfs_max(mirror->seen, last->view.number);
	tfs_view_copy(&next->view, &last->view);
	tfs_view_copy(&next->dormant, &last->dormant);
	if (must_wake_up(mirror)) {
		tfs_etcd_wake_up(mirror, next);
	} else {
		has_changed = apply_fates(mirror, is_lenient, &next->view, &must_write);
		has_changed |= tfs_etcd_admit_joiners(mirror, next);
		has_changed |= tfs_etcd_record_needs_new_seal(tfs_buf_bytes(&mirror->value),
							      &mirror->seal);
	}
	next->serial -= !has_changed;
	return has_changed || must_write;
}

static void plan_repairs(const struct tfs_etcd_mirror *mirror, const struct tfs_view *view,
			 struct tfs_etcd_entries *writes)
{
	for (size_t i = 0; i < view->count && writes->count < REPAIRS_MAX; i++) {
		const struct tfs_member *member = &view->members[i];

		if (!tfs_etcd_description_matches(
			    tfs_table_find_id(&mirror->descriptions, member->incarnation), member))
			tfs_etcd_description_encode(member, TFS_ETCD_STAY, 0, &mirror->seal,
						    &tfs_etcd_entries_add(writes,
									  TFS_ETCD_DESCRIPTION,
									  member->incarnation)
							     ->value);
	}
}

/* The record comes first, so that nobody sees a description go while it is still listed. */
static void plan_record(const struct tfs_etcd_mirror *mirror, const struct tfs_etcd_record *next,
			struct tfs_etcd_entries *writes)
{
	tfs_etcd_record_encode(next, &mirror->descriptions, &mirror->seal,
			       &tfs_etcd_entries_add(writes, TFS_ETCD_VIEW, 0)->value);
	tfs_table_for_each (description, &mirror->descriptions, const struct tfs_etcd_description)
		if (writes->count < TFS_ETCD_WRITES_MAX && is_left_over(mirror, next, description))
			tfs_etcd_entries_add(writes, TFS_ETCD_DESCRIPTION,
					     description->member.incarnation)
				->is_gone = true;
}

void tfs_etcd_plan(const struct tfs_etcd_mirror *mirror, uint64_t lease, bool is_lenient,
		   struct tfs_etcd_change *change)
{
	struct tfs_etcd_entries *writes = &change->writes;
	struct tfs_etcd_record next = { 0 };

	*change = (struct tfs_etcd_change){ .view_revision = mirror->revision };
	if (!must_wake_up(mirror) && must_write_own_keys(mirror, lease)) {
		plan_own_keys(mirror, lease, writes);
		return;
	}
	change->is_conditional = true;

	bool must_write = make_record(mirror, is_lenient, &next);

	plan_repairs(mirror, &next.view, writes);
	plan_repairs(mirror, &next.dormant, writes);
	if (!writes->count && next.serial) {
		plan_record(mirror, &next, writes);
		if (!must_write && writes->count == 1)
			tfs_etcd_entries_finish(writes);
	}
	tfs_etcd_record_finish(&next);
}
