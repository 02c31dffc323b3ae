/* The folder .sys: the observer's tables, and the files that only a mount can have. */
#ifndef TFS_FS_FUSE_SYS_SYS_H
#define TFS_FS_FUSE_SYS_SYS_H

#include "fs/fuse/operations.h"
#include "fs/observe/tables.h"

/* texts.c */
bool tfs_sys_has_file(const char *name);

/* events.c. An inode of `events` is for one lookup, and is brought up to date by each look. */
struct tfs_inode *tfs_sys_inode(struct tfs_mount *mount, const char *name); /* referenced */
void tfs_sys_refresh(struct tfs_inode *inode);
void tfs_sys_open_events(fuse_req_t req, struct tfs_inode *inode, struct fuse_file_info *file);

/* inquiry.c */
void tfs_sys_open_inquiry(fuse_req_t req, struct tfs_inode *inode, struct fuse_file_info *file);

#endif
