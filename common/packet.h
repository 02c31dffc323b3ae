/* The client socket, as both of its ends use it. */
#ifndef TFS_COMMON_PACKET_H
#define TFS_COMMON_PACKET_H

#include <sys/socket.h>
#include <sys/types.h>

/* Sends one packet, with the descriptor `fd` unless that is negative. */
int tfs_packet_send(int socket, const void *data, size_t size, int fd, int flags);

/*
 * Receives one packet, and returns its full size, 0 at the end, or a negative errno. With `fd`
 * NULL a descriptor that came along is closed; otherwise *fd is it, or -1.
 */
ssize_t tfs_packet_receive(int socket, void *data, size_t capacity, int *fd);

/* bind() or connect() by path. Only its last part must fit in a sockaddr_un. */
#define TFS_SOCKET_NAME_MAX 80
int tfs_socket_bind(int socket, const char *path);
int tfs_socket_connect(int socket, const char *path);

#endif
