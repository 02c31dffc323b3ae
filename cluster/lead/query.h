/* Asking the members of an old view whether they still live, and what they know. */
#ifndef TFS_CLUSTER_LEAD_QUERY_H
#define TFS_CLUSTER_LEAD_QUERY_H

#include "cluster/view/view.h"
#include "transport/net/listener.h"

struct tfs_node;
struct tfs_roll_call;

enum tfs_standing {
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

struct tfs_called {
	struct tfs_roll_call *call;
	struct tfs_dial *dial;
	enum tfs_standing standing;
};

typedef void tfs_roll_call_fn(struct tfs_roll_call *call);

/* Zeroed, it is finished. */
struct tfs_roll_call {
	struct tfs_node *node;
	struct tfs_view view;	   /* who is called */
	struct tfs_called *called; /* in the same order */
	struct tfs_view newest;	   /* of the views that they gave, leaving out those ELSEWHERE */
	size_t pending;
	bool is_over;
	struct tfs_timer deadline;
	tfs_roll_call_fn *done;
};

/*
 * Copies `view`. The call is over when its lead answers, when everyone is accounted for, or after
 * --peer-timeout. Then `done` runs, unless it is NULL or the call was finished before.
 */
void tfs_roll_call_start(struct tfs_roll_call *call, struct tfs_node *node,
			 const struct tfs_view *view, tfs_roll_call_fn *done);

/* The same, but turns the loop until the call is over or the node should stop. */
void tfs_roll_call_take(struct tfs_roll_call *call, struct tfs_node *node,
			const struct tfs_view *view);
void tfs_roll_call_finish(struct tfs_roll_call *call);

enum tfs_standing tfs_roll_call_standing(const struct tfs_roll_call *call, uint64_t incarnation);

static inline bool tfs_standing_is_present(enum tfs_standing standing)
{
	return standing <= TFS_LEADING;
}

/* The other end. */
void tfs_roll_call_answer(const struct tfs_node *node, struct tfs_buf *answer);

#endif
