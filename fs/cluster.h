/* Connects membership to the network: listening, joining, and what each view sets in motion. */
#ifndef TFS_FS_CLUSTER_H
#define TFS_FS_CLUSTER_H

#include "fs/node.h"

void tfs_cluster_init(struct tfs_node *node);
void tfs_cluster_finish(struct tfs_node *node);

/* Both turn the loop, for a bounded time. */
int tfs_cluster_start(struct tfs_node *node, uint64_t last_view, struct tfs_why *why);
void tfs_cluster_leave(struct tfs_node *node);

#endif
