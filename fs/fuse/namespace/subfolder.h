/*
 * Folders inside a step. One exists while a key lies in it, at any depth. mkdir publishes such a
 * key, the marker, which no listing shows.
 */
#ifndef TFS_FS_FUSE_NAMESPACE_SUBFOLDER_H
#define TFS_FS_FUSE_NAMESPACE_SUBFOLDER_H

#include "fs/fuse/op.h"

/* Takes over the reference to `folder`, which is NULL if there is none. */
typedef void tfs_subfolder_fn(struct tfs_op *op, struct tfs_inode *folder);

/* Finds the folder at the op's path, as an inode of that kind. May call back at once. */
void tfs_subfolder_find(struct tfs_op *op, enum tfs_inode_kind kind, tfs_subfolder_fn *done);

/* Whether the kernel has been told of a folder at this path. */
bool tfs_subfolder_is_known(struct tfs_mount *mount, const struct tfs_path *path);

/* The caller removes something from this folder, and may go on to remove the folder. */
void tfs_subfolder_note_removal(fuse_req_t req, struct tfs_inode *folder);

void tfs_subfolder_make(fuse_req_t req, struct tfs_inode *parent, const char *name, mode_t mode);
void tfs_subfolder_remove(fuse_req_t req, struct tfs_inode *parent, const char *name);

void tfs_subfolder_rename(fuse_req_t req, const struct tfs_path *from, const struct tfs_path *to,
			  bool is_exclusive);

/* Sets the mode or the time, and answers with the attributes. */
void tfs_subfolder_amend(fuse_req_t req, struct tfs_inode *folder, const struct stat *status,
			 int fields);

#endif
