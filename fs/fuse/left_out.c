/* Stands in for the mount in a build without libfuse's headers. */
#include <errno.h>

#include "fs/fuse/mount.h"

int tfs_mount_check_support(struct tfs_why *why)
{
	return tfs_fail(why, -ENOSYS,
			"this build has no mount, since libfuse's headers were missing");
}

int tfs_mount_create(struct tfs_server *server, const struct tfs_mount_config *config,
		     struct tfs_mount **out, struct tfs_why *why)
{
	*out = NULL;
	return tfs_mount_check_support(why);
}

void tfs_mount_stop(struct tfs_mount *mount)
{
}

void tfs_mount_destroy(struct tfs_mount *mount)
{
}
