/* What the parts of the mount share. */
#ifndef TFS_FS_FUSE_STATE_H
#define TFS_FS_FUSE_STATE_H

#include "common/alloc.h"
#include "fs/fuse/libfuse.h"
#include "fs/fuse/mount.h"
#include <errno.h>

struct tfs_mount {
	const struct tfs_mount_config *config;
	const struct tfs_access *access;
	struct tfs_server *server;
	struct tfs_store *store;
	struct tfs_core *core;
	struct tfs_loop *loop;
	uid_t uid;
	gid_t gid;
	uint64_t started_ns;

	struct fuse_session *session;
	struct fuse_buf input;
	void *input_room; /* that it lies in */
	struct tfs_watch watch;
	bool is_mounted, is_started;
	bool uses_direct_io; /* the kernel can map such files, so no read needs the page cache */

	struct tfs_inode *root;
	struct tfs_table names; /* inodes that the next lookup of their name may be given */
	struct tfs_list inodes, handles, drafts, lock_owners;
	size_t busy;		  /* requests that will yet be answered */
	struct tfs_table threads; /* hint.c's */

	struct tfs_front_end front_end;
};

static inline struct tfs_mount *tfs_mount_of(fuse_req_t req)
{
	return tfs_fuse.req_userdata(req);
}

static inline pid_t tfs_thread_of(fuse_req_t req)
{
	return tfs_fuse.req_ctx(req)->pid;
}

/* A file operation can give only an errno, so its sentence goes to .sys/events. */
void tfs_reply_failure(fuse_req_t req, int err, const char *why);

#endif
