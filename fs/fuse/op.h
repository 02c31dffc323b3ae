/* A FUSE request that is answered later. It is parked memory, never a thread. */
#ifndef TFS_FS_FUSE_OP_H
#define TFS_FS_FUSE_OP_H

#include "fs/fuse/caller.h"
#include "fs/fuse/inode.h"

struct tfs_op;
typedef void tfs_op_fn(struct tfs_op *op);
typedef void tfs_answer_fn(struct tfs_op *op, const struct tfs_outcome *outcome);

/* Must be the first member of whatever extends it. */
struct tfs_op {
	struct tfs_mount *mount;
	fuse_req_t req;		 /* NULL if nobody waits for the answer */
	struct tfs_inode *inode; /* referenced; may be NULL */
	struct tfs_path path;
	struct tfs_request request;
	tfs_answer_fn *on_answer;
	tfs_op_fn *on_interrupt, *on_intent;
	struct tfs_task task;
	struct tfs_timer timer;
	enum tfs_intent intent;
	unsigned intent_tries;
	void *context; /* of whatever carries it on for its owner */
};

/* `size` is that of the extending struct, which is zeroed. The path is the inode's. */
void *tfs_op_create(struct tfs_mount *mount, fuse_req_t req, struct tfs_inode *inode, size_t size);
void tfs_op_destroy(struct tfs_op *op); /* once it has been answered */

/* Replies, with 0 too, and destroys. */
void tfs_op_finish(struct tfs_op *op, int err, const char *why);
void tfs_op_finish_as(struct tfs_op *op, const struct tfs_outcome *outcome);
void tfs_op_finish_if_gone(struct tfs_op *op, const struct tfs_outcome *outcome); /* ENOENT is 0 */
void tfs_op_finish_with_attr(struct tfs_op *op, int err); /* its inode's, unless `err` is set */

/* The request's step and key default to the op's path. */
void tfs_op_ask(struct tfs_op *op, const struct tfs_request *request, tfs_answer_fn *on_answer);

/* Calls back, from the loop, when a signal should end the wait. NULL cancels the op's request. */
void tfs_op_allow_interrupt(struct tfs_op *op, tfs_op_fn *on_interrupt);

/* Sets op->intent, never to RUNNING, and calls back, perhaps at once. */
void tfs_op_find_intent(struct tfs_op *op, tfs_op_fn *on_intent);

#endif
