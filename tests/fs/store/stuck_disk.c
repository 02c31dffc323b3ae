/*
 * For LD_PRELOAD: fdatasync() does not return while the file that TENSORFS_TEST_STUCK names exists.
 */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((visibility("default"))) int fdatasync(int fildes)
{
	const char *path = getenv("TENSORFS_TEST_STUCK");

	while (path && !access(path, F_OK))
		usleep(10000);
	return (int)syscall(SYS_fdatasync, fildes);
}
