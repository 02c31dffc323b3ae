/*
 * What each thread did last. The kernel repeats a lookup without saying why, and opens an inode
 * without saying whether by its name, so both are inferred from the thread's request before.
 */
#ifndef TFS_FS_FUSE_HINT_H
#define TFS_FS_FUSE_HINT_H

#include "fs/fuse/inode.h"

/* What the thread's next lookups of a name should get. */
enum tfs_hint {
	TFS_HINT_NONE,
	TFS_HINT_FRESH,	 /* an inode of its own: it was refused one that others use */
	TFS_HINT_ABSENT, /* no placeholder: it is creating the name exclusively */
};

void tfs_hint_set(fuse_req_t req, const char *step, const char *key, enum tfs_hint hint);
enum tfs_hint tfs_hint_get(fuse_req_t req, const char *step, const char *key);

void tfs_hint_note_lookup(fuse_req_t req, const struct tfs_inode *inode);

/*
 * mkstemp() takes a placeholder for somebody's file, and at once tries a name of the same length.
 * Whoever meant to wait or to look would have asked something about the placeholder in between.
 */
void tfs_hint_note_guess(fuse_req_t req, const struct tfs_path *path);
void tfs_hint_note_request(struct tfs_mount *mount, pid_t thread); /* any but a lookup */
bool tfs_hint_is_trying_names(fuse_req_t req, const struct tfs_path *path);

/* For an OPEN: whether it came by /dev/fd or the like, and so means this inode and not its name. */
bool tfs_hint_is_reopening(fuse_req_t req, const struct tfs_inode *inode);

/* Has the kernel look the name up again, and start over with an inode that nobody else has. */
void tfs_reply_stale(fuse_req_t req, struct tfs_inode *inode);

void tfs_hints_finish(struct tfs_mount *mount);

#endif
