#include "tools/cli/target.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/buf.h"
#include "common/path.h"
#include "fs/fuse/mountpoint.h"

#define READ_SIZE (256 * TFS_KIB)
#define TEXT_MAX (512 * TFS_MIB)

int tfs_library_result(int err, struct tfs_why *why)
{
	return err ? tfs_fail(why, err, "%s", tensorfs_error()) : 0;
}

bool tfs_is_socket(const char *path)
{
	struct stat status;

	return !stat(path, &status) && S_ISSOCK(status.st_mode);
}

int tfs_target_init(struct tfs_target *target, const char *path, struct tfs_why *why)
{
	target->fs = NULL;
	return tfs_absolute_path(path ? path : tensorfs_default_path(), target->path, why);
}

int tfs_target_reach(struct tfs_target *target, struct tfs_why *why)
{
	const char *path = target->path;

	if (target->fs)
		return 0;

	enum tfs_mount_state state = tfs_mountpoint_state(path);

	if (state == TFS_MOUNT_DEAD)
		return tfs_fail(why, -ENOTCONN, "the daemon of %s has died; mount it again", path);
	if (state == TFS_MOUNTED)
		return 0;
	if (tfs_is_socket(path))
		return tfs_library_result(tensorfs_connect(path, &target->fs), why);
	if (access(path, F_OK) && errno == EACCES)
		return tfs_fail_errno(why, "cannot look at %s", path);
	return tfs_fail(why, -EINVAL, "no tensorfs is mounted at %s, and no node's socket is there",
			path);
}

static bool write_all(int fd, const char *text)
{
	for (size_t left = strlen(text); left;) {
		ssize_t size = TEMP_FAILURE_RETRY(write(fd, text, left));

		if (size < 0)
			return false;
		text += size;
		left -= (size_t)size;
	}
	return true;
}

static bool read_all(int fd, struct tfs_buf *text)
{
	while (text->size < TEXT_MAX) {
		ssize_t size =
			TEMP_FAILURE_RETRY(read(fd, tfs_buf_reserve(text, READ_SIZE), READ_SIZE));

		if (size <= 0) {
			text->data[text->size] = '\0';
			return !size;
		}
		text->size += (size_t)size;
	}
	errno = EFBIG;
	return false;
}

static int read_file(const char *mount, const char *name, const char *question, char **text,
		     struct tfs_why *why)
{
	struct tfs_buf path = { 0 }, content = { 0 };

	tfs_buf_printf(&path, "%s/.sys/%s", mount, name);

	int fd = open((char *)path.data, (*question ? O_RDWR : O_RDONLY) | O_CLOEXEC);
	int err = fd >= 0 && write_all(fd, question) && read_all(fd, &content)
			  ? 0
			  : tfs_fail_errno(why, "cannot read %s", (char *)path.data);

	if (fd >= 0)
		close(fd);
	if (err)
		tfs_buf_finish(&content);
	*text = err ? NULL : (char *)content.data;
	tfs_buf_finish(&path);
	return err;
}

int tfs_target_read(struct tfs_target *target, const char *name, const char *question, char **text,
		    struct tfs_why *why)
{
	if (!target->fs)
		return read_file(target->path, name, question, text, why);
	return tfs_library_result(*question ? tensorfs_inquire(target->fs, question, NULL, text)
					    : tensorfs_sys(target->fs, name, NULL, text),
				  why);
}
