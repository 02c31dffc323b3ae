/* The table of operations, and those that only pass a request on or turn it down. */
#include "fs/fuse/operations.h"

static void on_forget(fuse_req_t req, fuse_ino_t number, uint64_t lookups)
{
	tfs_inode_forget(tfs_inode_of(req, number), lookups);
	tfs_fuse.reply_none(req);
}

static void on_open(fuse_req_t req, fuse_ino_t number, struct fuse_file_info *file)
{
	struct tfs_inode *inode = tfs_inode_of(req, number);

	if (inode->kind == TFS_INODE_TABLE)
		tfs_table_open(req, inode, file);
	else if (inode->kind == TFS_INODE_ABORT)
		tfs_abort_open(req, inode, file, false);
	else if (tfs_inode_is_virtual(inode))
		tfs_virtual_open(req, inode, file);
	else if (inode->draft || (file->flags & O_ACCMODE) != O_RDONLY)
		tfs_writer_open(req, inode, file);
	else
		tfs_reader_open(req, inode, file);
}

static void on_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
		      struct fuse_file_info *file)
{
	struct tfs_inode *folder = tfs_inode_of(req, parent);
	struct tfs_path path;
	struct tfs_why why;

	if (folder->kind == TFS_INODE_STEP && !strcmp(name, ".abort")) {
		struct tfs_inode *inode =
			tfs_inode_get(folder->mount, TFS_INODE_ABORT, folder->step, "");

		tfs_abort_open(req, inode, file, true);
		tfs_inode_unref(inode);
		return;
	}

	int err = tfs_path_to_make(folder, name, &path, &why);

	if (err)
		tfs_reply_failure(req, err, why.text);
	else
		tfs_writer_create(req, &path, mode, file);
}

static void on_read(fuse_req_t req, fuse_ino_t number, size_t size, off_t offset,
		    struct fuse_file_info *file)
{
	tfs_handle_of(file)->ops->read(tfs_handle_of(file), req, size, (uint64_t)offset);
}

static void on_write(fuse_req_t req, fuse_ino_t number, struct fuse_bufvec *data, off_t offset,
		     struct fuse_file_info *file)
{
	tfs_handle_of(file)->ops->write(tfs_handle_of(file), req, data, (uint64_t)offset, file);
}

static void on_flush(fuse_req_t req, fuse_ino_t number, struct fuse_file_info *file)
{
	struct tfs_handle *handle = tfs_handle_of(file);

	tfs_locks_check(handle);
	handle->ops->flush(handle, req);
	tfs_locks_on_flush(handle, file->lock_owner);
}

static void on_fsync(fuse_req_t req, fuse_ino_t number, int data_only, struct fuse_file_info *file)
{
	tfs_handle_of(file)->ops->sync(tfs_handle_of(file), req);
}

static void on_release(fuse_req_t req, fuse_ino_t number, struct fuse_file_info *file)
{
	tfs_locks_on_release(tfs_handle_of(file));
	tfs_handle_destroy(tfs_handle_of(file), true);
	tfs_fuse.reply_err(req, 0);
}

static void on_statfs(fuse_req_t req, fuse_ino_t number)
{
	const struct tfs_pool *pool = tfs_mount_of(req)->store->memory.pools[TENSORFS_HOST];
	uint64_t free_blocks = (pool->capacity - pool->extents.used) / TENSORFS_ALIGNMENT;
	struct statvfs status = {
		.f_bsize = TFS_MIB,
		.f_frsize = TENSORFS_ALIGNMENT,
		.f_blocks = pool->capacity / TENSORFS_ALIGNMENT,
		.f_bfree = free_blocks,
		.f_bavail = free_blocks,
		.f_files = pool->block_count + free_blocks,
		.f_ffree = free_blocks,
		.f_namemax = TENSORFS_KEY_MAX,
	};

	tfs_fuse.reply_statfs(req, &status);
}

static void on_link(fuse_req_t req, fuse_ino_t number, fuse_ino_t parent, const char *name)
{
	tfs_fuse.reply_err(req, EPERM);
}

static void on_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
	tfs_fuse.reply_err(req, EPERM);
}

const struct fuse_lowlevel_ops tfs_fuse_operations = {
	.init = tfs_fuse_init,
	.lookup = tfs_fuse_lookup,
	.forget = on_forget,
	.getattr = tfs_fuse_getattr,
	.setattr = tfs_fuse_setattr,
	.access = tfs_fuse_access,
	.statfs = on_statfs,
	.mkdir = tfs_fuse_mkdir,
	.rmdir = tfs_fuse_rmdir,
	.opendir = tfs_fuse_opendir,
	.readdir = on_read,
	.releasedir = on_release,
	.symlink = tfs_fuse_symlink,
	.readlink = tfs_fuse_readlink,
	.create = on_create,
	.open = on_open,
	.read = on_read,
	.write_buf = on_write,
	.fallocate = tfs_fuse_fallocate,
	.flush = on_flush,
	.fsync = on_fsync,
	.release = on_release,
	.unlink = tfs_fuse_unlink,
	.rename = tfs_fuse_rename,
	.getxattr = tfs_fuse_getxattr,
	.setxattr = tfs_fuse_setxattr,
	.listxattr = tfs_fuse_listxattr,
	.removexattr = tfs_fuse_removexattr,
	.ioctl = tfs_fuse_ioctl,
	.getlk = tfs_fuse_getlk,
	.setlk = tfs_fuse_setlk,
	.flock = tfs_fuse_flock,
	.link = on_link,
	.mknod = on_mknod,
};
