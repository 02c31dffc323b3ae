#include "tools/cli/observe/background.h"

#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

static void *perform(void *argument)
{
	struct tfs_chore *chore = argument;

	chore->run(chore);
	eventfd_write(chore->done_fd, 1);
	return NULL;
}

int tfs_chore_start(struct tfs_chore *chore, void (*run)(struct tfs_chore *), struct tfs_why *why)
{
	chore->run = run;
	chore->done_fd = eventfd(0, EFD_CLOEXEC);
	if (chore->done_fd < 0)
		return tfs_fail_errno(why, "cannot start a thread");

	int error = pthread_create(&chore->thread, NULL, perform, chore);

	if (!error)
		return 0;
	close(chore->done_fd);
	return tfs_fail(why, -error, "cannot start a thread: %s", strerror(error));
}

bool tfs_chore_await(struct tfs_chore *chore, int timeout_ms)
{
	if (poll(&(struct pollfd){ chore->done_fd, POLLIN }, 1, timeout_ms) != 1)
		return false;
	pthread_join(chore->thread, NULL);
	close(chore->done_fd);
	return true;
}
