/* What a node publishes about its host. Members carry it encoded, and few ever need to open it. */
#ifndef TFS_CLUSTER_TOPOLOGY_HOST_H
#define TFS_CLUSTER_TOPOLOGY_HOST_H

#include "cluster/view/view.h"
#include "common/why.h"

#define TFS_BOOT_ID_MAX 63
#define TFS_NETWORK_MAX 255
#define TFS_NICS_MAX 32
#define TFS_PARTITION_MAX 1000000
#define TFS_NO_NUMA_NODE (-1)

struct tfs_nic {
	char name[32];
	bool is_rdma;
	uint32_t speed_mbps; /* 0 if unknown */
	int32_t numa_node;
};

struct tfs_host_gpu {
	uint8_t uuid[16];
	char name[96];
	uint8_t major, minor; /* its compute capability */
	uint64_t memory;
	int32_t numa_node;
	char fabric[48]; /* as XLA spells it, CLUSTER-UUID/CLIQUE; or empty */
};

struct tfs_host {
	char boot_id[TFS_BOOT_ID_MAX + 1];
	char network[TFS_NETWORK_MAX + 1]; /* outermost first, separated by commas; or empty */
	bool has_partition;
	uint32_t partition;
	uint32_t nic_count, gpu_count;
	struct tfs_nic nics[TFS_NICS_MAX];
	struct tfs_host_gpu gpus[TENSORFS_GPUS_MAX];
};

/* The sentence does not say where the position came from. */
int tfs_network_check(const char *network, struct tfs_why *why);

/* Sets what `member` says of its host. It borrows `storage`, which must start empty. */
void tfs_member_describe(struct tfs_member *member, const struct tfs_host *host,
			 struct tfs_buf *storage);

/* False, with a zeroed host, if the member has no description or a malformed one. */
bool tfs_member_host(const struct tfs_member *member, struct tfs_host *host);

/* Hashes. The first is 0 unless all the GPUs are in one fabric. */
uint64_t tfs_host_fabric(const struct tfs_host *host);
uint64_t tfs_host_gpu_set(const struct tfs_host *host);

#endif
