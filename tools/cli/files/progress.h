/* A progress bar on standard error, if that is a terminal. */
#ifndef TFS_TOOLS_CLI_FILES_PROGRESS_H
#define TFS_TOOLS_CLI_FILES_PROGRESS_H

#include "common/util.h"

struct tfs_progress {
	const char *activity;
	uint64_t done, total; /* bytes */
	uint64_t started_ms, drawn_ms;
	bool is_shown;
};

void tfs_progress_init(struct tfs_progress *progress, const char *activity, uint64_t total);
void tfs_progress_add(struct tfs_progress *progress, uint64_t bytes);

/* Wipes the bar, so that what is printed next has the line to itself. */
void tfs_progress_finish(struct tfs_progress *progress);

#endif
