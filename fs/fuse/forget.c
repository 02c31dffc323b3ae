/* The FORGET ioctl. */
#include <string.h>

#include "cluster/cluster.h"
#include "common/text.h"
#include "fs/fuse/operations.h"

void tfs_forget_run(fuse_req_t req, const void *input)
{
	struct tfs_mount *mount = tfs_mount_of(req);
	uid_t caller = fuse_req_ctx(req)->uid;
	struct tensorfs_forget argument;
	struct tfs_why why = { "" };

	memcpy(&argument, input, sizeof(argument));
	if (argument.flags || !memchr(argument.node, 0, sizeof(argument.node))) {
		tfs_reply_failure(req, -EINVAL,
				  "refused an ioctl: a flag is unknown, or the name has no end");
		return;
	}
	argument.status =
		caller && caller != mount->uid
			? tfs_fail(&why, -EPERM, "only the mount's owner may forget a node")
			: tfs_cluster_forget(mount->node, argument.node, &why);
	tfs_copy_text(argument.message, sizeof(argument.message), why.text);
	fuse_reply_ioctl(req, 0, &argument, sizeof(argument));
}
