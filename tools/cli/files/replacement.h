/*
 * A file that takes the place of another only once it is whole and on the disk. Until then it has
 * a hidden name beside it, which an interruption removes. One at a time in a process.
 */
#ifndef TFS_TOOLS_CLI_FILES_REPLACEMENT_H
#define TFS_TOOLS_CLI_FILES_REPLACEMENT_H

#include <limits.h>

#include "common/why.h"

struct tfs_replacement {
	char path[PATH_MAX];
	char *draft; /* NULL unless there is one to remove */
	int fd;
};

int tfs_replacement_init(struct tfs_replacement *file, const char *path, struct tfs_why *why);
int tfs_replacement_write(struct tfs_replacement *file, const void *bytes, size_t size,
			  struct tfs_why *why);
int tfs_replacement_commit(struct tfs_replacement *file, struct tfs_why *why);

/* Discards it unless it was committed. Takes a zeroed one too. */
void tfs_replacement_finish(struct tfs_replacement *file);

#endif
