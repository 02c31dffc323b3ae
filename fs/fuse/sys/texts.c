/* The files that hold text and not tensors: those of .sys, and a step's .abort. */
#include <ctype.h>

#include "fs/fuse/operations.h"
#include "fs/fuse/sys/sys.h"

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

static void open_text(fuse_req_t req, struct tfs_inode *inode, struct fuse_file_info *file,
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

/* What the daemon sees of the very process that opens the file. */
static void print_caller(pid_t thread, struct tfs_buf *out)
{
	struct tfs_columns table;

	tfs_columns_init(&table, "PID COMMAND SYSCALL");
	tfs_cell_who(&table, &(struct tfs_who){ 0 }, thread);
	tfs_cell_text(&table,
		      tfs_caller_intent(thread) == TFS_INTENT_UNKNOWN ? "hidden" : "visible");
	tfs_columns_print(&table, out);
}

bool tfs_sys_has_file(const char *name)
{
	return tfs_sys_find(name) || !strcmp(name, "caller") || !strcmp(name, "inquiry");
}

void tfs_table_open(fuse_req_t req, struct tfs_inode *inode, struct fuse_file_info *file)
{
	tfs_print_fn *print = tfs_sys_find(inode->key);
	struct tfs_buf content = { 0 };

	file->direct_io = true;
	tfs_file_skip_flush(file);
	if (!strcmp(inode->key, "inquiry")) {
		tfs_sys_open_inquiry(req, inode, file);
	} else if ((file->flags & O_ACCMODE) != O_RDONLY) {
		tfs_fuse.reply_err(req, EACCES);
	} else if (!strcmp(inode->key, "events")) {
		tfs_sys_open_events(req, inode, file);
	} else {
		if (print)
			print(inode->mount->server->observer, &content);
		else
			print_caller(tfs_thread_of(req), &content);
		open_text(req, inode, file, content);
	}
}

static void write_reason(struct tfs_handle *handle, fuse_req_t req, struct fuse_bufvec *data,
			 uint64_t offset, const struct fuse_file_info *file)
{
	struct tfs_buf *reason = &((struct text *)handle)->content;
	size_t size = tfs_fuse.buf_size(data);
	int err = tfs_take_data(data, tfs_buf_reserve(reason, size), size);

	if (err) {
		tfs_fuse.reply_err(req, -err);
		return;
	}
	reason->size = tfs_min(reason->size + size, TFS_REASON_MAX);
	tfs_fuse.reply_write(req, size);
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
		tfs_fuse.reply_err(req, 0);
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
