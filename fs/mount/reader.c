/* Opening a key to read it, which is the rendezvous, and reading it. */
#include "fs/mount/operations.h"

struct opening {
	struct tfs_op op;
	struct fuse_file_info file;
};

struct gpu_read {
	struct tfs_op op;
	struct tfs_job job;
	struct tfs_block *block;
	uint64_t offset;
	size_t size;
	int err;
	struct tfs_why why;
	void *bytes;
};

static void run_gpu_read(struct tfs_job *job)
{
	struct gpu_read *read = tfs_container_of(job, struct gpu_read, job);

	read->err = tfs_block_read(read->block, read->offset, read->size, read->bytes, &read->why);
}

static void finish_gpu_read(struct tfs_job *job)
{
	struct gpu_read *read = tfs_container_of(job, struct gpu_read, job);
	struct tfs_op *op = &read->op;

	if (read->err)
		tfs_reply_failure(op->req,
				  tfs_path_explain(op->mount, &op->path, read->err, &read->why),
				  read->why.text);
	else
		fuse_reply_buf(op->req, read->bytes, read->size);
	tfs_block_unref(read->block);
	free(read->bytes);
	tfs_op_destroy(op);
}

static void read_tensor(struct tfs_handle *handle, fuse_req_t req, size_t size, uint64_t offset)
{
	struct tfs_block *block = ((struct tfs_reading *)handle)->block;

	if (block->pool->gpu == TFS_HOST || offset >= block->size) {
		tfs_reply_part(req, (struct tfs_bytes){ tfs_block_data(block), block->size }, size,
			       offset);
		return;
	}

	struct gpu_read *read =
		tfs_op_create(handle->inode->mount, req, handle->inode, sizeof(*read));

	read->block = tfs_block_ref(block);
	read->offset = offset;
	read->size = tfs_min(size, block->size - offset);
	read->bytes = tfs_realloc(NULL, read->size);
	tfs_workers_submit(read->op.mount->node->workers, &read->job, run_gpu_read,
			   finish_gpu_read);
}

static void sync_tensor(struct tfs_handle *handle, fuse_req_t req)
{
	struct tfs_op *op = tfs_op_create(handle->inode->mount, req, handle->inode, sizeof(*op));

	tfs_op_ask(op,
		   &(struct tfs_request){ .verb = TFS_SECURE,
					  .if_id = ((struct tfs_reading *)handle)->id },
		   tfs_op_finish_as);
	tfs_op_allow_interrupt(op, NULL);
}

static void close_tensor(struct tfs_handle *handle, bool is_clean)
{
	handle->inode->readers--;
	tfs_block_unref(((struct tfs_reading *)handle)->block);
}

static const struct tfs_handle_ops reading_ops = {
	read_tensor, tfs_handle_refuse_write, tfs_handle_succeed, sync_tensor, close_tensor,
};

const struct tfs_reading *tfs_reading_of(const struct tfs_handle *handle)
{
	return handle->ops == &reading_ops ? (const struct tfs_reading *)handle : NULL;
}

static void start_reading(struct opening *opening, const struct tfs_outcome *outcome)
{
	struct tfs_inode *inode = opening->op.inode;
	struct tfs_reading *reading = tfs_handle_create(inode, &reading_ops, sizeof(*reading));

	reading->block = tfs_block_ref(outcome->block);
	reading->id = outcome->id;
	reading->desc = outcome->meta.desc;
	reading->transport = outcome->transport;
	tfs_inode_show(inode, outcome->id, &outcome->meta);
	inode->readers++;
	opening->file.direct_io = inode->mount->uses_direct_io;
	opening->file.keep_cache = inode->cached_id == outcome->id;
	opening->file.noflush = true;
	inode->cached_id = outcome->id;
	tfs_handle_reply(&reading->handle, opening->op.req, &opening->file, false);
}

static void on_arrival(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	if (outcome->status) {
		tfs_op_finish_as(op, outcome);
		return;
	}
	if (tfs_inode_can_show(op->inode, outcome->id))
		start_reading((struct opening *)op, outcome);
	else
		tfs_inode_reply_stale(op->req, op->inode);
	tfs_op_destroy(op);
}

void tfs_reader_open(fuse_req_t req, struct tfs_inode *inode, const struct fuse_file_info *file)
{
	struct opening *opening = tfs_op_create(inode->mount, req, inode, sizeof(*opening));
	bool waits = !(file->flags & O_NONBLOCK) && !tfs_is_probe(inode->mount, inode->key);

	opening->file = *file;
	tfs_op_ask(&opening->op,
		   &(struct tfs_request){ .verb = TFS_GET, .flags = waits ? 0 : TENSORFS_NO_WAIT },
		   on_arrival);
	tfs_op_allow_interrupt(&opening->op, NULL);
}
