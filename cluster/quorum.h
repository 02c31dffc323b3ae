/*
 * Whether the lead hears at least half the members. One that is away counts until half the members
 * have confirmed a view that says so. Members that die one at a time therefore stop counting, while
 * a lead that is cut off, and notices its members one at a time, gets no such confirmation.
 */
#ifndef TFS_CLUSTER_QUORUM_H
#define TFS_CLUSTER_QUORUM_H

#include "cluster/view/view.h"

struct tfs_voter {
	uint64_t incarnation;
	uint64_t confirmed; /* the last view that it has installed */
	bool is_heard;
	bool is_doubted; /* away since before this lead, whose own link has not judged it yet */
	bool counts;
};

/* Zeroed, it is empty. The voters are the members of the lead's view, in the same order. */
struct tfs_quorum {
	struct tfs_voter *voters;
	size_t count;
};

struct tfs_tally {
	size_t heard, of;
};

void tfs_quorum_finish(struct tfs_quorum *quorum);
void tfs_quorum_follow(struct tfs_quorum *quorum, const struct tfs_view *view);

/* These ignore a node that is not a member. */
void tfs_quorum_set_heard(struct tfs_quorum *quorum, uint64_t node, bool is_heard);
void tfs_quorum_confirm(struct tfs_quorum *quorum, const struct tfs_view *view, uint64_t node,
			uint64_t view_number);
bool tfs_quorum_hears(const struct tfs_quorum *quorum, uint64_t node);

struct tfs_tally tfs_quorum_tally(const struct tfs_quorum *quorum);

static inline bool tfs_tally_is_enough(struct tfs_tally tally)
{
	return 2 * tally.heard >= tally.of;
}

#endif
