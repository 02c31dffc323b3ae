/*
 * For LD_PRELOAD: the spill file's disk does what the file that TENSORFS_TEST_DISK names says,
 * while that exists. A first letter of w fails writes, r reads, c changes what is read, and s is
 * stuck.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

static char fault_of(int fd)
{
	const char *path = getenv("TENSORFS_TEST_DISK");
	int order = path && fcntl(fd, F_GETFL) & O_DIRECT ? open(path, O_RDONLY | O_CLOEXEC) : -1;
	char letter = 0;

	if (order >= 0 && read(order, &letter, 1) != 1)
		letter = 0;
	if (order >= 0)
		close(order);
	return letter;
}

static bool fails(int fd, char letter)
{
	while (fault_of(fd) == 's')
		usleep(10000);
	if (fault_of(fd) != letter)
		return false;
	errno = letter == 'w' ? ENOSPC : EIO;
	return true;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved

EXPORTED ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset)
{
	return fails(fd, 'w') ? -1 : syscall(SYS_pwrite64, fd, bytes, size, offset);
}

EXPORTED ssize_t pread(int fd, void *bytes, size_t size, off_t offset)
{
	ssize_t done = fails(fd, 'r') ? -1 : syscall(SYS_pread64, fd, bytes, size, offset);

	if (done > 0 && fault_of(fd) == 'c')
		*(char *)bytes ^= 1;
	return done;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
