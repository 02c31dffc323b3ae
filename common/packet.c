#include "common/packet.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/text.h"

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

int tfs_packet_send(int socket, const void *data, size_t size, int fd, int flags)
{
	struct iovec payload = { (void *)data, size };
	struct msghdr message = { .msg_iov = &payload, .msg_iovlen = 1 };
	union control control = { .bytes = { 0 } };

	if (fd >= 0) {
		control.header.cmsg_len = CMSG_LEN(sizeof(fd));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
	}
	return TEMP_FAILURE_RETRY(sendmsg(socket, &message, flags | MSG_NOSIGNAL)) < 0 ? -errno : 0;
}

ssize_t tfs_packet_receive(int socket, void *data, size_t capacity, int *fd)
{
	union control control;
	struct iovec payload = { data, capacity };
	struct msghdr message = {
		.msg_iov = &payload,
		.msg_iovlen = 1,
		.msg_control = fd ? &control : NULL,
		.msg_controllen = fd ? CMSG_LEN(sizeof(*fd)) : 0,
	};
	ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_TRUNC | MSG_CMSG_CLOEXEC));

	if (fd)
		*fd = -1;
	if (size < 0)
		return -errno;
	if (fd && CMSG_FIRSTHDR(&message) && control.header.cmsg_type == SCM_RIGHTS)
		memcpy(fd, CMSG_DATA(&control.header), sizeof(*fd));
	return size;
}

static int use_address(int socket, const struct sockaddr_un *address, bool is_server)
{
	const struct sockaddr *generic = (const struct sockaddr *)address;
	long result = is_server ? bind(socket, generic, sizeof(*address))
				: TEMP_FAILURE_RETRY(connect(socket, generic, sizeof(*address)));

	return result ? -errno : 0;
}

static int use_path(int socket, const char *path, bool is_server)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const char *name = strrchr(path, '/');
	char folder[PATH_MAX];

	if (strlen(path) < sizeof(address.sun_path)) {
		tfs_copy_text(address.sun_path, sizeof(address.sun_path), path);
		return use_address(socket, &address, is_server);
	}
	if (!name || name - path >= PATH_MAX || strlen(name + 1) > TFS_SOCKET_NAME_MAX)
		return -ENAMETOOLONG;
	tfs_copy_text(folder, (size_t)(name - path) + 1, path);

	int folder_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (folder_fd < 0)
		return -errno;
	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d%s", folder_fd, name);

	int err = use_address(socket, &address, is_server);

	close(folder_fd);
	return err;
}

int tfs_socket_bind(int socket, const char *path)
{
	return use_path(socket, path, true);
}

int tfs_socket_connect(int socket, const char *path)
{
	return use_path(socket, path, false);
}
