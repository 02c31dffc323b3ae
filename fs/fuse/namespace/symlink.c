/* A symlink is a key whose bytes are its target. */
#include <limits.h>

#include "fs/fuse/operations.h"
#include "fs/store/allocation.h"
#include "tensor/desc.h"

struct linking {
	struct tfs_op op;
	struct tfs_allocation allocation;
	char target[];
};

static void on_published(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	if (outcome->status) {
		tfs_op_finish_as(op, outcome);
		return;
	}

	struct tfs_inode *inode =
		tfs_inode_create(op->mount, TFS_INODE_KEY, op->path.step, op->path.key);

	tfs_inode_show(inode, outcome->id, &outcome->meta);
	tfs_inode_reply_entry(op->req, inode, 0, NULL);
	tfs_inode_unref(inode);
	tfs_op_destroy(op);
}

static void on_allocated(struct tfs_allocation *allocation, struct tfs_block *block, int err,
			 const char *why)
{
	struct linking *linking = tfs_container_of(allocation, struct linking, allocation);

	if (err) {
		tfs_op_finish(&linking->op, err, why);
		return;
	}

	struct tfs_meta meta = {
		.desc = tfs_desc_of_bytes(block->size),
		.mode = 0777,
		.type = TFS_SYMLINK,
		.mtime_ns = tfs_clock_ns(CLOCK_REALTIME),
	};

	memcpy(tfs_block_data(block), linking->target, block->size);
	tfs_op_ask(&linking->op,
		   &(struct tfs_request){ .verb = TFS_PUBLISH,
					  .flags = TENSORFS_EXCLUSIVE,
					  .block = block,
					  .meta = &meta },
		   on_published);
	tfs_block_unref(block);
}

void tfs_fuse_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name)
{
	size_t length = strlen(target);
	struct linking *linking =
		tfs_op_create(tfs_mount_of(req), req, NULL, sizeof(*linking) + length);
	struct tfs_op *op = &linking->op;
	struct tfs_why why;
	int err = tfs_path_to_make(tfs_inode_of(req, parent), name, &op->path, &why);

	if (!err && tfs_key_is_edge(op->path.key))
		err = tfs_fail(&why, -EPERM, "an edge key is a queue, and cannot be a symlink");
	if (err) {
		tfs_op_finish(op, err, why.text);
		return;
	}
	memcpy(linking->target, target, length);

	struct tfs_block *block = tfs_allocate(&linking->allocation, op->mount->store,
					       TENSORFS_HOST, length, on_allocated);

	if (block)
		on_allocated(&linking->allocation, block, 0, "");
}

static void on_target(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	const struct tfs_block *block = outcome->block;
	char target[PATH_MAX] = "";

	if (outcome->status) {
		tfs_op_finish_as(op, outcome);
		return;
	}
	/* It has been replaced since the lookup, which the kernel now repeats. */
	if (outcome->meta.type != TFS_SYMLINK || !block->size || block->size >= sizeof(target)) {
		tfs_op_finish(op, -ESTALE, NULL);
		return;
	}
	memcpy(target, tfs_block_data(block), block->size);
	tfs_fuse.reply_readlink(op->req, target);
	tfs_op_destroy(op);
}

void tfs_fuse_readlink(fuse_req_t req, fuse_ino_t number)
{
	struct tfs_inode *inode = tfs_inode_of(req, number);
	struct tfs_op *op = tfs_op_create(inode->mount, req, inode, sizeof(*op));

	tfs_op_ask(op,
		   &(struct tfs_request){
			   .verb = TFS_GET, .flags = TENSORFS_NO_WAIT, .space = TENSORFS_HOST },
		   on_target);
}
