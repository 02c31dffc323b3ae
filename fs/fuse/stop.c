/* The STOP ioctl: hand over, answer, and only then stop. */
#include "fs/fuse/operations.h"
#include "fs/store/handover.h"

struct stopping {
	struct tfs_op op;
	bool is_forced, is_interrupted;
};

static void on_handed_over(void *context, int err, const char *summary)
{
	struct stopping *stopping = context;
	struct tfs_node *node = stopping->op.mount->node;
	struct tensorfs_stop answer = { .abi_version = TENSORFS_ABI_VERSION };
	bool stays = stopping->is_interrupted || (err && !stopping->is_forced);
	struct tfs_why message;

	if (!err)
		tfs_why_set(&message, "%s", summary);
	else if (stays)
		tfs_why_set(&message,
			    "still mounted, or it would lose %s. To unmount anyway, use --force",
			    summary);
	else
		tfs_why_set(&message, "dropped %s", summary);
	if (*message.text)
		tfs_event(&node->events, err ? "unsaved" : "leaving", "%s", message.text);
	answer.status = stays ? (stopping->is_interrupted ? -EINTR : err) : 0;
	tfs_copy_text(answer.message, sizeof(answer.message), message.text);
	fuse_reply_ioctl(stopping->op.req, 0, &answer, sizeof(answer));
	if (stays)
		tfs_core_set_leaving(node->core, false);
	node->has_handed_over = !stays;
	node->should_stop |= !stays;
	tfs_op_destroy(&stopping->op);
}

static void interrupt(struct tfs_op *op)
{
	((struct stopping *)op)->is_interrupted = true;
	tfs_handover_cancel(op->mount->node->handover);
}

int tfs_stop_start(fuse_req_t req, const struct tensorfs_stop *stop, const char **why)
{
	struct tfs_mount *mount = tfs_mount_of(req);
	uid_t caller = fuse_req_ctx(req)->uid;

	*why = "only the mount's owner may stop it";
	if (caller && caller != mount->uid)
		return -EPERM;
	*why = "a flag is unknown; zero the struct first";
	if (stop->flags & ~TENSORFS_STOP_FORCE)
		return -EINVAL;
	*why = "the node is being unmounted already";
	if (mount->node->handover)
		return -EALREADY;

	struct stopping *stopping = tfs_op_create(mount, req, NULL, sizeof(*stopping));

	stopping->is_forced = stop->flags & TENSORFS_STOP_FORCE;
	tfs_handover_start(mount->node, on_handed_over, stopping);
	tfs_op_allow_interrupt(&stopping->op, interrupt);
	return 0;
}
