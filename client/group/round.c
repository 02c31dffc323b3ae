#include <inttypes.h>
#include <stdio.h>

#include "client/group/parts.h"
#include "tensor/desc.h"

/* Below this, a copy for each rank costs less than the extra round that sharing one needs. */
#define SHARED_MIN (32 * TFS_KIB)

/* Below this, copies through the pool cost less than the round trips of sharing in place. */
#define LENT_MIN (2 * TFS_MIB)

/* For a transport that cannot write into the caller's memory. */
#define BUDGET (64 * TFS_MIB)

#define STAT_TIMEOUT_MS 2000
#define KEEPING_TIMEOUT_MS 1000
#define CLEARING_TIMEOUT_MS 5000

const char *const tfs_round_names[TFS_ROUND_KINDS] = {
	[TFS_ROUND_BARRIER] = "barrier",
	[TFS_ROUND_BROADCAST] = "broadcast",
	[TFS_ROUND_ALL_GATHER] = "all_gather",
	[TFS_ROUND_NCCL_ID] = "nccl_id",
	[TFS_ROUND_ALL_REDUCE + TENSORFS_SUM] = "all_reduce_sum",
	[TFS_ROUND_ALL_REDUCE + TENSORFS_MIN] = "all_reduce_min",
	[TFS_ROUND_ALL_REDUCE + TENSORFS_MAX] = "all_reduce_max",
};

/* As in "barrier.<session>.<round>.0-1", so that `ls` and .sys/waiting tell who waits for whom. */
static const char *name_message(const struct tensorfs_group *group, struct tfs_round round,
				uint32_t from, uint32_t to, struct tfs_partner *owner)
{
	int length =
		snprintf(owner->key, sizeof(owner->key), "%s.%" PRIx64 ".%" PRIu64 ".%u-",
			 round.name, round.number > 1 ? group->session : 0, round.number, from);

	snprintf(owner->key + length, sizeof(owner->key) - (size_t)length,
		 to == TFS_ALL_RANKS ? "all" : "%u", to);
	return owner->key;
}

static void start_round(struct tensorfs_group *group, const char *name, bool lends)
{
	group->last_round = group->round;
	group->round = (struct tfs_round){ name, group->round.number + 1, lends };
	for (uint32_t i = 0; i + 1 < group->size; i++)
		group->others[i].is_told = group->others[i].is_heard = false;
}

static bool is_worth_lending(const struct tensorfs_group *group, uint64_t size)
{
	return group->can_lend && size >= LENT_MIN;
}

/* Shares the next `count` of group->lent in place, until the collective ends. */
static int lend(struct tensorfs_group *group, size_t count)
{
	const struct tensorfs_options options = tfs_group_options(group, 0);
	int err = count ? tensorfs_share(group->fs, group->step, group->lent + group->lent_count,
					 count, &options, &group->loans[group->loan_count])
			: 0;

	group->loan_count += count && !err;
	group->lent_count += err ? 0 : count;
	return err;
}

/*
 * After a success every reader has finished. After a failure that a third rank caused, the others
 * must still get these messages, or they would blame this rank too.
 */
void tfs_rounds_end_loans(struct tensorfs_group *group, bool has_failed)
{
	const struct tensorfs_options briefly = { .timeout_ms = KEEPING_TIMEOUT_MS };

	for (size_t i = 0; i < group->loan_count; i++) {
		if (has_failed && group->size > 2)
			tensorfs_keep(group->loans[i], &briefly);
		tensorfs_request_free(group->loans[i]);
	}
	group->loan_count = group->lent_count = 0;
}

/* Sends to those that have not been told yet, unless they are gone. */
static int tell(struct tensorfs_group *group, uint32_t flags)
{
	const struct tensorfs_options options = tfs_group_options(group, flags);
	bool lends = group->round.lends && group->others->outgoing.desc.size;
	struct tensorfs_item *items = lends		      ? group->lent + group->lent_count
				      : flags & TENSORFS_TIED ? group->ties + group->tie_count
							      : group->items;
	uint32_t count = 0;

	for (uint32_t i = 0; i + 1 < group->size; i++) {
		struct tfs_partner *other = &group->others[i];

		other->is_told |= other->is_gone;
		if (!other->is_told)
			items[count++] = (struct tensorfs_item){
				name_message(group, group->round, group->rank, other->rank, other),
				.tensor = other->outgoing
			};
	}

	int err = lends ? lend(group, count)
			: tensorfs_run(group->fs, TENSORFS_OP_PUT, group->step, items, count,
				       &options);

	for (uint32_t i = 0; i + 1 < group->size; i++)
		if (!group->others[i].is_told)
			group->others[i].is_told = !items++->status;
	group->tie_count += flags & TENSORFS_TIED ? count : 0;
	return err;
}

/*
 * Whether a message could not be had because its sender's node is down. -EHOSTDOWN may also be
 * about the key's home, which can be any node, but then that does not answer a stat either.
 */
static bool is_lost_with_sender(struct tensorfs_group *group, const struct tensorfs_item *message)
{
	const struct tensorfs_options briefly = { .timeout_ms = STAT_TIMEOUT_MS };
	struct tensorfs_item item = { message->key };

	if (message->status != -EHOSTDOWN)
		return message->status == -ESTALE;

	struct tfs_why why = *tfs_last_error();
	int err = tensorfs_run(group->fs, TENSORFS_OP_STAT, group->step, &item, 1, &briefly);

	*tfs_last_error() = why;
	return !err || err == -ENOENT;
}

/* Asks those not heard yet that are gone, or else those that are not. */
static int listen_to(struct tensorfs_group *group, enum tensorfs_op op, uint32_t to, bool is_gone)
{
	bool consumes = op == TENSORFS_OP_GET && to != TFS_ALL_RANKS;
	struct tensorfs_options options = tfs_group_options(
		group, (is_gone ? TENSORFS_NO_WAIT : 0) | (consumes ? TENSORFS_CONSUME : 0));
	struct tensorfs_item *item = group->items;

	options.budget = consumes && group->round.lends ? BUDGET : 0;
	for (uint32_t i = 0; i + 1 < group->size; i++) {
		struct tfs_partner *other = &group->others[i];

		other->is_asked = !other->is_heard && other->is_gone == is_gone;
		if (other->is_asked)
			*item++ = (struct tensorfs_item){ name_message(group, group->round,
								       other->rank, to, other),
							  .tensor = other->incoming };
	}
	if (item == group->items)
		return 0;

	int err = tensorfs_run(group->fs, op, group->step, group->items,
			       (size_t)(item - group->items), &options);

	item = group->items;
	for (uint32_t i = 0; i + 1 < group->size; i++) {
		struct tfs_partner *other = &group->others[i];

		if (!other->is_asked)
			continue;
		other->is_heard = !item->status;
		other->is_cut_off = is_lost_with_sender(group, item);
		other->incoming = item++->tensor;
	}
	return err;
}

/*
 * -ECONNRESET says that a rank was found gone during the call. It may have done its part first,
 * which is no fault, so its message is asked for before the round goes on.
 */
static int hear_all(struct tensorfs_group *group, enum tensorfs_op op, uint32_t to)
{
	int err;

	do {
		err = listen_to(group, op, to, true);
		if (!err)
			err = listen_to(group, op, to, false);
	} while (err == -ECONNRESET);
	return err ? tfs_group_blame(group, err) : 0;
}

/* As hear_all(), but it starts by sending. */
static int exchange(struct tensorfs_group *group, enum tensorfs_op op, uint32_t flags)
{
	int err = tell(group, flags);

	while (err == -ECONNRESET) {
		err = listen_to(group, op, group->rank, true);
		if (err && err != -ECONNRESET)
			return tfs_group_blame(group, err);
		if (!err)
			err = tell(group, flags);
	}
	return err ? tfs_group_blame_departures(group, err) : hear_all(group, op, group->rank);
}

int tfs_round_copy(struct tensorfs_group *group, const char *name, uint32_t flags)
{
	start_round(group, name, false);
	return exchange(group, TENSORFS_OP_GET, flags);
}

static int check_mapped(const struct tfs_partner *other, const struct tensorfs_desc *expected)
{
	if (tfs_desc_same_type(&other->incoming.desc, expected))
		return 0;
	return tfs_fail(tfs_last_error(), -EINVAL, "rank %u has a tensor of another dtype or size",
			other->rank);
}

int tfs_round_map(struct tensorfs_group *group, const char *name,
		  const struct tensorfs_desc *expected)
{
	start_round(group, name, is_worth_lending(group, expected->size));
	for (uint32_t i = 0; i + 1 < group->size; i++)
		group->others[i].incoming = (struct tensorfs_tensor){ 0 };

	int err = exchange(group, TENSORFS_OP_RECV, 0);

	for (uint32_t i = 0; i + 1 < group->size && !err; i++)
		err = check_mapped(&group->others[i], expected);
	return err;
}

void tfs_round_unmap(struct tensorfs_group *group)
{
	const struct tensorfs_options later = { .flags = TENSORFS_NO_WAIT };

	for (uint32_t i = 0; i + 1 < group->size; i++)
		tensorfs_release(group->fs, &later, &group->others[i].incoming);
}

int tfs_round_barrier(struct tensorfs_group *group, const char *name)
{
	const struct tensorfs_tensor nothing = { .desc = tfs_desc_of_bytes(0) };

	for (uint32_t i = 0; i + 1 < group->size; i++)
		group->others[i].outgoing = group->others[i].incoming = nothing;
	return tfs_round_copy(group, name, 0);
}

/* One key for all readers, so that nodes relay it. The barrier says when it can go. */
static int share_one_copy(struct tensorfs_group *group, const char *name,
			  const struct tensorfs_tensor *own)
{
	const struct tensorfs_options options = tfs_group_options(group, TENSORFS_TIED);
	struct tfs_partner self;
	struct tfs_why why;

	start_round(group, name, false);

	struct tensorfs_item item = {
		name_message(group, group->round, group->rank, TFS_ALL_RANKS, &self), .tensor = *own
	};
	int err = tensorfs_run(group->fs, TENSORFS_OP_PUT, group->step, &item, 1, &options);

	if (err)
		return tfs_group_blame_departures(group, err);
	err = hear_all(group, TENSORFS_OP_GET, TFS_ALL_RANKS);
	if (!err)
		err = tfs_round_barrier(group, name);
	why = *tfs_last_error();
	tensorfs_unlink(group->fs, group->step, item.key);
	tensorfs_release(group->fs, NULL, &item.tensor);
	*tfs_last_error() = why;
	return err;
}

int tfs_round_share(struct tensorfs_group *group, const char *name,
		    const struct tensorfs_tensor *own, uint64_t largest)
{
	if (group->size > 2 && largest >= SHARED_MIN)
		return share_one_copy(group, name, own);
	for (uint32_t i = 0; i + 1 < group->size; i++)
		group->others[i].outgoing = *own;
	start_round(group, name, is_worth_lending(group, largest));

	int err = exchange(group, TENSORFS_OP_GET, 0);

	/* The barrier says that the other rank has read what this one shares in place. */
	return err || !group->round.lends ? err : tfs_round_barrier(group, name);
}

/* Before the ranks have met, a greeting that is not lost may be meant for this rank's next try. */
static bool is_abandoned(const struct tensorfs_group *group, const struct tfs_partner *other,
			 bool is_inbound)
{
	if (!group->session)
		return !is_inbound || other->is_cut_off;
	return is_inbound || other->is_gone || other->is_cut_off;
}

/* What was sent to this rank, or else what it sent to ranks that will never take it. */
static void clear_round(struct tensorfs_group *group, struct tfs_round round, bool is_inbound,
			uint64_t deadline_ms)
{
	uint64_t now_ms = tfs_now_ms();
	const struct tensorfs_options briefly = { .timeout_ms = tfs_max(deadline_ms, now_ms + 1) -
								now_ms };
	size_t count = 0;

	for (uint32_t i = 0; i + 1 < group->size && round.name; i++) {
		struct tfs_partner *other = &group->others[i];

		if (is_abandoned(group, other, is_inbound))
			group->items[count++] = (struct tensorfs_item){ name_message(
				group, round, is_inbound ? other->rank : group->rank,
				is_inbound ? group->rank : other->rank, other) };
	}
	if (count)
		tensorfs_run(group->fs, TENSORFS_OP_UNLINK, group->step, group->items, count,
			     &briefly);
}

/* Another rank may be a round ahead, and may have called another collective. */
static void clear_strays(struct tensorfs_group *group, uint64_t deadline_ms)
{
	for (uint64_t number = group->round.number; number <= group->round.number + 1; number++)
		for (size_t i = 0; i < TFS_ROUND_KINDS; i++)
			clear_round(group, (struct tfs_round){ tfs_round_names[i], number }, true,
				    deadline_ms);
}

void tfs_rounds_clear(struct tensorfs_group *group)
{
	uint64_t deadline_ms = tfs_now_ms() + CLEARING_TIMEOUT_MS;

	clear_round(group, group->round, true, deadline_ms);
	clear_round(group, group->round, false, deadline_ms);
	if (group->last_round.number > 1)
		clear_round(group, group->last_round, false, deadline_ms);
	if (group->session)
		clear_strays(group, deadline_ms);
}
