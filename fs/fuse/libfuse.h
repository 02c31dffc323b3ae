/* libfuse, loaded at run time so that a node without a mount runs on hosts that lack it. */
#ifndef TFS_FS_FUSE_LIBFUSE_H
#define TFS_FS_FUSE_LIBFUSE_H

#include <fuse_lowlevel.h>

#include "common/why.h"

// clang-format off
#define TFS_LIBFUSE_FUNCTIONS(X) \
	X(add_direntry) \
	X(buf_copy) \
	X(buf_size) \
	X(lowlevel_notify_inval_inode) \
	X(lowlevel_notify_store) \
	X(opt_free_args) \
	X(reply_attr) \
	X(reply_buf) \
	X(reply_create) \
	X(reply_entry) \
	X(reply_err) \
	X(reply_ioctl) \
	X(reply_lock) \
	X(reply_none) \
	X(reply_open) \
	X(reply_readlink) \
	X(reply_statfs) \
	X(reply_write) \
	X(reply_xattr) \
	X(req_ctx) \
	X(req_interrupt_func) \
	X(req_userdata) \
	X(session_destroy) \
	X(session_exited) \
	X(session_fd) \
	X(session_mount) \
	X(session_process_buf) \
	X(session_receive_buf) \
	X(session_unmount) \
	X(set_log_func)
// clang-format on

/* Each member is the function fuse_<member>. */
struct tfs_libfuse {
#define TFS_LIBFUSE_MEMBER(name) __typeof__(fuse_##name) *(name);
	TFS_LIBFUSE_FUNCTIONS(TFS_LIBFUSE_MEMBER)
	/* Spelled out, because from libfuse 3.17 on its header makes a macro of it. */
	struct fuse_session *(*session_new)(struct fuse_args *arguments,
					    const struct fuse_lowlevel_ops *operations, size_t size,
					    void *userdata);
};

extern struct tfs_libfuse tfs_fuse; /* valid once it has been loaded */

int tfs_libfuse_load(struct tfs_why *why);

/*
 * For a file that has nothing to flush. A process that waits in FLUSH for a stuck daemon cannot
 * even be killed, which libfuse 3.10 has no way to prevent.
 */
static inline void tfs_file_skip_flush(struct fuse_file_info *file)
{
#if FUSE_MINOR_VERSION >= 11
	file->noflush = true;
#endif
}

#endif
