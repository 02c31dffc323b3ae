/*
 * The node that a command talks to. A mount is asked through its files and ioctls alone, since a
 * container may have the mount without the socket. A socket is asked through the library.
 * All but tfs_target_init() block for as long as the node is stuck. One thread at a time.
 */
#ifndef TFS_TOOLS_CLI_TARGET_H
#define TFS_TOOLS_CLI_TARGET_H

#include <limits.h>

#include <tensorfs/admin.h>

#include "common/why.h"

struct tfs_target {
	char path[PATH_MAX]; /* absolute */
	struct tensorfs *fs; /* once a socket has been reached */
};

/* NULL is tensorfs_default_path(). */
int tfs_target_init(struct tfs_target *target, const char *path, struct tfs_why *why);

/* Gives -EINVAL if there is neither a mount nor a socket, and -ECONNREFUSED for a stale socket. */
int tfs_target_reach(struct tfs_target *target, struct tfs_why *why);

/* The file `name` of .sys, after writing a `question` that is not empty. The caller frees *text. */
int tfs_target_read(struct tfs_target *target, const char *name, const char *question, char **text,
		    struct tfs_why *why);

bool tfs_is_socket(const char *path);

/* Passes on what a call of the library returned, with its sentence. */
int tfs_library_result(int err, struct tfs_why *why);

#endif
