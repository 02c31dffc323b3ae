/*
 * What numbers the views: the lead, or a service outside the cluster. cluster/cluster.c picks one
 * from the configuration. Loop thread only.
 */
#ifndef TFS_CLUSTER_AUTHORITY_H
#define TFS_CLUSTER_AUTHORITY_H

#include "common/why.h"

struct tfs_config;
struct tfs_node;
struct tfs_member;

struct tfs_authority_ops {
	/*
	 * Calls tfs_cluster_listen(), and turns the loop until a view that lists this node is
	 * installed, the node should stop, or --timeout has passed.
	 */
	int (*start)(struct tfs_node *node, struct tfs_why *why);

	/* A view was installed, or a member became reachable or unreachable. */
	void (*review)(struct tfs_node *node);

	/* Sets about ending the incarnation of a member that this node cannot reach. */
	int (*forget)(struct tfs_node *node, const struct tfs_member *member, struct tfs_why *why);

	/* Both may turn the loop, for a bounded time, and run even if `start` failed or never ran.
	 */
	void (*leave)(struct tfs_node *node);
	void (*finish)(struct tfs_node *node);

	/* Optional. Runs before the core answers anything, to fence it if the view is in doubt. */
	void (*check)(struct tfs_node *node);

	/* Optional. How long a dead home may take to be replaced, if that is not --peer-timeout. */
	uint64_t (*grace_ms)(const struct tfs_config *config);
};

extern const struct tfs_authority_ops tfs_lead_authority, tfs_etcd_authority;

#endif
