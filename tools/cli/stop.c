/* tensorfs stop and umount: ask the node to stop, and wait until it has. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include <tensorfs/ioctl.h>

#include "common/columns.h"
#include "fs/fuse/mountpoint.h"
#include "tools/cli/commands.h"

#define EXIT_TIMEOUT_S 40

#define WHAT_IT_DOES                                                                                 \
	"Stops the node at PATH, or clears away the mount or socket that a crash left dead.\n"       \
	"The node first has other nodes keep what only it holds. If they cannot, it keeps running\n" \
	"and says what would be lost. The last node just says what it dropped.\n\n"
#define OPTIONS "  --force   stop even if tensors would be lost\n\n"

static const char stop_help[] =
	"Usage: tensorfs stop [PATH] [--force]\n\n" WHAT_IT_DOES TFS_HELP_PATH OPTIONS
	"Example:\n\n"
	"  tensorfs stop ~/a.sock";

static const char umount_help[] =
	"Usage: tensorfs umount [PATH] [--force]\n\n" WHAT_IT_DOES
	"PATH is a node's mount or its socket. The default is $TENSORFS_MOUNT, or else " TFS_DEFAULT_MOUNT
	".\n\n" OPTIONS "Example:\n\n"
	"  tensorfs umount ~/a";

/* *fd is negative if this process cannot open the folder, as in a container. */
static int open_state_folder(struct tfs_target *node, int *fd, struct tfs_why *why)
{
	char *status, *cells[2];
	int err = tfs_target_read(node, "status", "", &status, why);

	for (char *rest = status; rest && *fd < 0;)
		if (tfs_columns_split(strsep(&rest, "\n"), cells, 2) == 2 &&
		    !strcmp(cells[0], "state"))
			*fd = open(cells[1], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	free(status);
	return err;
}

static int stop_by_mount(const char *path, uint32_t flags, struct tfs_why *summary)
{
	struct tensorfs_stop stop = { .abi_version = TENSORFS_ABI_VERSION, .flags = flags };
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0 || ioctl(fd, TENSORFS_IOC_STOP, &stop))
		stop.status = tfs_fail_errno(summary, "cannot stop the node at %s", path);
	else
		tfs_why_set(summary, "%s", stop.message);
	if (fd >= 0)
		close(fd);
	return stop.status;
}

static int stop_by_socket(struct tensorfs *fs, uint32_t flags, struct tfs_why *summary)
{
	char *text;
	int err = tensorfs_stop(fs, flags, NULL, &text);

	tfs_why_set(summary, "%s", err ? tensorfs_error() : text);
	free(text);
	return err;
}

/* The lock on its state folder is the last thing that the daemon lets go of. */
static int stop_and_wait(struct tfs_target *node, uint32_t flags, struct tfs_why *why)
{
	int state_fd = -1, err = open_state_folder(node, &state_fd, why);

	if (err)
		return err;
	tfs_command_set_deadline(0); /* the node answers, and --handover-timeout bounds the rest */
	err = node->fs ? stop_by_socket(node->fs, flags, why)
		       : stop_by_mount(node->path, flags, why);
	tfs_command_set_deadline(EXIT_TIMEOUT_S);
	if (!err && *why->text)
		puts(why->text);
	if (!err && state_fd >= 0)
		flock(state_fd, LOCK_SH);
	if (state_fd >= 0)
		close(state_fd);
	return err;
}

/* Through a symlink, it is the socket that goes. */
static int remove_socket(const char *path, struct tfs_why *why)
{
	char real[PATH_MAX];

	return realpath(path, real) && !unlink(real)
		       ? 0
		       : tfs_fail_errno(why, "cannot remove the dead node's socket %s", path);
}

static int run_stop(const struct tfs_arguments *arguments)
{
	struct tfs_target *node = arguments->node;
	struct tfs_why why;

	tfs_command_set_deadline(TFS_ANSWER_TIMEOUT_S);

	int err = tfs_target_reach(node, &why);

	if (!err)
		err = stop_and_wait(node, arguments->is_forced ? TENSORFS_STOP_FORCE : 0, &why);
	else if (err == -ECONNREFUSED)
		err = remove_socket(node->path, &why);
	else if (tfs_mountpoint_state(node->path) == TFS_MOUNT_DEAD)
		err = tfs_mountpoint_detach(node->path, &why);
	return err ? tfs_command_fail(&why) : EXIT_SUCCESS;
}

/* A script that runs plain `umount` means the mount, even where TENSORFS_SOCKET is set. */
static int run_umount(const struct tfs_arguments *arguments)
{
	const char *mount = secure_getenv("TENSORFS_MOUNT");

	if (!arguments->count && !(mount && *mount))
		tfs_target_init(arguments->node, TFS_DEFAULT_MOUNT, NULL);
	return run_stop(arguments);
}

const struct tfs_command tfs_stop_command = {
	.name = "stop",
	.summary = "stop a node",
	.help = stop_help,
	.options = { "force" },
	.takes_node = true,
	.run = run_stop,
};

const struct tfs_command tfs_umount_command = {
	.name = "umount",
	.summary = "stop a node, and unmount it",
	.help = umount_help,
	.options = { "force" },
	.takes_node = true,
	.run = run_umount,
};
