/* Opening a key to read it, which is the rendezvous, and reading it. */
#include "fs/fuse/file/content.h"
#include "fs/fuse/operations.h"

struct opening {
	struct tfs_op op;
	struct fuse_file_info file;
};

static void read_tensor(struct tfs_handle *handle, fuse_req_t req, size_t size, uint64_t offset)
{
	struct tfs_part whole = { .block = handle->inode->opened->block };

	tfs_content_read(&(struct tfs_content){ .parts = &whole, .part_count = 1 }, req,
			 handle->inode, size, offset);
}

static void sync_tensor(struct tfs_handle *handle, fuse_req_t req)
{
	struct tfs_op *op = tfs_op_create(handle->inode->mount, req, handle->inode, sizeof(*op));

	tfs_op_ask(op,
		   &(struct tfs_request){ .verb = TFS_WAIT_REPLICAS, .if_id = handle->inode->id },
		   tfs_op_finish_as);
	tfs_op_allow_interrupt(op, NULL);
}

static void close_tensor(struct tfs_handle *handle, bool is_clean)
{
	struct tfs_inode *inode = handle->inode;

	if (--inode->readers)
		return;
	tfs_block_unref(inode->opened->block);
	free(inode->opened);
	inode->opened = NULL;
}

static const struct tfs_handle_ops reading_ops = {
	read_tensor, tfs_handle_refuse_write, tfs_handle_succeed, sync_tensor, close_tensor,
};

bool tfs_handle_is_reader(const struct tfs_handle *handle)
{
	return handle->ops == &reading_ops;
}

void tfs_reader_reply(struct tfs_handle *handle, fuse_req_t req, struct fuse_file_info file)
{
	struct tfs_inode *inode = handle->inode;

	inode->readers++;
	file.direct_io = inode->mount->uses_direct_io;
	file.keep_cache = inode->cached_id == inode->id;
	tfs_file_skip_flush(&file);
	inode->cached_id = inode->id;
	tfs_handle_reply(handle, req, &file, false);
}

static void start_reading(fuse_req_t req, struct tfs_inode *inode, struct fuse_file_info file)
{
	tfs_reader_reply(tfs_handle_create(inode, &reading_ops, sizeof(struct tfs_handle)), req,
			 file);
}

static void show(struct tfs_inode *inode, const struct tfs_outcome *outcome)
{
	struct tfs_opened opened = { tfs_block_ref(outcome->block), outcome->meta,
				     outcome->transport };

	tfs_inode_show_opened(inode, outcome->id, &outcome->meta);
	inode->opened = tfs_memdup(&opened, sizeof(opened));
}

void tfs_reader_switch(struct tfs_inode *inode, const struct tfs_outcome *outcome)
{
	tfs_block_unref(inode->opened->block);
	*inode->opened = (struct tfs_opened){ tfs_block_ref(outcome->block), outcome->meta,
					      outcome->transport };
	tfs_inode_show(inode, outcome->id, &outcome->meta);
	inode->cached_id = 0;
}

bool tfs_reader_has_arrived(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	if (outcome->status) {
		tfs_op_finish_as(op, outcome);
		return false;
	}
	if (outcome->meta.type == TFS_FILE)
		return true;

	/* What it waited for is a symlink, which the kernel follows when it looks again. */
	tfs_reply_stale(op->req, op->inode);
	tfs_op_destroy(op);
	return false;
}

static void on_arrival(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	if (!tfs_reader_has_arrived(op, outcome))
		return;

	struct tfs_inode *inode = op->inode;

	if (!inode->readers && !inode->draft)
		show(inode, outcome);

	/* Its readers may have the same value, but in memory other than the step now asks for. */
	if (inode->opened && inode->id == outcome->id &&
	    inode->opened->block->pool == outcome->block->pool)
		start_reading(op->req, inode, ((struct opening *)op)->file);
	else
		tfs_reply_stale(op->req, inode);
	tfs_op_destroy(op);
}

void tfs_reader_await(struct tfs_op *op, const struct fuse_file_info *file,
		      tfs_answer_fn *on_answer)
{
	bool waits = !(file->flags & O_NONBLOCK) && !tfs_is_probe(op->mount, op->path.key);

	tfs_op_ask(op,
		   &(struct tfs_request){ .verb = TFS_GET, .flags = waits ? 0 : TENSORFS_NO_WAIT },
		   on_answer);
	tfs_op_allow_interrupt(op, NULL);
}

void tfs_reader_open(fuse_req_t req, struct tfs_inode *inode, const struct fuse_file_info *file)
{
	if (tfs_hint_is_reopening(req, inode) && inode->readers) {
		start_reading(req, inode, *file);
		return;
	}

	struct opening *opening = tfs_op_create(inode->mount, req, inode, sizeof(*opening));

	opening->file = *file;
	tfs_reader_await(&opening->op, file, on_arrival);
}
