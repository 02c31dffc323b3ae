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
	struct tfs_block *block = handle->inode->opened->block;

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

	tfs_op_ask(op, &(struct tfs_request){ .verb = TFS_SECURE, .if_id = handle->inode->id },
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

static void start_reading(fuse_req_t req, struct tfs_inode *inode, struct fuse_file_info file)
{
	inode->readers++;
	file.direct_io = inode->mount->uses_direct_io;
	file.keep_cache = inode->cached_id == inode->id;
	file.noflush = true;
	inode->cached_id = inode->id;
	tfs_handle_reply(tfs_handle_create(inode, &reading_ops, sizeof(struct tfs_handle)), req,
			 &file, false);
}

/*
 * mmap() and sendfile() go by the size that the kernel got at the lookup, before the wait. Storing
 * a byte at the true end raises it, and the open then drops that byte with the rest of the cache.
 * This locks a page, which is safe only because an inode without readers has no read under way.
 */
static void tell_size(struct tfs_inode *inode)
{
	struct fuse_bufvec last = FUSE_BUFVEC_INIT(1);

	last.buf[0].mem = "";
	inode->cached_id = 0;
	fuse_lowlevel_notify_store(inode->mount->session, (uintptr_t)inode, (off_t)inode->size - 1,
				   &last, 0);
}

static void show(struct tfs_inode *inode, const struct tfs_outcome *outcome)
{
	struct tfs_opened opened = { tfs_block_ref(outcome->block), outcome->meta,
				     outcome->transport };
	bool is_news = inode->id != outcome->id;

	tfs_inode_show(inode, outcome->id, &outcome->meta);
	inode->opened = tfs_memdup(&opened, sizeof(opened));
	if (is_news && inode->size)
		tell_size(inode);
}

static void on_arrival(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	if (outcome->status) {
		tfs_op_finish_as(op, outcome);
		return;
	}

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

void tfs_reader_open(fuse_req_t req, struct tfs_inode *inode, const struct fuse_file_info *file)
{
	if (tfs_hint_is_reopening(req, inode) && inode->readers) {
		start_reading(req, inode, *file);
		return;
	}

	struct opening *opening = tfs_op_create(inode->mount, req, inode, sizeof(*opening));
	bool waits = !(file->flags & O_NONBLOCK) && !tfs_is_probe(inode->mount, inode->key);

	opening->file = *file;
	tfs_op_ask(&opening->op,
		   &(struct tfs_request){ .verb = TFS_GET, .flags = waits ? 0 : TENSORFS_NO_WAIT },
		   on_arrival);
	tfs_op_allow_interrupt(&opening->op, NULL);
}
