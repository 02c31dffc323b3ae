/* What each step takes of this node, by tier, and how it fares as a cache. */
#ifndef TFS_FS_OBSERVE_USAGE_H
#define TFS_FS_OBSERVE_USAGE_H

#include "fs/observe/observer.h"
#include "fs/rendezvous/inspect.h"

/* Stands for the steps that are summed. No step's name starts with a dot. */
#define TFS_OTHER_STEPS ".others"

struct tfs_ranking {
	struct tfs_step_report *steps; /* largest first; the caller frees the array */
	size_t count, other_count;
	struct tfs_step_usage others;
};

typedef bool tfs_step_filter_fn(const struct tfs_step_report *step);

tfs_step_filter_fn tfs_step_has_counts; /* it is a cache, or has had an eviction */
tfs_step_filter_fn tfs_step_is_in_use;	/* that, or it has bytes here */

/* The `most` largest steps that pass, which are borrowed from the core, and the sum of the rest. */
struct tfs_ranking tfs_steps_rank(const struct tfs_observer *observer, tfs_step_filter_fn *filter,
				  size_t most);

#endif
