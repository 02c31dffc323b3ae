#include "kvstore/membership.h"

#include <errno.h>

enum message {
	VIEW = 1,
	ASK_FOR_VIEW = 2,
	LEAVE = 3
};

static void send_message(struct tfs_membership *membership, uint64_t node, enum message type,
			 const struct tfs_view *view)
{
	struct tfs_buf message = { 0 };

	tfs_put_u8(&message, (uint8_t)type);
	if (view)
		tfs_view_encode(view, &message);
	membership->ops->send(membership, node, tfs_buf_bytes(&message));
	tfs_buf_finish(&message);
}

/* Those that are away too: it is how one that was frozen learns what it has missed. */
static void broadcast(struct tfs_membership *membership, const struct tfs_view *view)
{
	for (size_t i = 0; i < view->count; i++)
		if (view->members[i].incarnation != membership->self.incarnation)
			send_message(membership, view->members[i].incarnation, VIEW, view);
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
	if (membership->self.is_lead)
		broadcast(membership, next);
	membership->ops->install(membership, &old);
	tfs_view_finish(&old);
}

static struct tfs_view successor(const struct tfs_view *view)
{
	struct tfs_view next = { .number = view->number + 1 };

	for (size_t i = 0; i < view->count; i++)
		tfs_view_add(&next, &view->members[i]);
	return next;
}

void tfs_membership_found(struct tfs_membership *membership, uint64_t view_number)
{
	struct tfs_view first = { .number = view_number };

	membership->self.is_lead = true;
	tfs_view_add(&first, &membership->self);
	install(membership, &first);
}

void tfs_membership_finish(struct tfs_membership *membership)
{
	tfs_view_finish(&membership->view);
}

static bool clash(const struct tfs_member *a, const struct tfs_member *b)
{
	return a->incarnation != b->incarnation &&
	       (!strcmp(a->name, b->name) || (*a->task && !strcmp(a->task, b->task)));
}

static struct tfs_member *find_rival(const struct tfs_view *view, const struct tfs_member *member)
{
	for (size_t i = 0; i < view->count; i++)
		if (clash(&view->members[i], member))
			return &view->members[i];
	return NULL;
}

/* Two nodes cannot listen at one address, so a joiner at a rival's is its restart. */
static int displace_rivals(struct tfs_view *view, const struct tfs_member *joiner,
			   struct tfs_why *why)
{
	struct tfs_member *rival;

	while ((rival = find_rival(view, joiner))) {
		bool by_name = !strcmp(rival->name, joiner->name);

		if (rival->is_lead ||
		    (!rival->is_away && strcmp(rival->address, joiner->address) != 0))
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
		return tfs_fail(why, -ESHUTDOWN, "the lead is being unmounted");
	if (tfs_view_find(&membership->view, joiner->incarnation) &&
	    known->number <= membership->view.number)
		return 0;
	if (tfs_history_saw_end(membership->history, joiner->incarnation))
		return tfs_fail(why, -ESTALE,
				"a newer node took its name while it was unreachable");
	if (membership->view.count == TFS_MEMBERS_MAX)
		return tfs_fail(why, -E2BIG, "a cluster can have at most %d nodes",
				TFS_MEMBERS_MAX);

	struct tfs_view next = successor(&membership->view);
	int err = displace_rivals(&next, joiner, why);

	if (err) {
		tfs_view_finish(&next);
		return err;
	}
	if (!tfs_view_find(&next, joiner->incarnation))
		tfs_view_add(&next, joiner);
	learn_members(membership, &next, known);
	next.number = tfs_max(next.number, known->number + 1);
	install(membership, &next);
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
	const struct tfs_member *member = tfs_view_find(&membership->view, node);

	if (!membership->self.is_lead || membership->has_left || !member ||
	    member->is_away == !is_reachable)
		return;

	struct tfs_view next = successor(&membership->view);

	next.members[member - membership->view.members].is_away = !is_reachable;
	install(membership, &next);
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

	if (membership->self.is_lead && !membership->has_left && member && !member->is_lead) {
		struct tfs_view next = without(&membership->view, member);

		install(membership, &next);
	}
}

int tfs_membership_receive(struct tfs_membership *membership, uint64_t node,
			   struct tfs_bytes messages)
{
	struct tfs_reader reader = tfs_reader_of(messages);

	while (reader.left) {
		uint8_t type = tfs_get_u8(&reader);

		if (type == VIEW)
			tfs_membership_adopt(membership, &reader);
		else if (type == ASK_FOR_VIEW)
			send_message(membership, node, VIEW, &membership->view);
		else if (type == LEAVE)
			on_leave(membership, node);
		else
			return -EPROTO;
	}
	return reader.failed ? -EPROTO : 0;
}

/* A lead that dies in mid-broadcast leaves members in two views; this brings them together. */
void tfs_membership_ask_for_view(struct tfs_membership *membership, uint64_t node)
{
	send_message(membership, node, ASK_FOR_VIEW, NULL);
}

void tfs_membership_leave(struct tfs_membership *membership)
{
	const struct tfs_member *lead = tfs_view_lead(&membership->view);

	membership->has_left = true;
	if (lead && membership->self.is_lead) {
		struct tfs_view last = without(&membership->view, lead);

		broadcast(membership, &last);
		tfs_view_finish(&last);
	} else if (lead) {
		send_message(membership, lead->incarnation, LEAVE, NULL);
	}
}
