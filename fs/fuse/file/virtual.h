/* Tensors as files of other formats: .npy/<key> and .safetensors. Only the header is made. */
#ifndef TFS_FS_FUSE_FILE_VIRTUAL_H
#define TFS_FS_FUSE_FILE_VIRTUAL_H

#include "fs/fuse/file/content.h"
#include "fs/fuse/handle.h"
#include "fs/fuse/op.h"

/* Zeroed, it is empty. */
struct tfs_virtual_file {
	uint64_t id; /* views of one name and id have the same bytes */
	uint64_t size, mtime_ns;
	struct tfs_buf header;
	struct tfs_buf parts; /* of struct tfs_part, each with a reference */
};

void tfs_virtual_file_add(struct tfs_virtual_file *view, uint64_t offset, struct tfs_block *block);
void tfs_virtual_file_finish(struct tfs_virtual_file *view);

/* The facts to show in its inode. */
struct tfs_meta tfs_virtual_file_meta(const struct tfs_virtual_file *view);
struct tfs_meta tfs_npy_meta(const struct tfs_meta *tensor);

/* safetensors.c: all the tensors of a step, as a safetensors file. */

/* Takes over `view`, which is NULL after an error. */
typedef void tfs_step_file_fn(struct tfs_op *op, struct tfs_virtual_file *view, int err,
			      const char *why);

/* Of the op's step. Unless it `fetches`, no bytes move and the view has no parts. */
void tfs_step_file_gather(struct tfs_op *op, bool fetches, tfs_step_file_fn *done);

#endif
