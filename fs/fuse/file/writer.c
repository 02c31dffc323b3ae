/* Creating and opening files to write them, and what can then be done with them. */
#include "fs/fuse/draft.h"
#include "fs/fuse/operations.h"

/* A close this soon after the last one adds nothing at the home. */
#define PENDING_REFRESH_MS 20

struct writing {
	struct tfs_handle handle;
	struct tfs_draft *draft;
};

struct opening {
	struct tfs_op op;
	struct fuse_file_info file;
	struct tfs_draft *draft;
};

/* A read, write or truncation that waits for its turn. */
struct access {
	struct tfs_op op;
	struct tfs_turn turn;
	uint64_t offset; /* of a read; the new size, for a truncation */
	size_t size;
	void *bytes;
	struct fuse_file_info file; /* of an open that truncates */
};

static struct tfs_draft *draft_of(struct tfs_handle *handle)
{
	return ((struct writing *)handle)->draft;
}

static struct access *access_of(struct tfs_turn *turn)
{
	return tfs_container_of(turn, struct access, turn);
}

static void reply_bytes(fuse_req_t req, const struct tfs_draft *draft, size_t size, uint64_t offset)
{
	tfs_reply_part(req,
		       (struct tfs_bytes){ draft->size ? tfs_block_data(draft->block) : NULL,
					   draft->size },
		       size, offset);
}

static void run_read(struct tfs_turn *turn, struct tfs_draft *draft, int err)
{
	struct access *access = access_of(turn);

	if (err)
		tfs_fuse.reply_err(access->op.req, -err);
	else
		reply_bytes(access->op.req, draft, access->size, access->offset);
	tfs_op_destroy(&access->op);
}

static void read_draft(struct tfs_handle *handle, fuse_req_t req, size_t size, uint64_t offset)
{
	struct access *access = tfs_op_create(handle->inode->mount, req, NULL, sizeof(*access));

	access->turn.run = run_read;
	access->offset = offset;
	access->size = size;
	tfs_draft_queue_turn(draft_of(handle), &access->turn);
}

static void finish_write(fuse_req_t req, struct tfs_draft *draft, const struct tfs_turn *turn,
			 int err)
{
	if (err) {
		tfs_fuse.reply_err(req, -tfs_draft_fail(draft, err, "a write failed"));
		return;
	}
	draft->size = tfs_max(draft->size, turn->end);
	tfs_draft_note_write(draft, turn->start, turn->end);
	tfs_draft_touch(draft);
	tfs_fuse.reply_write(req, turn->end - turn->start);
}

static void run_write(struct tfs_turn *turn, struct tfs_draft *draft, int err)
{
	struct access *access = access_of(turn);

	if (!err)
		memcpy(tfs_block_data(draft->block) + turn->start, access->bytes,
		       turn->end - turn->start);
	finish_write(access->op.req, draft, turn, err);
	free(access->bytes);
	tfs_op_destroy(&access->op);
}

static void write_draft(struct tfs_handle *handle, fuse_req_t req, struct fuse_bufvec *data,
			uint64_t offset, const struct fuse_file_info *file)
{
	struct tfs_draft *draft = draft_of(handle);
	size_t size = tfs_fuse.buf_size(data);

	/* The kernel's idea of the end may be from before the open waited for a newer version. */
	uint64_t start = file->flags & O_APPEND && !file->writepage ? draft->size : offset;
	struct tfs_turn turn = { .start = start, .end = start + size, .run = run_write };

	/* A mapping outlives its descriptor's close, and is written back as its process dies. */
	if (file->writepage)
		tfs_draft_check_writers(draft, TFS_ANY_WRITER, true);
	else
		tfs_draft_add_writer(draft, tfs_thread_of(req));
	if (!size) {
		tfs_fuse.reply_write(req, 0);
	} else if (tfs_draft_try_turn(draft, &turn)) {
		finish_write(req, draft, &turn,
			     tfs_take_data(data, tfs_block_data(draft->block) + start, size));
	} else {
		struct access *access = tfs_op_create(draft->mount, req, NULL, sizeof(*access));

		access->turn = turn;
		access->bytes = tfs_realloc(NULL, size);
		if (tfs_take_data(data, access->bytes, size))
			tfs_draft_fail(draft, -EIO, "a write failed");
		tfs_draft_queue_turn(draft, &access->turn);
	}
}

/* Whoever opened it may close it for good now, and no later call could give the error. */
static int check_shape(const struct tfs_draft *draft, fuse_req_t req)
{
	const pid_t *opener = (const void *)draft->openers.data;
	struct tensorfs_desc desc;

	if (!draft->size || !tfs_draft_describe(draft, &desc, NULL))
		return 0;
	return opener && *opener == tfs_proc_process(tfs_thread_of(req)) ? -EINVAL : 0;
}

static void on_pending(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	struct tfs_draft *draft = op->inode->draft;

	if (op->request.claim != draft->claim)
		tfs_core_unclaim(op->mount->core,
				 op->request.claim); /* renamed or failed meanwhile */
	else if (outcome->status)
		tfs_draft_fail(draft, outcome->status, outcome->why);
	tfs_op_finish(op, draft->err ? draft->err : check_shape(draft, op->req), NULL);
}

/* Whoever syncs a file and closes it goes on to tell others that it is safe, by any means. */
static void await_copies(struct tfs_op *op, struct tfs_draft *draft)
{
	if (draft->err || draft->is_unlinked) {
		tfs_op_finish(op, draft->err, NULL);
		return;
	}
	tfs_path_of(draft->inode, &op->path);
	tfs_op_ask(op, &(struct tfs_request){ .verb = TFS_WAIT_REPLICAS, .if_id = draft->base_id },
		   tfs_op_finish_if_gone);
	tfs_op_allow_interrupt(op, NULL);
}

static bool wants_copies(const struct tfs_draft *draft)
{
	return !tfs_key_is_edge(draft->inode->key) &&
	       tfs_step_setting(tfs_core_step(draft->mount->core, draft->inode->step),
				TFS_SETTING_COPIES, draft->mount->store->config->copies) > 1;
}

/* Any close may be the last, and only RELEASE tells, which comes after close() has returned. */
static void flush_draft(struct tfs_handle *handle, fuse_req_t req)
{
	struct tfs_draft *draft = draft_of(handle);

	if (!draft->is_dirty || draft->is_unlinked) {
		tfs_fuse.reply_err(req, -draft->err);
		return;
	}
	tfs_draft_check_writers(draft, tfs_thread_of(req),
				!draft->mount->uid ||
					draft->mount->uid == tfs_fuse.req_ctx(req)->uid);
	tfs_draft_check_step(draft);
	if (draft->err)
		tfs_fuse.reply_err(req, -draft->err);
	else if (draft->is_synced && wants_copies(draft))
		tfs_draft_commit(draft, 0,
				 tfs_op_create(draft->mount, req, NULL, sizeof(struct tfs_op)),
				 await_copies);
	else if (draft->pending_since_ms &&
		 tfs_now_ms() < draft->pending_since_ms + PENDING_REFRESH_MS)
		tfs_fuse.reply_err(req, -check_shape(draft, req));
	else
		tfs_draft_claim(
			draft,
			tfs_op_create(draft->mount, req, handle->inode, sizeof(struct tfs_op)),
			TFS_PENDING, on_pending);
}

static void sync_draft(struct tfs_handle *handle, fuse_req_t req)
{
	draft_of(handle)->is_synced = true;
	tfs_fuse.reply_err(req, -draft_of(handle)->err);
}

static void close_draft(struct tfs_handle *handle, bool is_clean)
{
	struct tfs_draft *draft = draft_of(handle);

	if (handle->inode != draft->inode && !--handle->inode->guests)
		handle->inode->draft = NULL;
	if (!is_clean && draft->users == 1 && draft->is_dirty)
		tfs_draft_fail(draft, -ECANCELED, "it was never closed");
	tfs_draft_leave(draft);
}

/* Takes over one user of the draft. */
static void start_writing(fuse_req_t req, struct tfs_draft *draft, struct tfs_inode *inode,
			  struct fuse_file_info file, bool is_create)
{
	static const struct tfs_handle_ops ops = { read_draft, write_draft, flush_draft, sync_draft,
						   close_draft };
	struct writing *writing = tfs_handle_create(inode, &ops, sizeof(*writing));
	int access = file.flags & O_ACCMODE;

	writing->draft = draft;
	if (inode != draft->inode) {
		inode->draft = draft;
		inode->guests++;
	}

	/* It has emptied the file already, or may write by a mapping, which would not show who. */
	if (is_create || file.flags & O_TRUNC || access == O_RDWR)
		tfs_draft_add_writer(draft, tfs_thread_of(req));
	else if (access == O_WRONLY)
		tfs_draft_add_opener(draft, tfs_thread_of(req));

	/* What is opened only to write cannot be mapped, so it never needs the page cache. */
	file.direct_io = draft->mount->uses_direct_io || access == O_WRONLY;
	tfs_handle_reply(&writing->handle, req, &file, is_create);
}

static void cut(struct tfs_draft *draft, uint64_t size)
{
	if (!size) {
		tfs_block_unref(draft->block);
		draft->block = NULL;
	}
	if (size < draft->size || !size)
		draft->written_from = tfs_min(draft->written_from, size);
	draft->size = size;
	tfs_draft_touch(draft);
}

static void run_truncate(struct tfs_turn *turn, struct tfs_draft *draft, int err)
{
	struct tfs_op *op = &access_of(turn)->op;

	if (!err)
		cut(draft, turn->end);
	if (op != draft->truncation)
		tfs_op_finish_with_attr(op, err);
	tfs_draft_leave(draft);
}

/* Takes over one user of the draft. */
static void truncate_draft(struct access *access, struct tfs_draft *draft)
{
	access->turn = (struct tfs_turn){ .start = access->offset,
					  .end = access->offset,
					  .truncates = true,
					  .run = run_truncate };
	tfs_draft_queue_turn(draft, &access->turn);
}

static void run_open_truncating(struct tfs_turn *turn, struct tfs_draft *draft, int err)
{
	struct access *access = access_of(turn);

	cut(draft, 0);
	start_writing(access->op.req, draft, access->op.inode, access->file, false);
	tfs_op_destroy(&access->op);
}

static bool only_adds(const struct fuse_file_info *file)
{
	return (file->flags & O_ACCMODE) == O_WRONLY && !(file->flags & (O_TRUNC | O_EXCL));
}

/* Those who append to one key on one node share a draft, as they would share a file on a disk. */
static struct tfs_draft *draft_to_share(struct tfs_mount *mount, const struct tfs_path *path,
					const struct fuse_file_info *file)
{
	struct tfs_draft *draft = only_adds(file) && !tfs_key_is_edge(path->key)
					  ? tfs_draft_find(mount, path, TFS_ANY_WRITER)
					  : NULL;

	if (draft)
		draft->users++;
	return draft;
}

static void join_draft(fuse_req_t req, struct tfs_inode *inode, const struct fuse_file_info *file)
{
	struct tfs_draft *draft = inode->draft;
	bool is_welcome = tfs_hint_is_reopening(req, inode) ||
			  (!tfs_key_is_edge(inode->key) &&
			   (only_adds(file) ||
			    tfs_draft_has_opener(draft, tfs_proc_process(tfs_thread_of(req)))));

	if (draft->truncation || !is_welcome) {
		tfs_reply_stale(req, inode);
		return;
	}
	draft->users++;
	if (!(file->flags & O_TRUNC)) {
		start_writing(req, draft, inode, *file, false);
		return;
	}

	struct access *access = tfs_op_create(draft->mount, req, inode, sizeof(*access));

	access->turn.run = run_open_truncating;
	access->file = *file;
	tfs_draft_queue_turn(draft, &access->turn);
}

/* For an open that makes a file only because there is none, as `touch` does. */
static struct tfs_draft *start_empty(struct tfs_inode *inode)
{
	struct tfs_draft *draft = tfs_draft_create(inode, NULL);

	draft->is_only_created = !tfs_key_is_edge(inode->key);
	tfs_draft_note_commit(draft);
	return draft;
}

/* Starts a draft from the version that has arrived. NULL means that the op has been answered. */
static struct tfs_draft *draft_from(struct tfs_op *op, const struct tfs_outcome *outcome,
				    bool may_be_absent)
{
	if (outcome->status && !(may_be_absent && outcome->status == -ENOENT)) {
		tfs_reply_failure(op->req, outcome->status, outcome->why);
		return NULL;
	}
	if (op->inode->readers || op->inode->draft || outcome->meta.type != TFS_FILE) {
		tfs_reply_stale(op->req, op->inode);
		return NULL;
	}
	return outcome->status ? start_empty(op->inode) : tfs_draft_create(op->inode, outcome);
}

static void on_base(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	const struct fuse_file_info *file = &((struct opening *)op)->file;
	bool is_free = !op->inode->readers && !op->inode->draft &&
		       (!outcome->status || outcome->status == -ENOENT);
	struct tfs_draft *draft = is_free ? draft_to_share(op->mount, &op->path, file) : NULL;

	if (draft)
		tfs_inode_unname(op->inode);
	else
		draft = draft_from(op, outcome, true);
	if (draft)
		start_writing(op->req, draft, op->inode, *file, false);
	tfs_op_destroy(op);
}

/* A key that was there at the lookup is waited for if it is pending, so no append is lost. */
static void fetch_base(struct tfs_op *op, tfs_answer_fn *on_answer)
{
	bool was_there = op->inode->id && !op->inode->floats_until_ms;

	tfs_op_ask(op,
		   &(struct tfs_request){ .verb = TFS_GET,
					  .space = TENSORFS_HOST,
					  .flags = was_there ? 0 : TENSORFS_NO_WAIT },
		   on_answer);
	tfs_op_allow_interrupt(op, NULL);
}

static bool may_write(fuse_req_t req, struct tfs_inode *inode)
{
	struct tfs_path path;
	struct tfs_why why;
	int err = tfs_core_may_publish(inode->mount->core, inode->step, inode->key, &why);

	/* Anyone may be between looking this inode up and asking for its size. */
	bool is_shared = inode->readers || inode->is_named;

	tfs_path_of(inode, &path);
	if (err)
		tfs_reply_failure(req, tfs_path_explain(inode->mount, &path, err, &why), why.text);
	else if (is_shared)
		tfs_reply_stale(req, inode);
	return !err && !is_shared;
}

void tfs_writer_open(fuse_req_t req, struct tfs_inode *inode, const struct fuse_file_info *file)
{
	if (!inode->draft && !may_write(req, inode))
		return;
	if (inode->draft) {
		join_draft(req, inode, file);
	} else if (file->flags & O_TRUNC || tfs_key_is_edge(inode->key)) {
		start_writing(req, tfs_draft_create(inode, NULL), inode, *file, false);
	} else {
		struct opening *opening = tfs_op_create(inode->mount, req, inode, sizeof(*opening));

		opening->file = *file;
		fetch_base(&opening->op, on_base);
	}
}

static void on_base_to_truncate(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	struct tfs_draft *draft = draft_from(op, outcome, false);

	if (!draft) {
		tfs_op_destroy(op);
		return;
	}
	draft->truncation = op;
	truncate_draft((struct access *)op, draft);
}

void tfs_writer_truncate(fuse_req_t req, struct tfs_inode *inode, uint64_t size)
{
	if (!inode->draft && !may_write(req, inode))
		return;

	struct access *access = tfs_op_create(inode->mount, req, inode, sizeof(*access));

	access->offset = size;
	if (inode->draft) {
		inode->draft->users++;
		truncate_draft(access, inode->draft);
	} else {
		fetch_base(&access->op, on_base_to_truncate);
	}
}

static void run_allocate(struct tfs_turn *turn, struct tfs_draft *draft, int err)
{
	if (!err && turn->end > draft->size)
		cut(draft, turn->end);
	tfs_op_finish(&access_of(turn)->op, err, NULL);
}

/* A file has no holes, so only the plain mode means anything: it makes the file that long. */
void tfs_fuse_fallocate(fuse_req_t req, fuse_ino_t number, int mode, off_t offset, off_t length,
			struct fuse_file_info *file)
{
	struct tfs_draft *draft = tfs_inode_of(req, number)->draft;
	uint64_t end = (uint64_t)offset + (uint64_t)length;

	if (mode || !draft) {
		tfs_fuse.reply_err(req, EOPNOTSUPP);
		return;
	}

	struct access *access = tfs_op_create(draft->mount, req, NULL, sizeof(*access));

	access->turn = (struct tfs_turn){ .start = end, .end = end, .run = run_allocate };
	tfs_draft_add_writer(draft, tfs_thread_of(req));
	tfs_draft_queue_turn(draft, &access->turn);
}

static void on_reserved(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	struct opening *opening = (struct opening *)op;

	if (outcome->status) {
		tfs_draft_unlink(opening->draft);
		tfs_draft_leave(opening->draft);
		tfs_op_finish_as(op, outcome);
		return;
	}
	start_writing(op->req, opening->draft, op->inode, opening->file, true);
	tfs_op_destroy(op);
}

void tfs_writer_create(fuse_req_t req, const struct tfs_path *path, mode_t mode,
		       const struct fuse_file_info *file)
{
	struct tfs_mount *mount = tfs_mount_of(req);
	struct tfs_draft *shared = draft_to_share(mount, path, file);

	if (shared) {
		start_writing(req, shared, shared->inode, *file, true);
		return;
	}

	struct tfs_inode *inode = tfs_inode_create(mount, TFS_INODE_KEY, path->step, path->key);

	inode->mode = mode & 0777;

	struct tfs_draft *draft = file->flags & (O_TRUNC | O_EXCL) ? tfs_draft_create(inode, NULL)
								   : start_empty(inode);

	if (file->flags & O_EXCL) {
		struct opening *opening = tfs_op_create(mount, req, inode, sizeof(*opening));

		opening->file = *file;
		opening->draft = draft;
		tfs_draft_claim(draft, &opening->op, TENSORFS_EXCLUSIVE, on_reserved);
	} else {
		start_writing(req, draft, inode, *file, true);
	}
	tfs_inode_unref(inode);
}
