#include "cluster/membership.h"

#include <errno.h>

#include "cluster/topology/topology.h"
#include "common/names.h"

enum message {
	VIEW = 1,
	ASK_FOR_VIEW = 2,
	LEAVE = 3,
	INSTALLED = 4,
	FROZEN = 5,
	DEPARTED = 6,
	FORGET = 7,
};

static void send_bare(struct tfs_membership *membership, uint64_t node, enum message type)
{
	uint8_t byte = (uint8_t)type;

	membership->ops->send(membership, node, (struct tfs_bytes){ &byte, sizeof(byte) });
}

static void send_view(struct tfs_membership *membership, uint64_t node, const struct tfs_view *view)
{
	struct tfs_buf message = { 0 };

	tfs_put_u8(&message, VIEW);
	tfs_view_encode(view, &message);
	membership->ops->send(membership, node, tfs_buf_bytes(&message));
	tfs_buf_finish(&message);
}

static void send_number(struct tfs_membership *membership, uint64_t node, enum message type,
			uint64_t number)
{
	struct tfs_buf message = { 0 };

	tfs_put_u8(&message, (uint8_t)type);
	tfs_put_u64(&message, number);
	membership->ops->send(membership, node, tfs_buf_bytes(&message));
	tfs_buf_finish(&message);
}

static void tell_lead(struct tfs_membership *membership, enum message type, uint64_t number)
{
	const struct tfs_member *lead = tfs_view_lead(&membership->view);

	if (lead)
		send_number(membership, lead->incarnation, type, number);
}

static bool is_leading(const struct tfs_membership *membership)
{
	return membership->self.is_lead && !membership->has_left;
}

/* A lead that was down did not hear those members leave, and would wait for them for ever. */
static void report_to_lead(struct tfs_membership *membership)
{
	struct tfs_view *departed = &membership->departed;

	for (size_t i = departed->count; i--;) {
		if (tfs_view_find(&membership->view, departed->members[i].incarnation))
			tell_lead(membership, DEPARTED, departed->members[i].incarnation);
		else
			tfs_view_remove(departed, &departed->members[i]);
	}
	tell_lead(membership, INSTALLED, membership->view.number);
}

/* Those that are away too: it is how one that was frozen learns what it has missed. */
static void broadcast(struct tfs_membership *membership, const struct tfs_view *view)
{
	for (size_t i = 0; i < view->count; i++)
		if (view->members[i].incarnation != membership->self.incarnation)
			send_view(membership, view->members[i].incarnation, view);
}

static bool have_one_lead(const struct tfs_view *a, const struct tfs_view *b)
{
	const struct tfs_member *lead = tfs_view_lead(a);

	return lead && tfs_view_find(b, lead->incarnation);
}

/* Takes over `next`. */
static void install(struct tfs_membership *membership, struct tfs_view *next)
{
	struct tfs_view old = membership->view;

	membership->view = *next;
	for (size_t i = 0; i < old.count; i++)
		if (!tfs_view_find(next, old.members[i].incarnation))
			tfs_history_end(membership->history, old.members[i].incarnation);
	for (size_t i = 0; i < next->count; i++) {
		const struct tfs_member *member = &next->members[i];

		tfs_history_start(membership->history, member->incarnation, member->name, false);
		if (member->incarnation != membership->self.incarnation)
			membership->ops->meet(membership, member);
	}
	if (membership->self.is_lead) {
		tfs_quorum_follow(&membership->quorum, next);
		broadcast(membership, next);
	} else {
		membership->is_frozen &= have_one_lead(&old, next);
		report_to_lead(membership);
	}
	membership->ops->install(membership, &old);
	tfs_view_finish(&old);
}

static struct tfs_view successor(const struct tfs_view *view)
{
	struct tfs_view next = { .number = view->number + 1 };

	for (size_t i = 0; i < view->count; i++)
		tfs_view_add(&next, &view->members[i]);
	tfs_device_table_copy(&next.devices, &view->devices);
	return next;
}

/* Everyone is told again after a new view too, for the sake of those that are new in it. */
static void set_frozen(struct tfs_membership *membership, bool is_frozen, bool is_new_view)
{
	const struct tfs_view *view = &membership->view;

	if (membership->is_frozen == is_frozen && !(is_frozen && is_new_view))
		return;
	membership->is_frozen = is_frozen;
	for (size_t i = 0; i < view->count; i++)
		if (!view->members[i].is_lead)
			send_number(membership, view->members[i].incarnation, FROZEN, is_frozen);
}

static bool should_be_away(const struct tfs_membership *membership, size_t index)
{
	return !membership->quorum.voters[index].is_heard &&
	       (!membership->keeps_silent || membership->view.members[index].is_away);
}

/* Brings the view into line with what the lead hears, unless that is too little. */
static void reconcile(struct tfs_membership *membership, bool is_new_view)
{
	bool differs = false;

	set_frozen(membership, !tfs_tally_is_enough(tfs_quorum_tally(&membership->quorum)),
		   is_new_view);
	for (size_t i = 0; i < membership->view.count; i++)
		differs |= membership->view.members[i].is_away != should_be_away(membership, i);
	if (membership->is_frozen || !differs)
		return;

	struct tfs_view next = successor(&membership->view);

	for (size_t i = 0; i < next.count; i++) {
		next.members[i].is_away = should_be_away(membership, i);
		if (next.members[i].is_away)
			next.members[i].away_in = next.number;
	}
	install(membership, &next);
}

void tfs_membership_explain_freeze(const struct tfs_membership *membership, struct tfs_why *why)
{
	struct tfs_tally tally = tfs_quorum_tally(&membership->quorum);
	struct tfs_names silent = { 0 };

	for (size_t i = 0; i < membership->quorum.count; i++)
		if (membership->quorum.voters[i].counts && !membership->quorum.voters[i].is_heard)
			tfs_names_add(&silent, membership->view.members[i].name);
	if (silent.count)
		tfs_why_set(why, "only %zu of %zu nodes, and not %s", tally.heard, tally.of,
			    tfs_names_text(&silent));
	tfs_why_set(
		why,
		"the view is frozen, because the lead hears %s; bring them back, or run tensorfs nodes --forget NAME for those that are gone",
		silent.count ? why->text : "fewer than half the nodes");
}

void tfs_membership_found(struct tfs_membership *membership, struct tfs_view *first)
{
	membership->self.is_lead = true;
	tfs_view_add(first, &membership->self);
	tfs_topology_number(first, membership->expected);
	install(membership, first);
}

void tfs_membership_finish(struct tfs_membership *membership)
{
	tfs_view_finish(&membership->view);
	tfs_view_finish(&membership->departed);
	tfs_quorum_finish(&membership->quorum);
}

bool tfs_members_clash(const struct tfs_member *a, const struct tfs_member *b)
{
	return a->incarnation != b->incarnation &&
	       (!strcmp(a->name, b->name) || (*a->task && !strcmp(a->task, b->task)));
}

static struct tfs_member *find_rival(const struct tfs_view *view, const struct tfs_member *member)
{
	for (size_t i = 0; i < view->count; i++)
		if (tfs_members_clash(&view->members[i], member))
			return &view->members[i];
	return NULL;
}

/* Two nodes cannot listen at one address, so a joiner at a rival's is its restart. */
static int displace_rivals(const struct tfs_quorum *quorum, struct tfs_view *view,
			   const struct tfs_member *joiner, struct tfs_why *why)
{
	struct tfs_member *rival;

	while ((rival = find_rival(view, joiner))) {
		bool by_name = !strcmp(rival->name, joiner->name);

		if (rival->is_lead || (tfs_quorum_hears(quorum, rival->incarnation) &&
				       strcmp(rival->address, joiner->address) != 0))
			return tfs_fail(
				why, rival->is_lead ? -EEXIST : -EADDRINUSE,
				"the %s %s is taken by the live node at %s; give this one its own --%s",
				by_name ? "name" : "task", by_name ? rival->name : rival->task,
				rival->address, by_name ? "name" : "task");
		tfs_view_remove(view, rival);
	}
	return 0;
}

static void learn_members(const struct tfs_membership *membership, struct tfs_view *view,
			  const struct tfs_view *known)
{
	for (size_t i = 0; i < known->count && view->count < TFS_MEMBERS_MAX; i++) {
		const struct tfs_member *member = &known->members[i];

		if (!member->is_lead && !tfs_view_find(view, member->incarnation) &&
		    !find_rival(view, member) &&
		    !tfs_history_saw_end(membership->history, member->incarnation)) {
			tfs_view_add(view, member);
			view->members[view->count - 1].is_away =
				false; /* until this lead finds it so */
		}
	}
}

int tfs_membership_admit(struct tfs_membership *membership, const struct tfs_member *joiner,
			 const struct tfs_view *known, struct tfs_why *why)
{
	if (membership->has_left)
		return tfs_fail(why, -ESHUTDOWN, "the lead is stopping");
	if (tfs_view_find(&membership->view, joiner->incarnation) &&
	    known->number <= membership->view.number)
		return 0;
	if (tfs_history_saw_end(membership->history, joiner->incarnation))
		return tfs_fail(
			why, -ESTALE,
			"it was forgotten, or a newer node took its name, while it was unreachable");
	if (membership->is_frozen && !known->number && !find_rival(&membership->view, joiner)) {
		tfs_membership_explain_freeze(membership, why);
		return -EAGAIN;
	}
	if (membership->view.count == TFS_MEMBERS_MAX)
		return tfs_fail(why, -E2BIG, "a cluster can have at most %d nodes",
				TFS_MEMBERS_MAX);

	struct tfs_view next = successor(&membership->view);
	int err = displace_rivals(&membership->quorum, &next, joiner, why);

	if (!err && !known->number)
		err = tfs_topology_check(&next, joiner, why);
	if (err) {
		tfs_view_finish(&next);
		return err;
	}
	if (!tfs_view_find(&next, joiner->incarnation))
		tfs_view_add(&next, joiner);
	learn_members(membership, &next, known);
	tfs_topology_recover(&next, known);
	tfs_topology_number(&next, membership->expected);
	next.number = tfs_max(next.number, known->number + 1);
	install(membership, &next);
	reconcile(membership, true);
	return 0;
}

bool tfs_membership_install(struct tfs_membership *membership, struct tfs_view *view)
{
	bool takes_effect = !membership->self.is_lead && !membership->has_left &&
			    view->number > membership->view.number &&
			    tfs_view_find(view, membership->self.incarnation);

	if (takes_effect)
		install(membership, view);
	else
		tfs_view_finish(view);
	return takes_effect;
}

int tfs_membership_adopt(struct tfs_membership *membership, struct tfs_reader *reader)
{
	struct tfs_view view;

	tfs_view_decode(reader, &view);
	if (reader->failed) {
		tfs_view_finish(&view);
		return -EPROTO;
	}
	tfs_membership_install(membership, &view);
	return 0;
}

void tfs_membership_set_reachable(struct tfs_membership *membership, uint64_t node,
				  bool is_reachable)
{
	if (!is_leading(membership))
		return;
	tfs_quorum_set_heard(&membership->quorum, node, is_reachable);
	reconcile(membership, false);
}

void tfs_membership_keep_silent(struct tfs_membership *membership, bool keeps)
{
	membership->keeps_silent = keeps;
	if (is_leading(membership))
		reconcile(membership, false);
}

static struct tfs_view without(const struct tfs_view *view, const struct tfs_member *member)
{
	struct tfs_view next = successor(view);

	tfs_view_remove(&next, &next.members[member - view->members]);
	return next;
}

static void on_leave(struct tfs_membership *membership, uint64_t node)
{
	const struct tfs_member *member = tfs_view_find(&membership->view, node);

	if (!member || member->is_lead || membership->has_left)
		return;
	if (membership->self.is_lead) {
		struct tfs_view next = without(&membership->view, member);

		install(membership, &next);
		reconcile(membership, true);
	} else if (!tfs_view_find(&membership->departed, node)) {
		tfs_view_add(&membership->departed, member);
		tell_lead(membership, DEPARTED, node);
	}
}

void tfs_membership_forget(struct tfs_membership *membership, uint64_t node)
{
	if (!membership->self.is_lead)
		tell_lead(membership, FORGET, node);
	else if (!tfs_quorum_hears(&membership->quorum, node))
		on_leave(membership, node);
}

static void on_number(struct tfs_membership *membership, uint64_t node, enum message type,
		      uint64_t number)
{
	const struct tfs_member *sender = tfs_view_find(&membership->view, node);

	if (sender && sender->is_lead && type == FROZEN)
		membership->is_frozen = number;
	if (!sender || !is_leading(membership))
		return;
	if (type == INSTALLED) {
		tfs_quorum_confirm(&membership->quorum, &membership->view, node, number);
		reconcile(membership, false);
	} else if (type == DEPARTED) {
		on_leave(membership, number);
	} else if (type == FORGET) {
		tfs_membership_forget(membership, number);
	}
}

int tfs_membership_receive(struct tfs_membership *membership, uint64_t node,
			   struct tfs_bytes messages)
{
	struct tfs_reader reader = tfs_reader_of(messages);

	while (reader.left) {
		uint8_t type = tfs_get_u8(&reader);
		uint64_t number = type >= INSTALLED ? tfs_get_u64(&reader) : 0;

		if (reader.failed || !type || type > FORGET)
			return -EPROTO;
		if (type == VIEW)
			tfs_membership_adopt(membership, &reader);
		else if (type == ASK_FOR_VIEW)
			send_view(membership, node, &membership->view);
		else if (type == LEAVE)
			on_leave(membership, node);
		else
			on_number(membership, node, type, number);
	}
	return reader.failed ? -EPROTO : 0;
}

/* A lead that dies in mid-broadcast leaves members in two views; this brings them together. */
void tfs_membership_ask_for_view(struct tfs_membership *membership, uint64_t node)
{
	send_bare(membership, node, ASK_FOR_VIEW);
}

void tfs_membership_leave(struct tfs_membership *membership)
{
	const struct tfs_member *lead = tfs_view_lead(&membership->view);

	membership->has_left = true;
	if (lead && membership->self.is_lead) {
		struct tfs_view last = without(&membership->view, lead);

		broadcast(membership, &last);
		tfs_view_finish(&last);
		return;
	}
	for (size_t i = 0; i < membership->view.count; i++)
		send_bare(membership, membership->view.members[i].incarnation, LEAVE);
}
