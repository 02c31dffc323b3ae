/*
 * Renaming a folder within a step. Its keys have different homes, so they cannot move at once.
 * Instead a step's record can name one hidden folder, whose keys every node treats as absent:
 *
 *   1. take the step's rename lock, and list both folders
 *   2. hide the new folder, and have each key's holder publish its bytes there too
 *   3. hide the old folder instead: on each node, that one change is the whole rename
 *   4. remove the old keys, hide nothing, and unlock
 *
 * Wherever a crash cuts this short, one folder is whole and the other is hidden. So whoever takes
 * the lock and finds a hidden folder only has to remove it.
 */
#ifndef TFS_FS_RENDEZVOUS_RENAME_H
#define TFS_FS_RENDEZVOUS_RENAME_H

#include "fs/rendezvous/rendezvous.h"

struct tfs_rename;
typedef void tfs_rename_fn(void *context, int err, const char *why);

struct tfs_rename_request {
	const char *step, *from, *to; /* copied */
	bool is_exclusive;	      /* otherwise `to` may be an empty folder */
	int32_t pid;
	tfs_rename_fn *done; /* runs once, from tfs_core_run(), and ends the rename's life */
	void *context;
};

struct tfs_rename *tfs_rename_start(struct tfs_core *core,
				    const struct tfs_rename_request *request);

/* Undoes it, unless readers can already see the new name. */
void tfs_rename_cancel(struct tfs_rename *rename, int err);

/* The node to ask for a REPUBLISH of what a STAT has found, or 0 if no holder is reachable. */
uint64_t tfs_outcome_holder(const struct tfs_outcome *outcome);

#endif
