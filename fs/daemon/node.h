/* One node: all its parts, wired to each other and to one loop. Loop thread only. */
#ifndef TFS_FS_DAEMON_NODE_H
#define TFS_FS_DAEMON_NODE_H

#include "fs/daemon/config.h"

struct tfs_node {
	const struct tfs_config *config;
	struct tfs_events events;
	struct tfs_db *db;
	struct tfs_cluster cluster;
	struct tfs_store store;
	struct tfs_retention *retention;
	struct tfs_observer observer;
	struct tfs_server server;
	struct tfs_mount *mount; /* NULL if it has none */
};

/* `node` is zeroed. After an error too, it must be stopped and finished. */
int tfs_node_init(struct tfs_node *node, struct tfs_loop *loop, const struct tfs_config *config,
		  struct tfs_why *why);
/* Founds or joins a cluster, and then opens the socket and the mount. Turns the loop. */
int tfs_node_start(struct tfs_node *node, struct tfs_why *why);

/* Fails all requests and leaves the cluster. Both turn the loop. */
void tfs_node_stop(struct tfs_node *node);
void tfs_node_finish(struct tfs_node *node);

#endif
