/* Tensors as files of other formats: .npy/<key> and .safetensors. Only the header is made. */
#ifndef TFS_FS_FUSE_FILE_VIRTUAL_H
#define TFS_FS_FUSE_FILE_VIRTUAL_H

#include "fs/fuse/file/content.h"
#include "fs/fuse/handle.h"
#include "fs/fuse/op.h"

/* Zeroed, it is empty. */
struct tfs_file_view {
	uint64_t id; /* views of one name and id have the same bytes */
	uint64_t size, mtime_ns;
	struct tfs_buf header;
	struct tfs_buf parts; /* of struct tfs_part, each with a reference */
};

void tfs_file_view_add(struct tfs_file_view *view, uint64_t offset, struct tfs_block *block);
void tfs_file_view_finish(struct tfs_file_view *view);

/* The facts to show in its inode. */
struct tfs_meta tfs_file_view_meta(const struct tfs_file_view *view);
struct tfs_meta tfs_npy_meta(const struct tfs_meta *tensor);

void tfs_virtual_open(fuse_req_t req, struct tfs_inode *inode, const struct fuse_file_info *file);
struct tfs_content
tfs_virtual_content(const struct tfs_handle *handle); /* empty if it is no view */

/* bundle.c: all the tensors of a step, as a safetensors file. */

/* Takes over `view`, which is NULL after an error. */
typedef void tfs_step_file_fn(struct tfs_op *op, struct tfs_file_view *view, int err,
			      const char *why);

/* Of the op's step. Unless it `fetches`, no bytes move and the view has no parts. */
void tfs_step_file_gather(struct tfs_op *op, bool fetches, tfs_step_file_fn *done);

#endif
