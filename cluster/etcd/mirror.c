#include "cluster/etcd/mirror.h"

#include "common/alloc.h"

static void drop(struct tfs_table *table, struct tfs_slot *slot)
{
	if (slot)
		tfs_table_remove(table, slot);
	free(slot);
}

void tfs_etcd_mirror_clear(struct tfs_etcd_mirror *mirror)
{
	tfs_table_for_each (slot, &mirror->signs, struct tfs_slot)
		drop(&mirror->signs, slot);
	tfs_table_for_each (slot, &mirror->descriptions, struct tfs_slot)
		drop(&mirror->descriptions, slot);
	tfs_etcd_record_finish(&mirror->record);
	tfs_buf_finish(&mirror->value);
	mirror->state = TFS_ETCD_ABSENT;
	mirror->revision = 0;
	mirror->is_damaged = false;
}

void tfs_etcd_mirror_finish(struct tfs_etcd_mirror *mirror)
{
	tfs_etcd_mirror_clear(mirror);
	tfs_view_finish(&mirror->unwanted);
}

static void apply_sign(struct tfs_etcd_mirror *mirror, const struct tfs_etcd_entry *entry)
{
	drop(&mirror->signs, tfs_table_find_id(&mirror->signs, entry->incarnation));
	if (entry->is_gone || !entry->lease)
		return;

	struct tfs_etcd_sign *sign = tfs_alloc(sizeof(*sign));

	*sign = (struct tfs_etcd_sign){ .incarnation = entry->incarnation,
					.lease = entry->lease,
					.revision = entry->revision };
	tfs_table_add_id(&mirror->signs, &sign->slot, &sign->incarnation);
}

static void apply_description(struct tfs_etcd_mirror *mirror, const struct tfs_etcd_entry *entry)
{
	const struct tfs_member *listed = tfs_view_find(&mirror->record.view, entry->incarnation);
	struct tfs_etcd_description *description = NULL;

	drop(&mirror->descriptions, tfs_table_find_id(&mirror->descriptions, entry->incarnation));
	if (!entry->is_gone) {
		description = tfs_etcd_description_decode(
			entry->incarnation, tfs_buf_bytes(&entry->value), &mirror->seal);
		tfs_table_add_id(&mirror->descriptions, &description->slot,
				 &description->member.incarnation);
	}
	if (!listed)
		listed = tfs_view_find(&mirror->record.dormant, entry->incarnation);
	mirror->is_damaged |= listed && !tfs_etcd_description_matches(description, listed);
}

static const struct tfs_member *find_self(const struct tfs_etcd_mirror *mirror)
{
	return tfs_view_find(&mirror->record.view, mirror->membership->self.incarnation);
}

static enum tfs_etcd_key_state judge(struct tfs_etcd_mirror *mirror,
				     const struct tfs_etcd_entry *entry)
{
	struct tfs_etcd_record *record = &mirror->record;

	if (entry->is_gone)
		return TFS_ETCD_ABSENT;
	mirror->record_err = tfs_etcd_record_decode(tfs_buf_bytes(&entry->value), entry->revision,
						    &mirror->descriptions, &mirror->seal, record);
	if (mirror->record_err)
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

static void apply_view(struct tfs_etcd_mirror *mirror, const struct tfs_etcd_entry *entry)
{
	tfs_etcd_record_finish(&mirror->record);
	mirror->value.size = 0;
	tfs_buf_append(&mirror->value, entry->value.data, entry->value.size);
	mirror->revision = entry->is_gone ? 0 : entry->revision;
	mirror->is_damaged = false;
	mirror->state = judge(mirror, entry);
	if (mirror->state == TFS_ETCD_SOUND && find_self(mirror)) {
		mirror->last_serial = mirror->record.serial;
		mirror->last_number = mirror->record.view.number;
		review_unwanted(mirror);
	}
}

void tfs_etcd_mirror_apply(struct tfs_etcd_mirror *mirror, const struct tfs_etcd_entry *entry)
{
	if (entry->kind == TFS_ETCD_SIGN)
		apply_sign(mirror, entry);
	else if (entry->kind == TFS_ETCD_DESCRIPTION)
		apply_description(mirror, entry);
	else
		apply_view(mirror, entry);
}

uint64_t tfs_etcd_mirror_lease(const struct tfs_etcd_mirror *mirror, uint64_t incarnation)
{
	const struct tfs_etcd_sign *sign = tfs_table_find_id(&mirror->signs, incarnation);

	return sign ? sign->lease : 0;
}

bool tfs_etcd_mirror_may_be_running(const struct tfs_etcd_mirror *mirror, uint64_t incarnation)
{
	const struct tfs_membership *membership = mirror->membership;

	return tfs_etcd_mirror_lease(mirror, incarnation) &&
	       (incarnation == membership->self.incarnation ||
		!tfs_history_is_own(membership->history, incarnation));
}

enum tfs_etcd_request tfs_etcd_mirror_request(const struct tfs_etcd_mirror *mirror,
					      uint64_t incarnation)
{
	const struct tfs_etcd_description *description =
		tfs_table_find_id(&mirror->descriptions, incarnation);

	return description ? description->request : TFS_ETCD_UNSEALED;
}

bool tfs_etcd_mirror_counts_sign(const struct tfs_etcd_mirror *mirror, uint64_t incarnation)
{
	const struct tfs_etcd_sign *sign = tfs_table_find_id(&mirror->signs, incarnation);

	return sign && sign->revision <= mirror->record.seen;
}

bool tfs_etcd_mirror_counts_self(const struct tfs_etcd_mirror *mirror, uint64_t lease)
{
	const struct tfs_member *self = find_self(mirror);

	return mirror->state == TFS_ETCD_SOUND && self && !self->is_away &&
	       tfs_etcd_mirror_counts_sign(mirror, self->incarnation) &&
	       tfs_etcd_mirror_lease(mirror, self->incarnation) == lease;
}

size_t tfs_etcd_mirror_rank(const struct tfs_etcd_mirror *mirror)
{
	const struct tfs_etcd_sign *own =
		tfs_table_find_id(&mirror->signs, mirror->membership->self.incarnation);
	size_t rank = 0;

	tfs_table_for_each (sign, &mirror->signs, const struct tfs_etcd_sign) {
		bool leaves = tfs_etcd_mirror_request(mirror, sign->incarnation) == TFS_ETCD_LEAVE;

		if (sign != own)
			rank += leaves == mirror->membership->has_left
					? !own || sign->revision < own->revision
					: !leaves;
	}
	return rank;
}
