/* The filesystem: a second way into the node, beside the client socket. */
#ifndef TFS_FS_FUSE_MOUNT_H
#define TFS_FS_FUSE_MOUNT_H

#include <limits.h>

#include "fs/server/server.h"

struct tfs_mount_config {
	char mountpoint[PATH_MAX]; /* absolute; empty for a node that has no mount */
	const char *probe_names;   /* glob patterns, separated by commas */
	bool uses_page_cache;
};

struct tfs_mount;

/* Loads libfuse. Fails, and says why, if this build or this host cannot mount at all. */
int tfs_mount_check_support(struct tfs_why *why);

/*
 * Only after that check. Turns the loop until the kernel has started the mount. After an error too,
 * *out must be destroyed.
 */
int tfs_mount_create(struct tfs_server *server, const struct tfs_mount_config *config,
		     struct tfs_mount **out, struct tfs_why *why);

/* Takes no more requests. Stop the store next, so that those under way end, and then destroy. */
void tfs_mount_stop(struct tfs_mount *mount); /* both take NULL */
void tfs_mount_destroy(struct tfs_mount *mount);

#endif
