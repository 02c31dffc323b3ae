/* What `tensorfs mount` was told. A NULL or 0 asks for the default. */
#ifndef TFS_FS_DAEMON_CONFIG_H
#define TFS_FS_DAEMON_CONFIG_H

#include <limits.h>
#include <sys/types.h>

#include "cluster/discovery/spec.h"
#include "gpu/memory.h"
#include "kvstore/etcd/address.h"
#include "transport/nccl/nccl.h"
#include "transport/verbs/verbs.h"

struct tfs_config {
	char mountpoint[PATH_MAX]; /* absolute, like the other paths */
	char state_folder[PATH_MAX];
	char secret_file[PATH_MAX];
	char pid_file[PATH_MAX];
	char name[TFS_NAME_MAX + 1];
	char task[TFS_TASK_MAX + 1];
	const char *listen, *advertise, *join, *metrics;
	char cluster_file[PATH_MAX];
	struct tfs_cluster_spec spec; /* from that file or TF_CONFIG */
	char any_interface[32];	      /* what `listen` may point to */
	const char *discovery;	      /* dir:PATH, http://... or etcd://... */
	unsigned expect;	      /* nodes to wait for, this one included */
	struct tfs_etcd_access etcd;
	const char *cluster_id;
	const char *network;		/* its position, outermost first, with commas */
	char host_id[TFS_NAME_MAX + 1]; /* in place of the boot id */
	bool has_partition;
	uint32_t partition;
	const char *probe_names; /* glob patterns, separated by commas */
	bool has_group;
	gid_t group;
	struct tfs_memory_config memory;
	uint32_t transport; /* enum tensorfs_transport; 0 is auto */
	unsigned tcp_streams;
	struct tfs_verbs_config verbs;
	struct tfs_nccl_config nccl;
	unsigned copies;
	uint64_t keep_steps; /* 0 keeps all */
	uint64_t timeout_ms, peer_timeout_ms, handover_ms;
	uint64_t spin_us;
	bool uses_page_cache;
	bool logs_at_start; /* or only once it is ready, when standard error is no longer the user's
			     */
};

/* Whether the node can have peers, and so needs a port and the secret. */
static inline bool tfs_config_has_peers(const struct tfs_config *config)
{
	return config->listen || config->join || config->discovery;
}

/* Fills in the default name, state folder and secret file, and makes the folders that they need. */
int tfs_config_complete(struct tfs_config *config, struct tfs_why *why);

#endif
