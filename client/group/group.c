/* How ranks meet, how they learn that one has gone, and what a failure says. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "client/group/parts.h"
#include "common/names.h"
#include "common/text.h"
#include "tensor/key.h"

/* A look at the others costs a message for each, so looks get rarer as a wait goes on. */
#define FIRST_LOOK_MS 200
#define LOOK_EVERY_MAX_MS 2000
#define LOOK_TIMEOUT_MS 2000

/* How long to wait for a view without a node that has died. None comes while the lead is away. */
#define NEXT_VIEW_MS 3000
#define NEXT_VIEW_POLL_MS 50

/* Only a group whose ranks all die at once leaves messages to expire. */
#define TTL_MARGIN_MS 60000
#define TTL_WITHOUT_TIMEOUT_MS (UINT64_C(24) * 3600 * 1000)

/* Version 0.1.0 refuses a greeting of another shape, but ignores this flag and never sets it. */
#define CAN_LEND TENSORFS_DEAD

/* These bits of a nonce tell its rank's node. Two nodes that have the same ones only lose speed. */
#define NODE_BITS UINT64_C(0xffffff)

int tensorfs_group_open(struct tensorfs *fs, const char *step, uint32_t rank, uint32_t size,
			struct tensorfs_group **group)
{
	struct tfs_why *why = tfs_last_error();
	int err = tfs_connection_check(fs, why);

	*group = NULL;
	if (err || (err = tfs_step_name_check(step ? step : "", why)))
		return err;
	if (rank >= size || size > TENSORFS_GROUP_MAX)
		return tfs_fail(why, -EINVAL,
				"group %s: rank %u is not within a size of %u (at most %d)", step,
				rank, size, TENSORFS_GROUP_MAX);

	struct tensorfs_group *new = calloc(1, sizeof(*new));

	if (!new || !(new->others = calloc(size, sizeof(*new->others))) ||
	    !(new->items = calloc(size + 1, sizeof(*new->items))) ||
	    !(new->lent = calloc(size, sizeof(*new->lent))) ||
	    !(new->ties = calloc(size + 1, sizeof(*new->ties)))) {
		tensorfs_group_close(new);
		return tfs_fail(why, -ENOMEM, "out of memory");
	}
	new->fs = fs;
	new->rank = rank;
	new->size = size;
	tfs_copy_text(new->step, sizeof(new->step), step);
	for (uint32_t i = 0; i + 1 < size; i++)
		new->others[i].rank = (rank + 1 + i) % size;
	*group = new;
	return 0;
}

static void untie(struct tensorfs_group *group)
{
	if (group->tie_count)
		tensorfs_run(group->fs, TENSORFS_OP_RELEASE, NULL, group->ties, group->tie_count,
			     NULL);
	group->tie_count = 0;
}

void tensorfs_group_close(struct tensorfs_group *group)
{
	if (!group)
		return;
	tfs_nccl_close(group);
	untie(group);
	free(group->ties);
	free(group->lent);
	free(group->items);
	free(group->others);
	free(group);
}

static void name_seat(char *key, size_t capacity, uint64_t nonce)
{
	snprintf(key, capacity, "seat.%016" PRIx64, nonce);
}

/*
 * Each rank keeps a name reserved, so whoever can reserve it has outlived that rank. A rank that is
 * known to be gone is left out: while this one holds its name, the others take it for alive.
 */
static bool find_departures(struct tensorfs_group *group)
{
	const struct tensorfs_options briefly = { .timeout_ms = LOOK_TIMEOUT_MS };
	struct tensorfs_item *seats = calloc(group->size, sizeof(*seats));
	char(*keys)[32] = calloc(group->size, sizeof(*keys));
	uint32_t other_count = seats && keys ? group->size - 1 : 0, count = 0;
	struct tfs_why why = *tfs_last_error();
	bool has_found = false;

	for (uint32_t i = 0; i < other_count; i++) {
		name_seat(keys[i], sizeof(keys[i]), group->others[i].greeting.nonce);
		if (!group->others[i].is_gone)
			seats[count++].key = keys[i];
	}
	tensorfs_run(group->fs, TENSORFS_OP_RESERVE, group->step, seats, count, &briefly);
	for (uint32_t i = 0, next = 0; i < other_count; i++)
		if (!group->others[i].is_gone && !seats[next++].status)
			has_found = group->others[i].is_gone = true;
	tensorfs_run(group->fs, TENSORFS_OP_RELEASE, NULL, seats, count, NULL);
	free(keys);
	free(seats);
	*tfs_last_error() = why;
	return has_found;
}

int tfs_group_poll(void *context)
{
	struct tensorfs_group *group = context;
	int err = group->options.poll ? group->options.poll(group->options.context) : 0;
	uint64_t now_ms = tfs_now_ms();

	if (err || !group->session || now_ms < group->next_look_ms)
		return err == -ECONNRESET ? -ECANCELED : err;
	group->next_look_ms = now_ms + tfs_min((now_ms - group->started_ms) / 2, LOOK_EVERY_MAX_MS);
	return find_departures(group) ? -ECONNRESET : 0;
}

struct tensorfs_options tfs_group_options(struct tensorfs_group *group, uint32_t flags)
{
	uint64_t timeout_ms = tfs_min(group->options.timeout_ms, TFS_TIMEOUT_MAX_MS);
	uint64_t spent_ms = timeout_ms ? tfs_now_ms() - group->started_ms : 0;

	return (struct tensorfs_options){
		.timeout_ms = timeout_ms ? timeout_ms - tfs_min(spent_ms, timeout_ms - 1) : 0,
		.ttl_ms = timeout_ms ? timeout_ms + TTL_MARGIN_MS : TTL_WITHOUT_TIMEOUT_MS,
		.device = TENSORFS_HOST,
		.flags = flags | TENSORFS_WAIT_FOR_ROOM,
		.poll = tfs_group_poll,
		.context = group,
	};
}

static bool is_at_fault(const struct tfs_partner *other)
{
	return !other->is_heard && (other->is_gone || other->is_cut_off);
}

static bool is_gone_since_heard(const struct tfs_partner *other)
{
	return other->is_heard && other->is_gone;
}

static bool is_unheard(const struct tfs_partner *other)
{
	return !other->is_heard;
}

static size_t name_ranks(const struct tensorfs_group *group,
			 bool (*is_meant)(const struct tfs_partner *), struct tfs_names *names)
{
	for (uint32_t rank = 0; rank < group->size; rank++) {
		char text[16];

		snprintf(text, sizeof(text), "%u", rank);
		if (rank != group->rank &&
		    is_meant(&group->others[(rank + group->size - group->rank - 1) % group->size]))
			tfs_names_add(names, text);
	}
	return names->count;
}

static bool knows_of_departure(const struct tensorfs_group *group)
{
	for (uint32_t i = 0; i + 1 < group->size; i++)
		if (group->others[i].is_gone && !group->others[i].is_heard)
			return true;
	return false;
}

/*
 * When a node dies, calls that need it fail at once, but the reservations of its ranks end only
 * with the next view. Waiting for that tells which ranks were there. It also keeps this rank from
 * leaving first, and being the only one that the others can blame. Returns the caller's poll's
 * error.
 */
static int await_departure(struct tensorfs_group *group)
{
	uint64_t left_ms = tfs_group_options(group, 0).timeout_ms;
	uint64_t until_ms =
		tfs_now_ms() + (left_ms ? tfs_min(left_ms, NEXT_VIEW_MS) : NEXT_VIEW_MS);

	while (!knows_of_departure(group) && tfs_now_ms() < until_ms) {
		group->next_look_ms = 0;

		int err = tfs_group_poll(group);

		if (err && err != -ECONNRESET)
			return tfs_fail(tfs_last_error(), err, "the wait was cancelled");
		if (!err)
			usleep(NEXT_VIEW_POLL_MS * 1000);
	}
	return 0;
}

/* A rank that was heard may have died since, and made the others fail, so it is named too. */
static int blame_departed(const struct tensorfs_group *group, struct tfs_names *at_fault)
{
	struct tfs_names heard = { 0 };
	struct tfs_why *why = tfs_last_error();

	tfs_why_set(why, "rank%s %s died, left or failed", at_fault->count > 1 ? "s" : "",
		    tfs_names_text(at_fault));
	if (name_ranks(group, is_gone_since_heard, &heard))
		tfs_why_set(why, "%s; also gone: rank%s %s", why->text, heard.count > 1 ? "s" : "",
			    tfs_names_text(&heard));
	return -ECONNRESET;
}

/* Words the last error in terms of the ranks that have not been heard in this round. */
int tfs_group_blame(struct tensorfs_group *group, int err)
{
	struct tfs_names at_fault = { 0 }, missing = { 0 };
	struct tfs_why *why = tfs_last_error();
	int poll_err = err == -EHOSTDOWN || err == -ESTALE ? await_departure(group) : 0;

	if (poll_err)
		return poll_err;
	if (err != -EINTR && err != -ECANCELED && name_ranks(group, is_at_fault, &at_fault))
		return blame_departed(group, &at_fault);
	if (!name_ranks(group, is_unheard, &missing))
		return err;
	if (err == -ETIMEDOUT)
		return tfs_fail(why, err, "rank%s %s did not come within %s s",
				missing.count > 1 ? "s" : "", tfs_names_text(&missing),
				tfs_seconds_text(tfs_now_ms() - group->started_ms).text);
	return tfs_fail(why, err, "waiting for rank%s %s: %s", missing.count > 1 ? "s" : "",
			tfs_names_text(&missing), why->text);
}

/*
 * For a failure that is about no rank's message, but that a rank which has gone would explain.
 * NCCL reports a host that has died as -EIO.
 */
int tfs_group_blame_departures(struct tensorfs_group *group, int err)
{
	struct tfs_names at_fault = { 0 };

	if (err == -EINTR || err == -ECANCELED || !group->session)
		return err;
	for (uint32_t i = 0; i + 1 < group->size; i++)
		group->others[i].is_heard = false;
	find_departures(group);

	int poll_err = err == -EHOSTDOWN || err == -EIO ? await_departure(group) : 0;

	if (poll_err)
		return poll_err;
	return name_ranks(group, is_at_fault, &at_fault) ? blame_departed(group, &at_fault) : err;
}

static int take_seat(struct tensorfs_group *group, uint64_t nonce)
{
	const struct tensorfs_options options = tfs_group_options(group, 0);
	char seat[32], rank[32];

	name_seat(seat, sizeof(seat), nonce);
	snprintf(rank, sizeof(rank), "rank.%u", group->rank);
	group->ties[group->tie_count++].key = seat;
	group->ties[group->tie_count++].key = rank;

	int err =
		tensorfs_run(group->fs, TENSORFS_OP_RESERVE, group->step, group->ties, 2, &options);

	group->ties[0].key = group->ties[1].key = NULL;
	return err == -EEXIST
		       ? tfs_fail(tfs_last_error(), err,
				  "another process has this rank, or an open group of this one")
		       : err;
}

static struct tensorfs_tensor tensor_of(struct tfs_greeting *greeting, uint16_t flags)
{
	return (struct tensorfs_tensor){
		greeting, .desc = { sizeof(*greeting), TENSORFS_UINT64, 1, flags, { 2 } }
	};
}

static int describe_node(struct tensorfs_group *group, struct tfs_greeting *own)
{
	struct tfs_session *session;
	int err = tfs_session_get(group->fs, &session, tfs_last_error());

	if (err)
		return err;
	group->can_lend = session->info.features & TENSORFS_HAS_TOKENS;
	own->nonce = (own->nonce & ~NODE_BITS) | (session->info.incarnation & NODE_BITS);
	tfs_session_put(session);
	return 0;
}

/* Every rank has the same greetings, and so comes to the same answer. */
static bool agrees_to_lend(const struct tensorfs_group *group, uint64_t nonce)
{
	bool can_lend = group->can_lend, spans_nodes = false;

	for (uint32_t i = 0; i + 1 < group->size; i++) {
		can_lend &= !!(group->others[i].incoming.desc.flags & CAN_LEND);
		spans_nodes |= !!((group->others[i].greeting.nonce ^ nonce) & NODE_BITS);
	}
	return can_lend && spans_nodes;
}

/*
 * Greetings are tied, so none is left of an earlier run. All later messages are named after the
 * nonces, so that those of an earlier run are never taken for this one's.
 */
static int meet(struct tensorfs_group *group)
{
	struct tfs_greeting own = { .size = group->size };

	if (getrandom(&own.nonce, sizeof(own.nonce), 0) != sizeof(own.nonce))
		return tfs_fail_errno(tfs_last_error(), "cannot draw a random number");

	int err = describe_node(group, &own);

	if (err)
		return err;
	for (uint32_t i = 0; i + 1 < group->size; i++) {
		group->others[i].outgoing = tensor_of(&own, group->can_lend ? CAN_LEND : 0);
		group->others[i].incoming = tensor_of(&group->others[i].greeting, 0);
	}
	err = take_seat(group, own.nonce);

	uint64_t session = own.nonce;

	if (!err)
		err = tfs_round_copy(group, "greeting", TENSORFS_TIED);
	for (uint32_t i = 0; i + 1 < group->size; i++) {
		const struct tfs_partner *other = &group->others[i];

		if (other->is_heard && other->greeting.size != group->size)
			return tfs_fail(tfs_last_error(), -EINVAL,
					"rank %u gave the size as %" PRIu64 ", and this one as %u",
					other->rank, other->greeting.size, group->size);
		session ^= other->greeting.nonce;
	}
	group->can_lend = agrees_to_lend(group, own.nonce);
	group->session = err ? 0 : session | 1;
	return err;
}

int tfs_group_begin(struct tensorfs_group *group, const struct tensorfs_options *options)
{
	if (group->err)
		return group->err;
	group->options = options ? *options : (struct tensorfs_options){ 0 };
	group->started_ms = tfs_now_ms();
	group->next_look_ms = group->started_ms + FIRST_LOOK_MS;
	return group->session ? 0 : meet(group);
}

/* The reservation goes first: whoever still finds it taken can rely on this rank to clear up. */
int tfs_group_end(struct tensorfs_group *group, int err)
{
	if (!err)
		tfs_rounds_end_loans(group, false);
	if (err && !group->err) {
		group->err = tfs_fail(
			&group->why, err, "group %s, rank %u, %s: %s", group->step, group->rank,
			group->round.name ? group->round.name : "joining", tfs_last_error()->text);
		tfs_rounds_end_loans(group, true);
		tfs_nccl_close(group);
		untie(group);
		if (group->session)
			find_departures(group);
		tfs_rounds_clear(group);
	}
	return err ? tfs_fail(tfs_last_error(), group->err, "%s", group->why.text) : 0;
}
