/* What `tensorfs mount` or `serve` was told. A NULL or 0 asks for the default. */
#ifndef TFS_FS_DAEMON_CONFIG_H
#define TFS_FS_DAEMON_CONFIG_H

#include "fs/fuse/mount.h"
#include "transport/nccl/nccl.h"
#include "transport/verbs/verbs.h"

struct tfs_config {
	struct tfs_cluster_config cluster;
	struct tfs_store_config store;
	struct tfs_server_config server;
	struct tfs_mount_config mount;

	char state_folder[PATH_MAX]; /* absolute, like the other paths */
	bool is_state_temporary;
	char pid_file[PATH_MAX];
	pid_t parent; /* the node stops when that process ends */
	const char *metrics;

	uint32_t transport; /* enum tensorfs_transport; 0 is auto */
	bool verifies;
	unsigned tcp_streams;
	const char *tcp_congestion;
	struct tfs_verbs_config verbs;
	struct tfs_nccl_config nccl;

	/* Otherwise it logs only once it is ready, when standard error is no longer the user's. */
	bool logs_at_start;
};

/* Fills in the defaults that depend on the host, and makes the folders that they need. */
int tfs_config_complete(struct tfs_config *config, struct tfs_why *why);

#endif
