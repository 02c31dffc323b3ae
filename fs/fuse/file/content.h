/* What a read-only file holds: a header, and then tensors that stay where they are. */
#ifndef TFS_FS_FUSE_FILE_CONTENT_H
#define TFS_FS_FUSE_FILE_CONTENT_H

#include "fs/fuse/inode.h"

struct tfs_part {
	uint64_t offset; /* in the file */
	struct tfs_block *block;
};

struct tfs_content {
	struct tfs_bytes header;
	const struct tfs_part *parts; /* in order, without gaps */
	size_t part_count;
};

uint64_t tfs_content_size(const struct tfs_content *content);

/* Answers the read, later if it needs a GPU. `content` is used only during the call. */
void tfs_content_read(const struct tfs_content *content, fuse_req_t req, struct tfs_inode *inode,
		      size_t size, uint64_t offset);

#endif
