/*
 * Who is in the cluster. The lead alone numbers the views, so there is nothing to agree on; while
 * it is gone, or hears fewer than half the members, the last view stands. This part decides, and
 * leaves connections to its host.
 */
#ifndef TFS_CLUSTER_MEMBERSHIP_H
#define TFS_CLUSTER_MEMBERSHIP_H

#include "cluster/history.h"
#include "cluster/quorum.h"

struct tfs_membership;

struct tfs_membership_ops {
	void (*send)(struct tfs_membership *membership, uint64_t node, struct tfs_bytes message);

	/* The members are known, and can be sent to; then `view` takes effect. */
	void (*meet)(struct tfs_membership *membership, const struct tfs_member *member);
	void (*install)(struct tfs_membership *membership, const struct tfs_view *old);
};

struct tfs_membership {
	const struct tfs_membership_ops *ops;
	struct tfs_history *history;
	struct tfs_member self;
	struct tfs_view view;
	size_t expected; /* the size that the cluster was told, or 0 */
	bool has_left;
	bool is_frozen;		  /* the lead hears fewer than half the members */
	bool keeps_silent;	  /* no new view says that a silent member is away */
	struct tfs_quorum quorum; /* on the lead */
	struct tfs_view
		departed; /* members of `view` that said that they left, perhaps to no lead */
};

/* Makes this node the lead of itself and the members of `first`, which it takes over. */
void tfs_membership_found(struct tfs_membership *membership, struct tfs_view *first);
void tfs_membership_finish(struct tfs_membership *membership);

/*
 * On the lead. `known` is the joiner's last view, from which a restarted lead learns the others.
 * -EADDRINUSE may pass, if the node that has the name or the task turns out to be dead, and
 * so may -EAGAIN: a frozen view takes restarts and returns, but no newcomers.
 */
int tfs_membership_admit(struct tfs_membership *membership, const struct tfs_member *joiner,
			 const struct tfs_view *known, struct tfs_why *why);

/*
 * Takes over `view`, which was numbered elsewhere, and frees it unless it takes effect. It does if
 * it is newer and lists this node, and this node has not left.
 */
bool tfs_membership_install(struct tfs_membership *membership, struct tfs_view *view);

/* An encoded view, which takes effect if it is newer and lists this node. */
int tfs_membership_adopt(struct tfs_membership *membership, struct tfs_reader *reader);

void tfs_membership_set_reachable(struct tfs_membership *membership, uint64_t node,
				  bool is_reachable);
/* On the lead, for as long as the silence may be its own fault. Members still come back. */
void tfs_membership_keep_silent(struct tfs_membership *membership, bool keeps);
int tfs_membership_receive(struct tfs_membership *membership, uint64_t node,
			   struct tfs_bytes messages);
void tfs_membership_ask_for_view(struct tfs_membership *membership, uint64_t node);
void tfs_membership_leave(struct tfs_membership *membership);

/* Asks the lead to end an incarnation, which it does unless it hears that node. */
void tfs_membership_forget(struct tfs_membership *membership, uint64_t node);
void tfs_membership_explain_freeze(const struct tfs_membership *membership, struct tfs_why *why);

/* Whether two incarnations have one name or one task. */
bool tfs_members_clash(const struct tfs_member *a, const struct tfs_member *b);

#endif
