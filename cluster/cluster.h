/* Connects membership to the network: listening, joining, and what each view sets in motion. */
#ifndef TFS_CLUSTER_CLUSTER_H
#define TFS_CLUSTER_CLUSTER_H

#include "fs/daemon/node.h"

void tfs_cluster_init(struct tfs_node *node);
void tfs_cluster_finish(struct tfs_node *node);

/* Call it before the core may answer anything: the process may have been frozen until now. */
static inline void tfs_cluster_check(struct tfs_node *node)
{
	if (node->authority->check)
		node->authority->check(node);
}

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

/* Passes the request to the authority. A later view shows whether it was granted. */
int tfs_cluster_forget(struct tfs_node *node, const char *name, struct tfs_why *why);
bool tfs_cluster_is_up(const struct tfs_node *node, const struct tfs_member *member);

/* Why the view cannot change: "no-lead", "minority", or "no" if it can. */
const char *tfs_cluster_frozen_by(const struct tfs_node *node);

#endif
