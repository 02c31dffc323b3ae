/* The folder that a node is mounted on, seen from outside. All of it can block. */
#ifndef TFS_FS_FUSE_MOUNTPOINT_H
#define TFS_FS_FUSE_MOUNTPOINT_H

#include "common/why.h"

enum tfs_mount_state {
	TFS_NOT_MOUNTED,
	TFS_MOUNTED,
	TFS_MOUNT_DEAD
};

/* `path` is absolute. Another kind of filesystem counts as not mounted. */
enum tfs_mount_state tfs_mountpoint_state(const char *path);

/* Detaches the mount, even if it is in use. */
int tfs_mountpoint_detach(const char *path, struct tfs_why *why);

/* Makes the folder, and clears away a mount that a crash left dead. */
int tfs_mountpoint_prepare(const char *path, struct tfs_why *why);

#endif
