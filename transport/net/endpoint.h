/* IPv4 and IPv6 addresses with a port, written 10.0.0.1:7000 and [fd00::1]:7000. */
#ifndef TFS_TRANSPORT_NET_ENDPOINT_H
#define TFS_TRANSPORT_NET_ENDPOINT_H

#include <netinet/in.h>

#include "common/why.h"

/* Zeroed, it is no address. */
struct tfs_endpoint {
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	};
};

struct tfs_endpoint_text {
	char text[80];
};

bool tfs_endpoint_is_well_formed(const char *text);

/* Numeric addresses only, so it never blocks. */
int tfs_endpoint_parse(const char *text, struct tfs_endpoint *endpoint);

/* Takes host names too, and ":PORT" for every interface. Blocks. Returns how many it found. */
int tfs_endpoint_resolve(const char *text, struct tfs_endpoint *endpoints, size_t capacity,
			 struct tfs_why *why);

struct tfs_endpoint_text tfs_endpoint_text(const struct tfs_endpoint *endpoint);
struct tfs_endpoint tfs_endpoint_of_socket(int fd, bool far_end);

/* A nonblocking socket, or an error whose sentence names the `option` to change. */
int tfs_endpoint_listen(const struct tfs_endpoint *endpoint, const char *option,
			struct tfs_why *why);

uint16_t tfs_endpoint_port(const struct tfs_endpoint *endpoint);
void tfs_endpoint_set_port(struct tfs_endpoint *endpoint, uint16_t port);
bool tfs_endpoint_is_wildcard(const struct tfs_endpoint *endpoint);
bool tfs_endpoint_is_loopback(const struct tfs_endpoint *endpoint);

static inline socklen_t tfs_endpoint_size(const struct tfs_endpoint *endpoint)
{
	return endpoint->any.sa_family == AF_INET ? sizeof(endpoint->v4) : sizeof(endpoint->v6);
}

#endif
