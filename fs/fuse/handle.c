#include "fs/fuse/handle.h"

#include "fs/fuse/hint.h"

void *tfs_handle_create(struct tfs_inode *inode, const struct tfs_handle_ops *ops, size_t size)
{
	struct tfs_handle *handle = tfs_alloc(size);

	handle->ops = ops;
	handle->inode = tfs_inode_ref(inode);
	tfs_list_append(&inode->mount->handles, &handle->link);
	return handle;
}

void tfs_handle_destroy(struct tfs_handle *handle, bool is_clean)
{
	handle->ops->close(handle, is_clean);
	tfs_list_remove(&handle->link);
	tfs_inode_unref(handle->inode);
	free(handle);
}

void tfs_handle_reply(struct tfs_handle *handle, fuse_req_t req, struct fuse_file_info *file,
		      bool is_create)
{
	file->fh = (uintptr_t)handle;
	handle->opener = tfs_thread_of(req);
	tfs_hint_set(req, handle->inode->step, handle->inode->key, TFS_HINT_NONE);
	if (is_create ? !tfs_inode_reply_entry(req, handle->inode, 0, file)
		      : tfs_fuse.reply_open(req, file) != 0)
		tfs_handle_destroy(handle, false);
}

void tfs_handle_refuse_write(struct tfs_handle *handle, fuse_req_t req, struct fuse_bufvec *data,
			     uint64_t offset, const struct fuse_file_info *file)
{
	tfs_fuse.reply_err(req, EBADF);
}

void tfs_handle_succeed(struct tfs_handle *handle, fuse_req_t req)
{
	tfs_fuse.reply_err(req, 0);
}

void tfs_reply_part(fuse_req_t req, struct tfs_bytes whole, size_t size, uint64_t offset)
{
	if (offset >= whole.size)
		tfs_fuse.reply_buf(req, NULL, 0);
	else
		tfs_fuse.reply_buf(req, (const char *)whole.data + offset,
				   tfs_min(size, whole.size - offset));
}

int tfs_take_data(struct fuse_bufvec *data, void *to, size_t size)
{
	struct fuse_bufvec target = FUSE_BUFVEC_INIT(size);

	target.buf[0].mem = to;
	return tfs_fuse.buf_copy(&target, data, 0) == (ssize_t)size ? 0 : -EIO;
}
