/* tensorfs umount: asks the node to stop, and waits until it has. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include <tensorfs/ioctl.h>

#include "common/path.h"
#include "fs/fuse/mountpoint.h"
#include "tools/cli/commands.h"

#define EXIT_TIMEOUT_S 40

static const char help[] =
	"Usage: tensorfs umount [DIR] [--force]\n\n"
	"Stops the node at DIR (" TFS_DEFAULT_MOUNT
	"), or clears away a mount that a crash left dead.\n"
	"The node first has other nodes keep what only it holds. If they cannot, it stays mounted\n"
	"and says what would be lost. The last node just says what it dropped.\n\n"
	"  --force   stop even so\n\n"
	"Example:\n\n"
	"  tensorfs umount ~/a";

/* Gives the state folder, whose lock is the last thing that the daemon lets go of. */
static int ask_to_stop(const char *path, uint32_t flags, int *state_fd, struct tfs_why *why)
{
	struct tensorfs_stop stop = { .abi_version = TENSORFS_ABI_VERSION, .flags = flags };
	struct tensorfs_info info = { 0 };
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	bool has_failed = fd < 0 || ioctl(fd, TENSORFS_IOC_INFO, &info);

	tfs_command_set_deadline(0); /* it answers, and bounds its hand-over itself */
	if (has_failed || ioctl(fd, TENSORFS_IOC_STOP, &stop))
		stop.status = tfs_fail_errno(why, "cannot stop the node at %s", path);
	else
		tfs_why_set(why, "%s", stop.message);
	if (fd >= 0)
		close(fd);
	if (stop.status)
		return stop.status;
	if (*stop.message)
		printf("%s\n", stop.message);
	*strrchr(info.socket, '/') = '\0';
	*state_fd = open(info.socket, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return 0;
}

static int unmount(const char *path, uint32_t flags, struct tfs_why *why)
{
	int state_fd = -1;

	tfs_command_set_deadline(TFS_ANSWER_TIMEOUT_S);

	enum tfs_mount_state state = tfs_mountpoint_state(path);

	if (state == TFS_NOT_MOUNTED)
		return tfs_fail(why, -EINVAL, "no tensorfs is mounted at %s", path);
	if (state == TFS_MOUNT_DEAD)
		return tfs_mountpoint_detach(path, why);

	int err = ask_to_stop(path, flags, &state_fd, why);

	tfs_command_set_deadline(EXIT_TIMEOUT_S);
	if (state_fd >= 0) {
		flock(state_fd, LOCK_SH);
		close(state_fd);
	}
	return err;
}

int tfs_umount_main(int argc, char **argv)
{
	const char *folder = NULL;
	uint32_t flags = 0;
	char path[PATH_MAX];
	struct tfs_why why;

	for (int i = 1; i < argc; i++) {
		if (!strcmp(argv[i], "--help") || !strcmp(argv[i], "-h")) {
			puts(help);
			return EXIT_SUCCESS;
		}
		if (!strcmp(argv[i], "--force"))
			flags |= TENSORFS_STOP_FORCE;
		else if (folder || *argv[i] == '-')
			return tfs_command_misuse(
				"umount", "it takes one folder and --force, not '%s'", argv[i]);
		else
			folder = argv[i];
	}
	if (tfs_absolute_path(folder ? folder : TFS_DEFAULT_MOUNT, path, &why) ||
	    unmount(path, flags, &why))
		return tfs_command_fail(&why);
	return EXIT_SUCCESS;
}
