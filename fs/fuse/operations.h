/* The FUSE operations, by the file that has them. */
#ifndef TFS_FS_FUSE_OPERATIONS_H
#define TFS_FS_FUSE_OPERATIONS_H

#include "fs/fuse/handle.h"
#include "fs/fuse/hint.h"
#include "fs/fuse/op.h"

/* operations.c */
extern const struct fuse_lowlevel_ops tfs_fuse_operations;

/* negotiation.c: answers the INIT in mount->input. libfuse calls the second meanwhile. */
#define TFS_FUSE_WRITE_MAX TFS_MIB
void tfs_fuse_negotiate(struct tfs_mount *mount);
void tfs_fuse_init(void *userdata, struct fuse_conn_info *connection);

/* lookup.c */
void tfs_fuse_lookup(fuse_req_t req, fuse_ino_t parent, const char *name);
void tfs_fuse_getattr(fuse_req_t req, fuse_ino_t number, struct fuse_file_info *file);
void tfs_fuse_access(fuse_req_t req, fuse_ino_t number, int mask);
bool tfs_is_probe(const struct tfs_mount *mount, const char *key);

/* folders.c */
void tfs_fuse_opendir(fuse_req_t req, fuse_ino_t number, struct fuse_file_info *file);
void tfs_fuse_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode);
void tfs_fuse_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name);

/* reader.c */
void tfs_reader_open(fuse_req_t req, struct tfs_inode *inode, const struct fuse_file_info *file);
bool tfs_handle_is_reader(const struct tfs_handle *handle); /* its inode then has `opened` */

/* The steps of such an open, which the views share. If nothing has arrived, the op has ended. */
void tfs_reader_await(struct tfs_op *op, const struct fuse_file_info *file,
		      tfs_answer_fn *on_answer);
bool tfs_reader_has_arrived(struct tfs_op *op, const struct tfs_outcome *outcome);
void tfs_reader_reply(struct tfs_handle *handle, fuse_req_t req, struct fuse_file_info file);

/* Makes all that have the inode open read this version from now on. */
void tfs_reader_switch(struct tfs_inode *inode, const struct tfs_outcome *outcome);

/* locks.c */
void tfs_fuse_getlk(fuse_req_t req, fuse_ino_t number, struct fuse_file_info *file,
		    struct flock *range);
void tfs_fuse_setlk(fuse_req_t req, fuse_ino_t number, struct fuse_file_info *file,
		    struct flock *range, int sleeps);
void tfs_fuse_flock(fuse_req_t req, fuse_ino_t number, struct fuse_file_info *file, int operation);
void tfs_locks_check(struct tfs_handle *handle); /* fails its draft if a lock has been lost */
void tfs_locks_on_flush(struct tfs_handle *handle, uint64_t owner_id);
void tfs_locks_on_release(struct tfs_handle *handle);
void tfs_locks_finish_all(struct tfs_mount *mount);

/* virtual.c */
void tfs_virtual_open(fuse_req_t req, struct tfs_inode *inode, const struct fuse_file_info *file);
void tfs_virtual_list_pins(const struct tfs_handle *handle,
			   struct tfs_pin_list *pins); /* if it is one */

/* symlink.c */
void tfs_fuse_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name);
void tfs_fuse_readlink(fuse_req_t req, fuse_ino_t number);

/* writer.c */
void tfs_writer_open(fuse_req_t req, struct tfs_inode *inode, const struct fuse_file_info *file);
void tfs_writer_create(fuse_req_t req, const struct tfs_path *path, mode_t mode,
		       const struct fuse_file_info *file);
void tfs_writer_truncate(fuse_req_t req, struct tfs_inode *inode, uint64_t size);
void tfs_fuse_fallocate(fuse_req_t req, fuse_ino_t number, int mode, off_t offset, off_t length,
			struct fuse_file_info *file);

/* edit.c */
typedef int tfs_amend_fn(struct tfs_meta *meta, const void *change, struct tfs_why *why);

/* Publishes the key's bytes again with amended facts. `change` is copied. */
void tfs_amend(fuse_req_t req, struct tfs_inode *inode, tfs_amend_fn *amend,
	       struct tfs_bytes change, bool replies_attr);
void tfs_meta_set_attributes(struct tfs_meta *meta, const struct stat *status, int fields);
void tfs_fuse_setattr(fuse_req_t req, fuse_ino_t number, struct stat *status, int fields,
		      struct fuse_file_info *file);
void tfs_fuse_unlink(fuse_req_t req, fuse_ino_t parent, const char *name);
void tfs_fuse_rename(fuse_req_t req, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
		     const char *new_name, unsigned flags);

/* xattr.c */
void tfs_fuse_getxattr(fuse_req_t req, fuse_ino_t number, const char *name, size_t size);
void tfs_fuse_listxattr(fuse_req_t req, fuse_ino_t number, size_t size);
void tfs_fuse_setxattr(fuse_req_t req, fuse_ino_t number, const char *name, const char *value,
		       size_t size, int flags);
void tfs_fuse_removexattr(fuse_req_t req, fuse_ino_t number, const char *name);

/* texts.c: the files of .sys, and .abort */
void tfs_table_open(fuse_req_t req, struct tfs_inode *inode, struct fuse_file_info *file);
void tfs_abort_open(fuse_req_t req, struct tfs_inode *inode, struct fuse_file_info *file,
		    bool is_create);

/* report.c: lets the observer see the open files, until the mount is destroyed. */
void tfs_mount_report_to(struct tfs_mount *mount, struct tfs_observer *observer);

/* ioctl.c */
void tfs_fuse_ioctl(fuse_req_t req, fuse_ino_t number, unsigned command, void *argument,
		    struct fuse_file_info *file, unsigned flags, const void *input,
		    size_t input_size, size_t output_size);

#endif
