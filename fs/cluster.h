/* Connects membership to the network: listening, joining, and what each view sets in motion. */
#ifndef TFS_FS_CLUSTER_H
#define TFS_FS_CLUSTER_H

#include "fs/node.h"

void tfs_cluster_init(struct tfs_node *node);
void tfs_cluster_finish(struct tfs_node *node);

/* Both turn the loop, for a bounded time. */
int tfs_cluster_start(struct tfs_node *node, struct tfs_why *why);
void tfs_cluster_leave(struct tfs_node *node);

/*
 * For an authority: listens, and sets the address in membership.self. `toward` is somewhere that
 * the other nodes reach too, or NULL. Without --listen, the node stays on loopback if that is; and
 * with discovery, a wildcard listener advertises the interface that leads there.
 */
int tfs_cluster_listen(struct tfs_node *node, const struct tfs_endpoint *toward,
		       struct tfs_why *why);

#endif
