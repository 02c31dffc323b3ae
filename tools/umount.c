/* tensorfs umount: asks the node to stop, and waits until it has. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include <tensorfs/ioctl.h>

#include "fs/config.h"
#include "fs/mount/mountpoint.h"
#include "tools/commands.h"

#define ANSWER_TIMEOUT_S 15
#define EXIT_TIMEOUT_S 40

static const char help[] =
	"Usage: tensorfs umount [DIR]\n\n"
	"Stops the node at DIR (" TFS_DEFAULT_MOUNT
	"), or clears away a mount that a crash left dead.\n"
	"Keys that only this node holds are lost. Returns when the daemon has finished.\n\n"
	"Example:\n\n"
	"  tensorfs umount ~/a";

static void give_up(int signal)
{
	static const char message[] =
		"tensorfs: the node does not answer; if its daemon is stuck, kill it and run this again\n";

	_exit(write(STDERR_FILENO, message, sizeof(message) - 1) < 0 ? TFS_EXIT_USAGE
								     : EXIT_FAILURE);
}

/* Gives the state folder, whose lock is the last thing that the daemon lets go of. */
static int ask_to_stop(const char *path, int *state_fd, struct tfs_why *why)
{
	struct tensorfs_stop stop = { .abi_version = TENSORFS_ABI_VERSION };
	struct tensorfs_info info = { 0 };
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int err = 0;

	if (fd < 0 || ioctl(fd, TENSORFS_IOC_INFO, &info) || ioctl(fd, TENSORFS_IOC_STOP, &stop))
		err = tfs_fail_errno(why, "cannot stop the node at %s, which only its owner may",
				     path);
	if (fd >= 0)
		close(fd);
	if (err)
		return err;
	if (*stop.message)
		printf("%s\n", stop.message);
	*strrchr(info.socket, '/') = '\0';
	*state_fd = open(info.socket, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return 0;
}

static int unmount(const char *path, struct tfs_why *why)
{
	int state_fd = -1;

	signal(SIGALRM, give_up);
	alarm(ANSWER_TIMEOUT_S);

	enum tfs_mount_state state = tfs_mountpoint_state(path);

	if (state == TFS_NOT_MOUNTED)
		return tfs_fail(why, -EINVAL, "no tensorfs is mounted at %s", path);
	if (state == TFS_MOUNT_DEAD)
		return tfs_mountpoint_detach(path, why);

	int err = ask_to_stop(path, &state_fd, why);

	alarm(EXIT_TIMEOUT_S);
	if (state_fd >= 0) {
		flock(state_fd, LOCK_SH);
		close(state_fd);
	}
	return err;
}

int tfs_umount_main(int argc, char **argv)
{
	const char *folder = argc > 1 ? argv[1] : TFS_DEFAULT_MOUNT;
	char path[PATH_MAX];
	struct tfs_why why;

	if (!strcmp(folder, "--help") || !strcmp(folder, "-h")) {
		puts(help);
		return EXIT_SUCCESS;
	}
	if (argc > 2 || *folder == '-')
		return tfs_command_misuse("umount", "it takes one folder and no options");
	return tfs_absolute_path(folder, path, &why) || unmount(path, &why) ? tfs_command_fail(&why)
									    : EXIT_SUCCESS;
}
