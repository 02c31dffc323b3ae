/* Asking the members of an old view whether they still live, and what they know. */
#ifndef TFS_CLUSTER_LEAD_QUERY_H
#define TFS_CLUSTER_LEAD_QUERY_H

#include "cluster/view/view.h"
#include "transport/net/listener.h"

struct tfs_cluster;
struct tfs_member_query;

enum tfs_member_state {
	/* What a node says of itself; the numbers are on the wire. */
	TFS_SEEKING = 1,  /* it has no view yet */
	TFS_ORPHANED = 2, /* it cannot reach a lead */
	TFS_FOLLOWING = 3,
	TFS_LEADING = 4,

	/* What the caller concludes. */
	TFS_ELSEWHERE, /* it follows another lead than that of the old view */
	TFS_GONE,      /* its port is closed, or another's */
	TFS_SILENT,    /* it may be frozen, cut off, or of another secret */
};

struct tfs_queried_member {
	struct tfs_member_query *query;
	struct tfs_dial *dial;
	enum tfs_member_state state;
};

typedef void tfs_member_query_fn(struct tfs_member_query *query);

/* Zeroed, it is finished. */
struct tfs_member_query {
	struct tfs_cluster *cluster;
	struct tfs_view view;		    /* who is called */
	struct tfs_queried_member *queried; /* in the same order */
	struct tfs_view newest; /* of the views that they gave, leaving out those ELSEWHERE */
	size_t pending;
	bool is_over;
	struct tfs_timer deadline;
	tfs_member_query_fn *done;
};

/*
 * Copies `view`. The call is over when its lead answers, when everyone is accounted for, or after
 * --peer-timeout. Then `done` runs, unless it is NULL or the call was finished before.
 */
void tfs_member_query_start(struct tfs_member_query *query, struct tfs_cluster *cluster,
			    const struct tfs_view *view, tfs_member_query_fn *done);

/* The same, but turns the loop until the call is over or the node should stop. */
void tfs_member_query_take(struct tfs_member_query *query, struct tfs_cluster *cluster,
			   const struct tfs_view *view);
void tfs_member_query_finish(struct tfs_member_query *query);

enum tfs_member_state tfs_member_query_standing(const struct tfs_member_query *query,
						uint64_t incarnation);

static inline bool tfs_member_state_is_present(enum tfs_member_state state)
{
	return state <= TFS_LEADING;
}

/* The other end. */
void tfs_member_query_answer(const struct tfs_cluster *cluster, struct tfs_buf *answer);

#endif
