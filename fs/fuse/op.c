#include "fs/fuse/op.h"

#include <sched.h>

#include "common/text.h"

#define SIGNAL_POLL_MS 100
#define INTENT_YIELDS 8
#define INTENT_NAPS 200

void tfs_reply_failure(fuse_req_t req, int err, const char *why)
{
	tfs_event_failure(tfs_mount_of(req)->store->events, err, why);
	tfs_fuse.reply_err(req, -err);
}

void *tfs_op_create(struct tfs_mount *mount, fuse_req_t req, struct tfs_inode *inode, size_t size)
{
	struct tfs_op *op = tfs_alloc(size);

	op->mount = mount;
	op->req = req;
	if (inode) {
		op->inode = tfs_inode_ref(inode);
		tfs_path_of(inode, &op->path);
	}
	mount->busy++;
	return op;
}

void tfs_op_destroy(struct tfs_op *op)
{
	tfs_task_cancel(&op->task);
	tfs_loop_stop_timer(op->mount->loop, &op->timer);
	tfs_inode_unref(op->inode);
	op->mount->busy--;
	free(op);
}

void tfs_op_finish(struct tfs_op *op, int err, const char *why)
{
	tfs_event_failure(op->mount->store->events, err, why);
	if (op->req)
		tfs_fuse.reply_err(op->req, -err);
	tfs_op_destroy(op);
}

void tfs_op_finish_as(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	tfs_op_finish(op, outcome->status, outcome->why);
}

void tfs_op_finish_if_gone(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	tfs_op_finish(op, outcome->status == -ENOENT ? 0 : outcome->status, outcome->why);
}

void tfs_op_finish_with_attr(struct tfs_op *op, int err)
{
	if (err)
		tfs_fuse.reply_err(op->req, -err);
	else
		tfs_inode_reply_attr(op->req, op->inode);
	tfs_op_destroy(op);
}

static void answered(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	struct tfs_op *op = tfs_container_of(request, struct tfs_op, request);

	op->on_answer(op, outcome);
}

void tfs_op_ask(struct tfs_op *op, const struct tfs_request *request, tfs_answer_fn *on_answer)
{
	op->request = *request;
	op->request.done = answered;
	op->request.pid = op->req ? tfs_thread_of(op->req) : 0;
	if (!request->step && *op->path.step)
		op->request.step = op->path.step;
	if (!request->key)
		op->request.key = op->path.key;
	op->on_answer = on_answer;
	tfs_core_submit(op->mount->core, &op->request);
}

/*
 * The kernel interrupts a request only once, so after Ctrl-Z a later Ctrl-C has to be polled for.
 */
static void check_signals(struct tfs_timer *timer)
{
	struct tfs_op *op = tfs_container_of(timer, struct tfs_op, timer);

	if (tfs_caller_is_only_stopping(tfs_thread_of(op->req)))
		tfs_loop_after(op->mount->loop, timer, SIGNAL_POLL_MS, check_signals);
	else if (op->on_interrupt)
		op->on_interrupt(op);
	else
		tfs_core_cancel(&op->request, -EINTR);
}

static void take_interrupt(struct tfs_task *task)
{
	check_signals(&tfs_container_of(task, struct tfs_op, task)->timer);
}

/* libfuse holds the request's lock here, so the reply has to wait. */
static void interrupted(fuse_req_t req, void *data)
{
	struct tfs_op *op = data;

	tfs_loop_defer(op->mount->loop, &op->task, take_interrupt);
}

void tfs_op_allow_interrupt(struct tfs_op *op, tfs_op_fn *on_interrupt)
{
	op->on_interrupt = on_interrupt;
	tfs_fuse.req_interrupt_func(op->req, interrupted, op);
}

/* Waking this thread has often preempted the caller just short of its sleep. */
static void try_intent(struct tfs_timer *timer)
{
	struct tfs_op *op = tfs_container_of(timer, struct tfs_op, timer);

	while ((op->intent = tfs_caller_intent(tfs_thread_of(op->req))) == TFS_INTENT_RUNNING &&
	       ++op->intent_tries < INTENT_YIELDS)
		sched_yield();
	if (op->intent == TFS_INTENT_RUNNING && op->intent_tries < INTENT_NAPS) {
		tfs_loop_after(op->mount->loop, timer, 1, try_intent);
		return;
	}
	if (op->intent == TFS_INTENT_RUNNING)
		op->intent = TFS_INTENT_UNKNOWN;
	op->on_intent(op);
}

void tfs_op_find_intent(struct tfs_op *op, tfs_op_fn *on_intent)
{
	op->on_intent = on_intent;
	op->intent_tries = 0;
	try_intent(&op->timer);
}
