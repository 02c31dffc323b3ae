/* How a node finds its cluster, and what it says of itself. NULL or 0 asks for the default. */
#ifndef TFS_CLUSTER_CONFIG_H
#define TFS_CLUSTER_CONFIG_H

#include <limits.h>

#include "cluster/spec.h"
#include "kvstore/etcd/address.h"

struct tfs_cluster_config {
	char name[TFS_NAME_MAX + 1];
	char task[TFS_TASK_MAX + 1];
	char secret_file[PATH_MAX];
	const char *listen, *advertise, *join;
	char cluster_file[PATH_MAX];
	struct tfs_cluster_spec spec; /* from that file or TF_CONFIG */
	char any_interface[32];	      /* what `listen` may point to */
	const char *discovery;	      /* dir:PATH, http://... or etcd://... */
	unsigned expect;	      /* nodes to wait for, this one included */
	struct tfs_etcd_access etcd;
	const char *cluster_id;
	bool encrypts;			/* bulk bytes too */
	const char *network;		/* its position, outermost first, with commas */
	char host_id[TFS_NAME_MAX + 1]; /* in place of the boot id */
	bool has_partition;
	uint32_t partition;
	uint64_t join_timeout_ms, peer_timeout_ms;
};

/* Whether the node can have peers, and so needs a port and the secret. */
static inline bool tfs_config_has_peers(const struct tfs_cluster_config *config)
{
	return config->listen || config->join || config->discovery;
}

#endif
