/* Which GID, which NIC, and which two ports to join. Pure: no I/O, and nothing of libibverbs. */
#ifndef TFS_TRANSPORT_VERBS_CHOICE_H
#define TFS_TRANSPORT_VERBS_CHOICE_H

#include "common/buf.h"

/* A NIC here is one port of a device. A set of them is a uint32_t with a bit for each index. */
#define TFS_NICS_MAX 16
#define TFS_NIC(index) (UINT32_C(1) << (index))

/* Declares `index`. */
// NOLINTBEGIN(bugprone-macro-parentheses): the first argument is a name
#define tfs_for_each_nic(index, set)                            \
	for (unsigned index = 0; index < TFS_NICS_MAX; index++) \
		if ((set)&TFS_NIC(index))
// NOLINTEND(bugprone-macro-parentheses)

/* Numbered as enum ibv_gid_type is. */
enum tfs_fabric {
	TFS_INFINIBAND = 0,
	TFS_ROCE_V1 = 1,
	TFS_ROCE_V2 = 2,
};

struct tfs_gid {
	uint8_t bytes[16];
	uint8_t fabric;
	uint8_t subnet_bits; /* of all 128; 0 if the address is on no interface that can be seen */
};

/* Higher is better. 0 is an empty slot. */
unsigned tfs_gid_rank(const struct tfs_gid *gid);

/* The position of the first of the best, or -1 if none can be used. */
int tfs_gid_choose(const struct tfs_gid *gids, size_t count);

struct tfs_pci_place {
	char path[256]; /* as in sysfs, from the root complex on; empty if it is no PCI device */
	int numa_node;	/* -1 if unknown */
};

/* Only the order means something: behind one switch, one root complex, one NUMA node, elsewhere. */
unsigned tfs_pci_distance(const struct tfs_pci_place *a, const struct tfs_pci_place *b);

/* Those of the set that are nearest to `gpu`. */
uint32_t tfs_pci_nearest(const struct tfs_pci_place *gpu, const struct tfs_pci_place *nics,
			 uint32_t among);

/* From a port's active_width and active_speed, which are codes. At least 1. */
uint32_t tfs_link_gbits(uint8_t width, uint8_t speed);

/* What the other end of a connection must know of a NIC. */
struct tfs_port {
	struct tfs_gid gid;
	uint32_t lid;
	uint32_t message_max;
	uint32_t gbits; /* a second */
	uint32_t rail;	/* a hash of its name: hosts of one kind cable like names to one switch */
	uint8_t mtu;	/* enum ibv_mtu */
	uint8_t reads_served; /* at once, by one queue pair */
	bool needs_route;     /* a global route header, which RoCE always does */
};

struct tfs_ports {
	uint32_t set;
	struct tfs_port at[TFS_NICS_MAX];
};

void tfs_put_port(struct tfs_buf *buf, const struct tfs_port *port);
void tfs_get_port(struct tfs_reader *reader, struct tfs_port *port);
void tfs_put_ports(struct tfs_buf *buf, const struct tfs_ports *ports);
void tfs_get_ports(struct tfs_reader *reader, struct tfs_ports *ports);

struct tfs_pair {
	uint8_t local, remote;
};

/*
 * Gives each local port at most one remote port, and each remote port no more than it can feed.
 * Only the fastest pairs are made, and of those only the ones on one rail or in one IP subnet, if
 * there are such. `avoided` holds, for each local port, the remote ones to leave out. Returns how
 * many pairs it made.
 */
size_t tfs_ports_pair(const struct tfs_ports *local, const struct tfs_ports *remote,
		      const uint32_t avoided[TFS_NICS_MAX], struct tfs_pair pairs[TFS_NICS_MAX]);

#endif
