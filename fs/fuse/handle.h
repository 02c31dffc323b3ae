/* An open file or folder. Each kind has its own operations, behind one table. */
#ifndef TFS_FS_FUSE_HANDLE_H
#define TFS_FS_FUSE_HANDLE_H

#include "fs/fuse/inode.h"

struct tfs_handle;

/* Each but `close` answers the request, now or later. */
struct tfs_handle_ops {
	void (*read)(struct tfs_handle *handle, fuse_req_t req, size_t size, uint64_t offset);
	void (*write)(struct tfs_handle *handle, fuse_req_t req, struct fuse_bufvec *data,
		      uint64_t offset, const struct fuse_file_info *file);
	void (*flush)(struct tfs_handle *handle, fuse_req_t req);
	void (*sync)(struct tfs_handle *handle, fuse_req_t req);

	/*
	 * Lets go of what it holds. It is not clean if the mount is going while the file is open.
	 */
	void (*close)(struct tfs_handle *handle, bool is_clean);
};

/* Must be the first member of whatever extends it. */
struct tfs_handle {
	const struct tfs_handle_ops *ops;
	struct tfs_list link;
	struct tfs_inode *inode; /* referenced */
	pid_t opener;		 /* a thread */
};

void *tfs_handle_create(struct tfs_inode *inode, const struct tfs_handle_ops *ops, size_t size);
void tfs_handle_destroy(struct tfs_handle *handle, bool is_clean);

/* Answers an open or a create. Destroys the handle if the caller has gone meanwhile. */
void tfs_handle_reply(struct tfs_handle *handle, fuse_req_t req, struct fuse_file_info *file,
		      bool is_create);

static inline struct tfs_handle *tfs_handle_of(const struct fuse_file_info *file)
{
	return (struct tfs_handle *)(uintptr_t)file->fh;
}

/* For the kinds that have nothing to do. */
void tfs_handle_refuse_write(struct tfs_handle *handle, fuse_req_t req, struct fuse_bufvec *data,
			     uint64_t offset, const struct fuse_file_info *file);
void tfs_handle_succeed(struct tfs_handle *handle, fuse_req_t req);

/* Answers a read from memory. */
void tfs_reply_part(fuse_req_t req, struct tfs_bytes whole, size_t size, uint64_t offset);

/* Copies a write's data out of the request. */
int tfs_take_data(struct fuse_bufvec *data, void *to, size_t size);

#endif
