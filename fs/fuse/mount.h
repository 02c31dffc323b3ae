/* The filesystem and the attach socket: everything by which programs reach a node. */
#ifndef TFS_FS_FUSE_MOUNT_H
#define TFS_FS_FUSE_MOUNT_H

#include "fs/daemon/node.h"

struct tfs_mount;

/* Turns the loop until the kernel has greeted it. After an error too, *out must be destroyed. */
int tfs_mount_create(struct tfs_node *node, struct tfs_mount **out, struct tfs_why *why);

/* Takes no more requests. Stop the core next, so that those under way end, and then destroy. */
void tfs_mount_stop(struct tfs_mount *mount);
void tfs_mount_destroy(struct tfs_mount *mount);

#endif
