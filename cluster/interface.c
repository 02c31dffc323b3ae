#include "cluster/interface.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/text.h"

/* Connecting a datagram socket only looks up the route. */
static bool find_route(const struct tfs_endpoint *toward, struct tfs_endpoint *source)
{
	int fd = socket(toward->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return false;

	bool has_route = !connect(fd, &toward->any, tfs_endpoint_size(toward));

	if (has_route)
		*source = tfs_endpoint_of_socket(fd, false);
	close(fd);
	return has_route;
}

static void find_default_interface(char name[IF_NAMESIZE])
{
	FILE *routes = fopen("/proc/net/route", "re");
	char line[256];

	if (!routes)
		return;
	while (!*name && fgets(line, sizeof(line), routes)) {
		char *rest = line;
		const char *interface = strsep(&rest, "\t");

		if (rest && !strncmp(rest, "00000000", strlen("00000000")))
			tfs_copy_text(name, IF_NAMESIZE, interface);
	}
	fclose(routes);
}

/* 0 for an address that is of no use. An IPv6 listener takes IPv4 too. */
static unsigned rank(const struct ifaddrs *it, sa_family_t family, const char *preferred,
		     struct tfs_endpoint *address)
{
	if (!it->ifa_addr || !(it->ifa_flags & IFF_RUNNING) ||
	    (it->ifa_addr->sa_family != family && it->ifa_addr->sa_family != AF_INET))
		return 0;
	address->any.sa_family = it->ifa_addr->sa_family;
	memcpy(address, it->ifa_addr, tfs_endpoint_size(address));
	if (address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr))
		return 0;
	if (tfs_endpoint_is_loopback(address))
		return 1;
	return 2 + (address->any.sa_family == family) + 2 * !strcmp(it->ifa_name, preferred);
}

static void find_best_address(struct tfs_endpoint *best)
{
	sa_family_t family = best->any.sa_family;
	char preferred[IF_NAMESIZE] = "";
	struct ifaddrs *all;
	unsigned best_rank = 0;

	if (getifaddrs(&all))
		return;
	find_default_interface(preferred);
	for (const struct ifaddrs *it = all; it; it = it->ifa_next) {
		struct tfs_endpoint address = { 0 };
		unsigned its_rank = rank(it, family, preferred, &address);

		if (its_rank > best_rank) {
			best_rank = its_rank;
			*best = address;
		}
	}
	freeifaddrs(all);
}

void tfs_interface_choose(const struct tfs_endpoint *toward, struct tfs_endpoint *endpoint)
{
	uint16_t port = tfs_endpoint_port(endpoint);
	bool is_guide = toward && !tfs_endpoint_is_loopback(toward) &&
			(toward->any.sa_family == AF_INET || endpoint->any.sa_family == AF_INET6);

	if (!is_guide || !find_route(toward, endpoint))
		find_best_address(endpoint);
	tfs_endpoint_set_port(endpoint, port);
}
