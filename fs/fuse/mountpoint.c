#include "fs/fuse/mountpoint.h"

#include <errno.h>
#include <mntent.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/path.h"
#include "common/text.h"

#define LINKS_MAX 16

/* As realpath(), but it never looks into the last folder, which a dead mount would refuse. */
static void resolve(const char *path, char resolved[PATH_MAX])
{
	char current[PATH_MAX], parent[PATH_MAX], target[PATH_MAX];

	tfs_copy_text(current, sizeof(current), path);
	for (int links = 0; links < LINKS_MAX; links++) {
		char *slash = strrchr(current, '/');

		*slash = '\0';
		if (!realpath(slash == current ? "/" : current, parent))
			tfs_copy_text(parent, sizeof(parent), current);
		snprintf(resolved, PATH_MAX, "%s/%s", parent[1] ? parent : "", slash + 1);

		ssize_t length = readlink(resolved, target, sizeof(target) - 1);

		if (length <= 0)
			return;
		target[length - (length > 1 && target[length - 1] == '/')] = '\0';
		snprintf(current, sizeof(current), "%s/%s", *target == '/' ? "" : parent, target);
	}
}

static bool is_listed(const char *path)
{
	FILE *mounts = setmntent("/proc/self/mounts", "re");
	char resolved[PATH_MAX], line[3 * PATH_MAX];
	struct mntent entry;
	bool is_ours = false;

	if (!realpath(path, resolved))
		resolve(path, resolved);
	while (mounts && getmntent_r(mounts, &entry, line, sizeof(line)))
		if (!strcmp(entry.mnt_dir, resolved))
			is_ours = !strcmp(entry.mnt_type, "fuse.tensorfs");
	if (mounts)
		endmntent(mounts);
	return is_ours;
}

enum tfs_mount_state tfs_mountpoint_state(const char *path)
{
	struct statfs status;

	if (!is_listed(path))
		return TFS_NOT_MOUNTED;
	return statfs(path, &status) && (errno == ENOTCONN || errno == ECONNABORTED)
		       ? TFS_MOUNT_DEAD
		       : TFS_MOUNTED;
}

int tfs_mountpoint_detach(const char *path, struct tfs_why *why)
{
	char resolved[PATH_MAX];
	char *arguments[] = { "fusermount3", "-u", "-z", "--", resolved, NULL };
	pid_t helper;
	int status;

	resolve(path, resolved);
	if (!umount2(resolved, MNT_DETACH))
		return 0;
	if (errno != EPERM)
		return tfs_fail_errno(why, "cannot unmount %s", path);
	if (posix_spawnp(&helper, arguments[0], NULL, NULL, arguments, environ))
		return tfs_fail(why, -ENOENT,
				"cannot unmount %s without fusermount3; install fuse3", path);
	if (TEMP_FAILURE_RETRY(waitpid(helper, &status, 0)) < 0 || status)
		return tfs_fail(why, -EPERM,
				"cannot unmount %s; run this as the user who mounted it", path);
	return 0;
}

int tfs_mountpoint_prepare(const char *path, struct tfs_why *why)
{
	enum tfs_mount_state state;
	struct stat status;
	int err = 0;

	while (!err && (state = tfs_mountpoint_state(path)) == TFS_MOUNT_DEAD)
		err = tfs_mountpoint_detach(path, why);
	if (err)
		return err;
	if (state == TFS_MOUNTED)
		return tfs_fail(
			why, -EBUSY,
			"a node is already mounted at %s; run tensorfs umount on it, or choose another folder",
			path);
	err = tfs_make_folders(path, 0755, why);
	if (err)
		return tfs_fail(why, err, "%s; name a folder that this user may write to",
				why->text);
	if (stat(path, &status))
		return tfs_fail_errno(why, "cannot mount at %s", path);
	return S_ISDIR(status.st_mode)
		       ? 0
		       : tfs_fail(why, -ENOTDIR, "cannot mount at %s: it is not a folder", path);
}
