#include "transport/verbs/host.h"

#include <ctype.h>
#include <ifaddrs.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

static int numa_node_of(const char *folder)
{
	char path[PATH_MAX], line[16] = "";
	uint64_t node;

	snprintf(path, sizeof(path), "%s/numa_node", folder);

	FILE *file = fopen(path, "re");

	if (file) {
		if (fgets(line, sizeof(line), file))
			line[strcspn(line, "\n")] = '\0';
		fclose(file);
	}
	return tfs_parse_u64(line, &node) ? -1 : (int)node;
}

static struct tfs_pci_place locate(const char *folder)
{
	struct tfs_pci_place place = { .numa_node = numa_node_of(folder) };
	char resolved[PATH_MAX];
	const char *root = realpath(folder, resolved) ? strstr(resolved, "/pci") : NULL;

	if (root)
		tfs_copy_text(place.path, sizeof(place.path), root + 1);
	return place;
}

struct tfs_pci_place tfs_locate_nic(const char *sysfs_folder)
{
	char folder[PATH_MAX];

	snprintf(folder, sizeof(folder), "%s/device", sysfs_folder);
	return locate(folder);
}

/* CUDA writes the address in capitals, and sysfs does not. */
struct tfs_pci_place tfs_locate_gpu(const char *pci_address)
{
	char folder[PATH_MAX];

	snprintf(folder, sizeof(folder), "/sys/bus/pci/devices/%s", pci_address);
	for (char *letter = folder; *letter; letter++)
		*letter = (char)tolower((unsigned char)*letter);
	return locate(folder);
}

/* Writes an IP address over the end of `bytes`, where a GID holds it. */
static void overlay(uint8_t bytes[16], int family, const void *address)
{
	if (family == AF_INET)
		memcpy(bytes + 12, &((const struct sockaddr_in *)address)->sin_addr, 4);
	else
		memcpy(bytes, &((const struct sockaddr_in6 *)address)->sin6_addr, 16);
}

static struct tfs_gid gid_of(const struct ifaddrs *interface)
{
	struct tfs_gid gid = { .bytes = { [10] = 0xff, [11] = 0xff } };
	uint8_t mask[16];

	memset(mask, 0xff, sizeof(mask));
	overlay(gid.bytes, interface->ifa_addr->sa_family, interface->ifa_addr);
	overlay(mask, interface->ifa_addr->sa_family, interface->ifa_netmask);
	for (size_t i = 0; i < sizeof(mask); i++)
		gid.subnet_bits += __builtin_popcount(mask[i]);
	return gid;
}

void tfs_find_subnets(struct tfs_gid *gids, size_t count)
{
	struct ifaddrs *all;

	if (getifaddrs(&all))
		return;
	for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
		if (!each->ifa_addr || !each->ifa_netmask ||
		    (each->ifa_addr->sa_family != AF_INET && each->ifa_addr->sa_family != AF_INET6))
			continue;

		struct tfs_gid own = gid_of(each);

		for (size_t i = 0; i < count; i++)
			if (!memcmp(gids[i].bytes, own.bytes, sizeof(own.bytes)))
				gids[i].subnet_bits = own.subnet_bits;
	}
	freeifaddrs(all);
}
