/* The waits of a node that is starting. */
#ifndef TFS_CLUSTER_STARTUP_H
#define TFS_CLUSTER_STARTUP_H

#include "cluster/cluster.h"

/* Zeroed but for its node, it begins at the first turn, and ends --timeout after the node began. */
struct tfs_start_wait {
	struct tfs_cluster *cluster;
	uint64_t tell_ms, quiet_ms; /* the quiet between two reasons doubles */
	struct tfs_why told;
};

/* Turns the loop once, and says whether there was time left. A long wait tells each new reason. */
bool tfs_start_wait_turn(struct tfs_start_wait *wait, const char *reason);
uint64_t tfs_start_timeout_ms(const struct tfs_cluster *cluster);

/* Turns the loop until --expect nodes are up, or the node should stop. */
int tfs_start_await_expected(struct tfs_cluster *cluster, struct tfs_why *why);

#endif
