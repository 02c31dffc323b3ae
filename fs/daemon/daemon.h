/* The life of a node's process, from its first descriptor to its last. */
#ifndef TFS_FS_DAEMON_DAEMON_H
#define TFS_FS_DAEMON_DAEMON_H

#include "fs/daemon/config.h"

/*
 * Runs until the node is stopped or unmounted, gets SIGTERM, SIGINT or SIGHUP, or loses its
 * --parent. Calls `ready` once the node has joined and answers, and then tells the service manager,
 * if there is one. Call it with no other thread running.
 */
int tfs_daemon_run(const struct tfs_config *config, void (*ready)(void *), void *context,
		   struct tfs_why *why);

#endif
