/* Every start and end that this node has seen, its own included, kept across restarts. */
#ifndef TFS_CLUSTER_HISTORY_H
#define TFS_CLUSTER_HISTORY_H

#include "cluster/view/view.h"
#include "common/table.h"
#include "kvstore/db.h"

enum tfs_fate {
	TFS_CURRENT = 0,
	TFS_LEFT = 1,	 /* of this node: it was unmounted */
	TFS_CRASHED = 2, /* of this node: it was found unfinished at the next start */
	TFS_ENDED = 3,	 /* of another node */
};

struct tfs_incarnation {
	struct tfs_slot slot;
	uint64_t id;
	char name[TFS_NAME_MAX + 1];
	uint64_t started_ns, ended_ns; /* as this node saw them; 0 if it did not */
	enum tfs_fate fate;
	bool is_own;
};

struct tfs_history {
	struct tfs_db *db;
	struct tfs_table incarnations; /* oldest first */
};

int tfs_history_load(struct tfs_history *history, struct tfs_db *db, struct tfs_why *why);
void tfs_history_finish(struct tfs_history *history);

void tfs_history_start(struct tfs_history *history, uint64_t id, const char *name, bool is_own);
void tfs_history_end(struct tfs_history *history, uint64_t id);

/* Whether it was seen to end, and so can never be a member again. */
bool tfs_history_saw_end(const struct tfs_history *history, uint64_t id);

bool tfs_history_is_own(const struct tfs_history *history, uint64_t id);

const char *tfs_fate_name(enum tfs_fate fate);

#endif
