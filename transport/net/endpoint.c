/* Parses, resolves and prints addresses, and opens listening sockets. */
#include "transport/net/endpoint.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/text.h"

#define HOST_MAX 256

static bool split(const char *text, char *host, size_t capacity, uint16_t *port)
{
	const char *colon = strrchr(text, ':');
	uint64_t number;

	if (!colon || tfs_parse_u64(colon + 1, &number) || number > UINT16_MAX)
		return false;

	size_t length = (size_t)(colon - text);

	if (length >= 2 && text[0] == '[' && colon[-1] == ']') {
		text++;
		length -= 2;
	} else if (memchr(text, ':', length)) {
		return false;
	}
	tfs_copy_text(host, tfs_min(length + 1, capacity), text);
	*port = (uint16_t)number;
	return length < capacity;
}

bool tfs_endpoint_is_well_formed(const char *text)
{
	char host[HOST_MAX];
	uint16_t port;

	return split(text, host, sizeof(host), &port);
}

static int look_up(const char *text, int flags, struct tfs_endpoint *endpoints, size_t capacity,
		   struct tfs_why *why)
{
	struct addrinfo hints = { .ai_flags = flags, .ai_socktype = SOCK_STREAM }, *found;
	char host[HOST_MAX];
	uint16_t port;
	size_t count = 0;

	if (!split(text, host, sizeof(host), &port))
		return tfs_fail(
			why, -EINVAL,
			"'%s' is not ADDR:PORT; write it like 10.0.0.1:7000, [fd00::1]:7000 or host:7000",
			text);

	int result = getaddrinfo(*host ? host : "0.0.0.0", NULL, &hints, &found);

	if (result)
		return tfs_fail(why, -EHOSTUNREACH, "cannot look up host '%s': %s", host,
				gai_strerror(result));
	for (struct addrinfo *it = found; it && count < capacity; it = it->ai_next, count++) {
		endpoints[count] = (struct tfs_endpoint){ 0 };
		memcpy(&endpoints[count], it->ai_addr, tfs_min(it->ai_addrlen, sizeof(*endpoints)));
		tfs_endpoint_set_port(&endpoints[count], port);
	}
	freeaddrinfo(found);
	return (int)count;
}

int tfs_endpoint_parse(const char *text, struct tfs_endpoint *endpoint)
{
	return look_up(text, AI_NUMERICHOST, endpoint, 1, NULL) == 1 ? 0 : -EINVAL;
}

int tfs_endpoint_resolve(const char *text, struct tfs_endpoint *endpoints, size_t capacity,
			 struct tfs_why *why)
{
	return look_up(text, 0, endpoints, capacity, why);
}

struct tfs_endpoint_text tfs_endpoint_text(const struct tfs_endpoint *endpoint)
{
	struct tfs_endpoint_text out = { "" };
	bool is_v6 = endpoint->any.sa_family == AF_INET6;
	char host[64];

	if (!getnameinfo(&endpoint->any, tfs_endpoint_size(endpoint), host, sizeof(host), NULL, 0,
			 NI_NUMERICHOST))
		snprintf(out.text, sizeof(out.text), is_v6 ? "[%s]:%u" : "%s:%u", host,
			 tfs_endpoint_port(endpoint));
	return out;
}

struct tfs_endpoint tfs_endpoint_of_socket(int fd, bool far_end)
{
	struct tfs_endpoint endpoint = { .v6 = { 0 } };
	socklen_t size = sizeof(endpoint);

	if (far_end)
		getpeername(fd, &endpoint.any, &size);
	else
		getsockname(fd, &endpoint.any, &size);

	/* A socket that takes both families shows an IPv4 caller as ::ffff:a.b.c.d. */
	if (endpoint.any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&endpoint.v6.sin6_addr)) {
		struct sockaddr_in v4 = { .sin_family = AF_INET,
					  .sin_port = endpoint.v6.sin6_port };

		memcpy(&v4.sin_addr, &endpoint.v6.sin6_addr.s6_addr[12], sizeof(v4.sin_addr));
		endpoint.v4 = v4;
	}
	return endpoint;
}

int tfs_endpoint_listen(const struct tfs_endpoint *endpoint, const char *option,
			struct tfs_why *why)
{
	int fd = socket(endpoint->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int on = 1;

	if (fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) &&
	    !bind(fd, &endpoint->any, tfs_endpoint_size(endpoint)) && !listen(fd, SOMAXCONN))
		return fd;

	int err = -errno;

	if (fd >= 0)
		close(fd);
	return tfs_fail(why, err, "cannot listen on %s: %s; give %s another %s",
			tfs_endpoint_text(endpoint).text, strerror(-err), option,
			err == -EADDRINUSE || err == -EACCES ? "port" : "address");
}

uint16_t tfs_endpoint_port(const struct tfs_endpoint *endpoint)
{
	return ntohs(endpoint->any.sa_family == AF_INET ? endpoint->v4.sin_port
							: endpoint->v6.sin6_port);
}

void tfs_endpoint_set_port(struct tfs_endpoint *endpoint, uint16_t port)
{
	if (endpoint->any.sa_family == AF_INET)
		endpoint->v4.sin_port = htons(port);
	else
		endpoint->v6.sin6_port = htons(port);
}

bool tfs_endpoint_is_wildcard(const struct tfs_endpoint *endpoint)
{
	if (endpoint->any.sa_family == AF_INET)
		return endpoint->v4.sin_addr.s_addr == htonl(INADDR_ANY);
	return IN6_IS_ADDR_UNSPECIFIED(&endpoint->v6.sin6_addr);
}

bool tfs_endpoint_is_loopback(const struct tfs_endpoint *endpoint)
{
	if (endpoint->any.sa_family == AF_INET)
		return ntohl(endpoint->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
	return IN6_IS_ADDR_LOOPBACK(&endpoint->v6.sin6_addr);
}
