/* .sys/inquiry: write a question, and then read what every node answers. One to a descriptor. */
#include "fs/fuse/operations.h"
#include "fs/fuse/sys/sys.h"

struct asking {
	struct tfs_handle handle;
	struct tfs_buf question, answers;
	size_t consumed;
	bool is_asked;
	struct tfs_inquiry inquiry;
	struct reading *reading; /* that waits for the answers */
};

struct reading {
	struct tfs_op op;
	struct asking *asking;
	size_t size;
};

/* Writing the question has moved the file's offset, so it says nothing of what has been read. */
static void give_answers(struct asking *asking, fuse_req_t req, size_t size)
{
	tfs_reply_part(req, tfs_buf_bytes(&asking->answers), size, asking->consumed);
	asking->consumed = tfs_min(asking->consumed + size, asking->answers.size);
}

static void on_answered(struct tfs_inquiry *inquiry)
{
	struct asking *asking = tfs_container_of(inquiry, struct asking, inquiry);

	give_answers(asking, asking->reading->op.req, asking->reading->size);
	tfs_op_destroy(&asking->reading->op);
	asking->reading = NULL;
	asking->is_asked = true;
}

static void on_interrupt(struct tfs_op *op)
{
	struct asking *asking = ((struct reading *)op)->asking;

	tfs_inquiry_cancel(&asking->inquiry);
	asking->answers.size = 0;
	asking->reading = NULL;
	tfs_op_finish(op, -EINTR, NULL);
}

static void ask(struct asking *asking, fuse_req_t req, size_t size)
{
	struct tfs_mount *mount = asking->handle.inode->mount;

	asking->reading = tfs_op_create(mount, req, NULL, sizeof(*asking->reading));
	asking->reading->asking = asking;
	asking->reading->size = size;
	tfs_inquiry_start(&mount->server->observer->inquiries, &asking->inquiry,
			  tfs_buf_bytes(&asking->question), &asking->answers, on_answered);
	tfs_op_allow_interrupt(&asking->reading->op, on_interrupt);
}

static void read_answers(struct tfs_handle *handle, fuse_req_t req, size_t size, uint64_t offset)
{
	struct asking *asking = (struct asking *)handle;

	if (asking->reading)
		tfs_fuse.reply_err(req, EBUSY);
	else if (asking->is_asked || !asking->question.size)
		give_answers(asking, req, size);
	else
		ask(asking, req, size);
}

static void write_question(struct tfs_handle *handle, fuse_req_t req, struct fuse_bufvec *data,
			   uint64_t offset, const struct fuse_file_info *file)
{
	struct asking *asking = (struct asking *)handle;
	size_t size = tfs_fuse.buf_size(data);
	int err = asking->reading || asking->is_asked ? -EBUSY : 0;

	if (!err && size > TFS_QUESTION_MAX - asking->question.size)
		err = -E2BIG;
	if (!err)
		err = tfs_take_data(data, tfs_buf_reserve(&asking->question, size), size);
	if (err) {
		tfs_fuse.reply_err(req, -err);
		return;
	}
	asking->question.size += size;
	tfs_fuse.reply_write(req, size);
}

/* A read keeps its file open, and a mount that stops lets reads end first. */
static void close_inquiry(struct tfs_handle *handle, bool is_clean)
{
	struct asking *asking = (struct asking *)handle;

	tfs_buf_finish(&asking->question);
	tfs_buf_finish(&asking->answers);
}

void tfs_sys_open_inquiry(fuse_req_t req, struct tfs_inode *inode, struct fuse_file_info *file)
{
	static const struct tfs_handle_ops ops = {
		read_answers, write_question, tfs_handle_succeed, tfs_handle_succeed, close_inquiry,
	};

	file->nonseekable = true;
	tfs_handle_reply(tfs_handle_create(inode, &ops, sizeof(struct asking)), req, file, false);
}
