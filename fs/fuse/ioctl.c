/* The ioctls of <tensorfs/ioctl.h>. */
#include "common/text.h"
#include "fs/fuse/operations.h"
#include "fs/server/admin.h"
#include "fs/server/call.h"

struct single {
	struct tfs_op op;
	struct tensorfs_call argument;
};

struct stopping {
	struct tfs_op op;
	struct tfs_stop stop;
};

static bool is_known(uint32_t abi_version)
{
	return abi_version && abi_version <= TENSORFS_ABI_VERSION;
}

static void refuse(fuse_req_t req, int err, const char *what)
{
	struct tfs_why why;

	tfs_why_set(&why, "refused an ioctl of pid %d: %s", tfs_thread_of(req), what);
	tfs_reply_failure(req, err, why.text);
}

static void reply_single(struct single *single, int status, const char *why)
{
	single->argument.entry.status = status;
	tfs_copy_text(single->argument.message, sizeof(single->argument.message), why);
	if (status == -EINTR)
		tfs_fuse.reply_err(single->op.req, EINTR);
	else
		tfs_fuse.reply_ioctl(single->op.req, 0, &single->argument,
				     sizeof(single->argument));
	tfs_op_destroy(&single->op);
}

static void on_single_done(struct tfs_call *call)
{
	reply_single(call->context, call->status, call->why.text);
}

static void interrupt_call(struct tfs_op *op)
{
	tfs_call_cancel(op->context, -EINTR);
}

static int find_client(struct tfs_call *call, uint64_t id, struct tfs_why *why)
{
	bool involves_memory = call->op != TENSORFS_OP_STAT &&
			       (call->op < TENSORFS_OP_UNLINK || call->op == TENSORFS_OP_RESERVE ||
				call->op == TFS_OP_POINTER);

	call->client = tfs_client_find(call->server, id);
	if (call->client || (!involves_memory && !id))
		return 0;
	return tfs_fail(why, -ENOTCONN,
			"the call names no attached client; set `client` from tensorfs_client()");
}

static void start_single(struct single *single, uint32_t op, struct tfs_block *block)
{
	struct tensorfs_call *argument = &single->argument;
	struct tfs_call *call = tfs_alloc(sizeof(*call));
	struct tfs_why why;

	call->server = single->op.mount->server;
	call->pid = tfs_thread_of(single->op.req);
	call->op = op;
	call->terms = argument->terms;
	call->entries = &argument->entry;
	call->count = 1;
	call->keys = (struct tfs_bytes){ argument->key, sizeof(argument->key) };
	call->block = block;
	call->done = on_single_done;
	call->context = single;
	argument->entry.status = 0;
	argument->entry.key_offset = 0;
	argument->entry.key_length = (uint32_t)strnlen(argument->key, sizeof(argument->key));

	int err = tfs_terms_check(&call->terms, op, &why);

	if (!err)
		err = find_client(call, argument->client, &why);
	if (err) {
		free(call);
		reply_single(single, err, why.text);
		return;
	}
	tfs_call_start(call);
	single->op.context = call;
	tfs_op_allow_interrupt(&single->op, interrupt_call);
}

static void describe(struct single *single, const struct tfs_opened *opened, bool gives_pointer)
{
	struct tensorfs_entry *entry = &single->argument.entry;

	if (!opened) {
		reply_single(single, -EBADF,
			     "this descriptor is not a key that was opened for reading");
		return;
	}
	entry->desc = opened->meta.desc;
	entry->space = opened->block->pool->space;
	entry->transport = opened->transport;
	entry->handle = entry->pointer = 0;
	if (gives_pointer)
		start_single(single, TFS_OP_POINTER, opened->block);
	else
		reply_single(single, 0, "");
}

static void run_single(fuse_req_t req, unsigned command, const struct tfs_handle *handle,
		       const void *input)
{
	struct single *single = tfs_op_create(tfs_mount_of(req), req, NULL, sizeof(*single));

	memcpy(&single->argument, input, sizeof(single->argument));
	if (command == TENSORFS_IOC_DESCRIBE || command == TENSORFS_IOC_POINTER)
		describe(single, tfs_handle_is_reader(handle) ? handle->inode->opened : NULL,
			 command == TENSORFS_IOC_POINTER);
	else
		start_single(single, _IOC_NR(command), NULL);
}

static void on_batch_done(struct tfs_call *call)
{
	struct tfs_op *op = call->context;

	tfs_fuse.reply_ioctl(op->req, 0, NULL, 0);
	tfs_op_destroy(op);
}

static void run_batch(fuse_req_t req, const void *input)
{
	struct tfs_mount *mount = tfs_mount_of(req);
	struct tensorfs_submit submit;

	memcpy(&submit, input, sizeof(submit));

	struct tfs_client *client = tfs_client_find(mount->server, submit.client);
	struct tfs_call *call = client ? tfs_batch_submit(client, submit.offset) : NULL;

	if (!call) {
		refuse(req, client ? -EINVAL : -ENOTCONN,
		       client ? "no batch can start at that offset"
			      : "it names no attached client");
		return;
	}

	struct tfs_op *op = tfs_op_create(mount, req, NULL, sizeof(*op));

	op->context = call;
	call->uid = tfs_fuse.req_ctx(req)->uid;
	call->done = on_batch_done;
	call->context = op;
	tfs_op_allow_interrupt(op, interrupt_call);
}

static void on_stopped(struct tfs_stop *stop, int err, const char *message)
{
	struct tensorfs_stop answer = { .abi_version = TENSORFS_ABI_VERSION, .status = err };
	struct tfs_op *op = stop->context;

	tfs_copy_text(answer.message, sizeof(answer.message), message);
	tfs_fuse.reply_ioctl(op->req, 0, &answer, sizeof(answer));
	tfs_op_destroy(op);
}

static void interrupt_stop(struct tfs_op *op)
{
	tfs_stop_interrupt(&((struct stopping *)op)->stop);
}

static void stop(fuse_req_t req, const void *input)
{
	struct tfs_mount *mount = tfs_mount_of(req);
	struct stopping *stopping = tfs_op_create(mount, req, NULL, sizeof(*stopping));
	struct tensorfs_stop argument;
	struct tfs_why why;

	memcpy(&argument, input, sizeof(argument));
	stopping->stop =
		(struct tfs_stop){ mount->server, .done = on_stopped, .context = stopping };

	int err = tfs_stop_start(&stopping->stop, tfs_fuse.req_ctx(req)->uid, argument.flags, &why);

	if (err) {
		refuse(req, err, why.text);
		tfs_op_destroy(&stopping->op);
	} else {
		tfs_op_allow_interrupt(&stopping->op, interrupt_stop);
	}
}

static void forget(fuse_req_t req, const void *input)
{
	struct tensorfs_forget argument;
	struct tfs_why why = { "" };

	memcpy(&argument, input, sizeof(argument));
	if (argument.flags || !memchr(argument.node, 0, sizeof(argument.node))) {
		refuse(req, -EINVAL, "a flag is unknown, or the name has no end");
		return;
	}
	argument.status = tfs_forget_node(tfs_mount_of(req)->server, tfs_fuse.req_ctx(req)->uid,
					  argument.node, &why);
	tfs_copy_text(argument.message, sizeof(argument.message), why.text);
	tfs_fuse.reply_ioctl(req, 0, &argument, sizeof(argument));
}

static bool is_single(unsigned command)
{
	unsigned op = _IOC_NR(command);

	return command == TENSORFS_IOC_DESCRIBE || command == TENSORFS_IOC_POINTER ||
	       (op >= TENSORFS_OP_ALLOC && op <= TENSORFS_OP_COMPARE_SET &&
		command == TENSORFS_IOC_OP(op));
}

/* Every struct that a caller passes in starts with its ABI version and a reserved word. */
static int check_start(const void *input, const char **why)
{
	uint32_t start[2];

	memcpy(start, input, sizeof(start));
	*why = start[1]
		       ? "a reserved field is set; zero the struct first"
		       : "its abi_version is unknown; set it to TENSORFS_ABI_VERSION, or upgrade the daemon";
	if (!is_known(start[0]))
		return -EPROTONOSUPPORT;
	return start[1] ? -EINVAL : 0;
}

void tfs_fuse_ioctl(fuse_req_t req, fuse_ino_t number, unsigned command, void *argument,
		    struct fuse_file_info *file, unsigned flags, const void *input,
		    size_t input_size, size_t output_size)
{
	bool has_input = is_single(command) || command == TENSORFS_IOC_BATCH ||
			 command == TENSORFS_IOC_STOP || command == TENSORFS_IOC_FORGET;
	struct tensorfs_info info;
	const char *why;
	int err;

	if (command == TENSORFS_IOC_INFO) {
		tfs_server_describe(tfs_mount_of(req)->server, &info);
		tfs_fuse.reply_ioctl(req, 0, &info, sizeof(info));
	} else if (!has_input || input_size != _IOC_SIZE(command)) {
		tfs_fuse.reply_err(req, ENOTTY);
	} else if ((err = check_start(input, &why))) {
		refuse(req, err, why);
	} else if (command == TENSORFS_IOC_BATCH) {
		run_batch(req, input);
	} else if (command == TENSORFS_IOC_FORGET) {
		forget(req, input);
	} else if (command == TENSORFS_IOC_STOP) {
		stop(req, input);
	} else {
		run_single(req, command, tfs_handle_of(file), input);
	}
}
