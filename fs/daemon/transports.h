/* Which transports a node has, and in what order it prefers them. */
#ifndef TFS_FS_DAEMON_TRANSPORTS_H
#define TFS_FS_DAEMON_TRANSPORTS_H

#include "fs/daemon/config.h"

/*
 * One that --transport forces must work. Otherwise those that do not are left out, with an event.
 */
int tfs_transports_add(struct tfs_store *store, const struct tfs_config *config,
		       struct tfs_why *why);

#endif
