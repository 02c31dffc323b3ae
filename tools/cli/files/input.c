#include "tools/cli/files/input.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/alloc.h"

/* A folder can have more .npy files than the usual soft limit of 1,024. */
static void allow_more_files(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit) && limit.rlim_cur < limit.rlim_max) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

int tfs_input_open(const char *path, struct tfs_input **input, struct tfs_why *why)
{
	struct stat status;

	allow_more_files();

	/* Not blocking, or a pipe would hang before it could be refused. */
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC), err = -errno;

	if (fd < 0)
		return tfs_fail(why, err, "%s", strerror(-err));
	if (fstat(fd, &status) || !S_ISREG(status.st_mode)) {
		close(fd);
		return tfs_fail(why, -EINVAL, "it is not a regular file");
	}
	*input = tfs_alloc(sizeof(**input) + strlen(path) + 1);
	(*input)->fd = fd;
	(*input)->size = (uint64_t)status.st_size;
	memcpy((*input)->path, path, strlen(path) + 1);
	return 0;
}

int tfs_input_read(const struct tfs_input *input, uint64_t offset, size_t size, void *out,
		   struct tfs_why *why)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = TEMP_FAILURE_RETRY(
			pread(input->fd, (char *)out + done, size - done, (off_t)(offset + done)));

		if (count < 0)
			return tfs_fail_errno(why, "reading failed");
		if (!count)
			return tfs_fail(why, -EIO, "it was truncated while it was being read");
		done += (size_t)count;
	}
	return 0;
}

int tfs_input_read_start(const struct tfs_input *input, size_t size, struct tfs_buf *start,
			 struct tfs_why *why)
{
	size_t missing = tfs_max(tfs_min(size, input->size), start->size) - start->size;
	int err = tfs_input_read(input, start->size, missing, tfs_buf_reserve(start, missing), why);

	if (!err)
		start->size += missing;
	return err;
}

void tfs_input_close(struct tfs_input *input)
{
	close(input->fd);
	free(input);
}
