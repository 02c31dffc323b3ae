#include "fs/daemon/supervisor.h"

#include <errno.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/util.h"

#define SEND_TIMEOUT_S 5
#define MESSAGE_MAX 1024

void tfs_supervisor_init(struct tfs_supervisor *supervisor)
{
	const char *path = getenv("NOTIFY_SOCKET");
	size_t length = path ? strlen(path) : 0;

	*supervisor = (struct tfs_supervisor){ .address.sun_family = AF_UNIX };
	if (length && length <= sizeof(supervisor->address.sun_path)) {
		memcpy(supervisor->address.sun_path, path, length);
		if (*path == '@')
			supervisor->address.sun_path[0] = '\0'; /* the abstract namespace */
		supervisor->address_size =
			(socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
	}
	unsetenv("NOTIFY_SOCKET");
}

/* Only the first line of `status` is sent, since a second would be read as an assignment. */
static int tell(const struct tfs_supervisor *supervisor, const char *assignments,
		const char *status)
{
	const struct timeval timeout = { .tv_sec = SEND_TIMEOUT_S };
	char message[MESSAGE_MAX];
	int err = 0;

	if (!supervisor->address_size)
		return 0;
	snprintf(message, sizeof(message), "%sSTATUS=%.*s", assignments, (int)strcspn(status, "\n"),
		 status);

	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	if (sendto(fd, message, strlen(message), MSG_NOSIGNAL,
		   (const struct sockaddr *)&supervisor->address, supervisor->address_size) < 0)
		err = -errno;
	close(fd);
	return err;
}

static void ask_for_time(const struct tfs_supervisor *supervisor, const char *assignment,
			 uint64_t limit_ms, const char *status)
{
	char assignments[64];

	snprintf(assignments, sizeof(assignments), "%sEXTEND_TIMEOUT_USEC=%" PRIu64 "\n",
		 assignment, tfs_min(limit_ms, UINT64_MAX / 1000) * 1000);
	tell(supervisor, assignments, status);
}

void tfs_supervisor_starting(const struct tfs_supervisor *supervisor, uint64_t limit_ms)
{
	ask_for_time(supervisor, "", limit_ms, "Joining the cluster");
}

void tfs_supervisor_stopping(const struct tfs_supervisor *supervisor, uint64_t limit_ms)
{
	ask_for_time(supervisor, "STOPPING=1\n", limit_ms, "Handing tensors over");
}

int tfs_supervisor_ready(const struct tfs_supervisor *supervisor, const char *mountpoint,
			 const char *socket)
{
	char status[MESSAGE_MAX];

	snprintf(status, sizeof(status), "%s at %s", *mountpoint ? "Mounted" : "Serving",
		 *mountpoint ? mountpoint : socket);
	return tell(supervisor, "READY=1\n", status);
}

void tfs_supervisor_failed(const struct tfs_supervisor *supervisor, const char *reason)
{
	tell(supervisor, "", reason);
}
