/* The files that hold text and not tensors: those of .sys, and a step's .abort. */
#include <ctype.h>

#include "fs/fuse/operations.h"
#include "fs/observe/tables.h"

struct text {
	struct tfs_handle handle;
	struct tfs_buf content; /* as of the open, so that a reader sees one moment */
	bool must_abort;
};

static void read_text(struct tfs_handle *handle, fuse_req_t req, size_t size, uint64_t offset)
{
	tfs_reply_part(req, tfs_buf_bytes(&((struct text *)handle)->content), size, offset);
}

static void close_text(struct tfs_handle *handle, bool is_clean)
{
	tfs_buf_finish(&((struct text *)handle)->content);
}

void tfs_text_open(fuse_req_t req, struct tfs_inode *inode, struct fuse_file_info *file,
		   struct tfs_buf content)
{
	static const struct tfs_handle_ops ops = {
		read_text,  tfs_handle_refuse_write, tfs_handle_succeed, tfs_handle_succeed,
		close_text,
	};
	struct text *text = tfs_handle_create(inode, &ops, sizeof(*text));

	text->content = content;
	tfs_handle_reply(&text->handle, req, file, false);
}

void tfs_table_open(fuse_req_t req, struct tfs_inode *inode, struct fuse_file_info *file)
{
	const struct tfs_sys_file *table = tfs_sys_find(inode->key);
	struct tfs_buf content = { 0 };

	file->direct_io = true;
	file->noflush =
		true; /* a process that waits in FLUSH for a stuck daemon cannot be killed */
	if ((file->flags & O_ACCMODE) != O_RDONLY && table->open != tfs_sys_open_inquiry) {
		fuse_reply_err(req, EACCES);
	} else if (table->open) {
		table->open(req, inode, file);
	} else {
		table->print(inode->mount, &content);
		tfs_text_open(req, inode, file, content);
	}
}

static void write_reason(struct tfs_handle *handle, fuse_req_t req, struct fuse_bufvec *data,
			 uint64_t offset, const struct fuse_file_info *file)
{
	struct tfs_buf *reason = &((struct text *)handle)->content;
	size_t size = fuse_buf_size(data);
	int err = tfs_take_data(data, tfs_buf_reserve(reason, size), size);

	if (err) {
		fuse_reply_err(req, -err);
		return;
	}
	reason->size = tfs_min(reason->size + size, TFS_REASON_MAX);
	fuse_reply_write(req, size);
}

static void abort_step(struct text *text, fuse_req_t req)
{
	struct tfs_inode *inode = text->handle.inode;
	struct tfs_buf *reason = &text->content;

	while (reason->size && isspace(reason->data[reason->size - 1]))
		reason->size--;
	tfs_buf_printf(reason, "%s", reason->size ? "" : "no reason was given");
	text->must_abort = false;
	tfs_op_ask(tfs_op_create(inode->mount, req, inode, sizeof(struct tfs_op)),
		   &(struct tfs_request){ .verb = TFS_ABORT_STEP,
					  .reason = (const char *)reason->data },
		   tfs_op_finish_as);
}

/* A shell closes the file once before it writes, so an empty one waits for the last close. */
static void flush_reason(struct tfs_handle *handle, fuse_req_t req)
{
	struct text *text = (struct text *)handle;

	if (text->must_abort && text->content.size)
		abort_step(text, req);
	else
		fuse_reply_err(req, 0);
}

static void close_reason(struct tfs_handle *handle, bool is_clean)
{
	if (is_clean && ((struct text *)handle)->must_abort)
		abort_step((struct text *)handle, NULL);
	close_text(handle, is_clean);
}

void tfs_abort_open(fuse_req_t req, struct tfs_inode *inode, struct fuse_file_info *file,
		    bool is_create)
{
	static const struct tfs_handle_ops ops = { read_text, write_reason, flush_reason,
						   flush_reason, close_reason };
	const char *reason = tfs_core_step(inode->mount->core, inode->step)->abort_reason;
	struct text *text = tfs_handle_create(inode, &ops, sizeof(*text));

	text->must_abort = (file->flags & O_ACCMODE) != O_RDONLY;
	if (reason && !text->must_abort)
		tfs_buf_printf(&text->content, "%s\n", reason);
	file->direct_io = true;
	tfs_handle_reply(&text->handle, req, file, is_create);
}
