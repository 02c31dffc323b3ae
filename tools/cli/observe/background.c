#include "tools/cli/observe/background.h"

#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

static void *perform(void *argument)
{
	struct tfs_background *call = argument;

	call->run(call);
	eventfd_write(call->done_fd, 1);
	return NULL;
}

int tfs_background_start(struct tfs_background *call, void (*run)(struct tfs_background *),
			 struct tfs_why *why)
{
	call->run = run;
	call->done_fd = eventfd(0, EFD_CLOEXEC);
	if (call->done_fd < 0)
		return tfs_fail_errno(why, "cannot start a thread");

	int error = pthread_create(&call->thread, NULL, perform, call);

	if (!error)
		return 0;
	close(call->done_fd);
	return tfs_fail(why, -error, "cannot start a thread: %s", strerror(error));
}

bool tfs_background_await(struct tfs_background *call, int timeout_ms)
{
	if (poll(&(struct pollfd){ call->done_fd, POLLIN }, 1, timeout_ms) != 1)
		return false;
	pthread_join(call->thread, NULL);
	close(call->done_fd);
	return true;
}
