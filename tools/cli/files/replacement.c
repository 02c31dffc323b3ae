#include "tools/cli/files/replacement.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/path.h"
#include "tools/cli/files/path.h"
#include "tools/cli/files/signals.h"

static const char *volatile unfinished;

static void remove_and_end(int signal)
{
	if (unfinished)
		unlink(unfinished);
	raise(signal);
}

/* As a shell's `>` would, it follows a link and keeps the mode of what is there. */
static int find_target(const char *path, char target[PATH_MAX], mode_t *mode, struct tfs_why *why)
{
	mode_t mask = umask(0);
	struct stat status;

	umask(mask);
	*mode = 0666 & ~mask;
	if (lstat(path, &status))
		return errno == ENOENT && !tfs_has_suffix(path, "/")
			       ? tfs_absolute_path(path, target, why)
			       : tfs_fail_errno(why, "cannot write %s", path);
	if (!stat(path, &status) && !S_ISREG(status.st_mode))
		return tfs_fail(why, -EINVAL, "cannot write %s: it is %s; name a file", path,
				S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
	if (!realpath(path, target))
		return tfs_fail_errno(why, "cannot follow %s", path);
	*mode = status.st_mode & 0777;
	return 0;
}

int tfs_replacement_init(struct tfs_replacement *file, const char *path, struct tfs_why *why)
{
	mode_t mode;
	int err = find_target(path, file->path, &mode, why);

	if (err)
		return err;
	signal(SIGXFSZ, SIG_IGN); /* so that it comes as EFBIG */
	tfs_on_interruption(remove_and_end);

	char *draft = tfs_path_beside(file->path, ".tensorfs-save-XXXXXX");

	file->fd = mkostemp(draft, O_CLOEXEC);
	if (file->fd < 0) {
		err = tfs_fail_errno(why, "cannot write %s", path);
		free(draft);
		return err;
	}
	unfinished = file->draft = draft;
	fchmod(file->fd, mode); /* which some filesystems have no use for */
	return 0;
}

int tfs_replacement_write(struct tfs_replacement *file, const void *bytes, size_t size,
			  struct tfs_why *why)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = TEMP_FAILURE_RETRY(
			write(file->fd, (const char *)bytes + done, size - done));

		if (count < 0)
			return tfs_fail_errno(why, "cannot write %s", file->path);
		done += (size_t)count;
	}
	return 0;
}

/* The file is whole either way, so a folder that cannot be synced is no failure. */
static void sync_folder(const char *path)
{
	char *folder = tfs_path_beside(path, ".");
	int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd >= 0) {
		fsync(fd);
		close(fd);
	}
	free(folder);
}

static void forget_draft(struct tfs_replacement *file)
{
	unfinished = NULL;
	free(file->draft);
	file->draft = NULL;
}

static int close_draft(struct tfs_replacement *file)
{
	int fd = file->fd;

	file->fd = -1;
	return fd < 0 ? 0 : close(fd);
}

int tfs_replacement_commit(struct tfs_replacement *file, struct tfs_why *why)
{
	if (fsync(file->fd) || close_draft(file) || rename(file->draft, file->path))
		return tfs_fail_errno(why, "cannot write %s", file->path);
	forget_draft(file);
	sync_folder(file->path);
	return 0;
}

void tfs_replacement_finish(struct tfs_replacement *file)
{
	if (!file->draft)
		return;
	unlink(file->draft);
	close_draft(file);
	forget_draft(file);
}
