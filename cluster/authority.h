/* What numbers the views: the lead, or etcd. Loop thread only. */
#ifndef TFS_CLUSTER_AUTHORITY_H
#define TFS_CLUSTER_AUTHORITY_H

#include "transport/net/endpoint.h"

struct tfs_cluster;
struct tfs_cluster_config;
struct tfs_member;

struct tfs_authority_ops {
	/* Makes cluster->authority_state, which `finish` frees. */
	void (*init)(struct tfs_cluster *cluster);
	/*
	 * Calls tfs_cluster_listen(), and turns the loop until a view that lists this node is
	 * installed, the node should stop, or --timeout has passed.
	 */
	int (*start)(struct tfs_cluster *cluster, struct tfs_why *why);
	/* Optional. A member has become unreachable, and the membership is about to hear of it. */
	void (*on_silence)(struct tfs_cluster *cluster);
	/* A view was installed, or a member became reachable or unreachable. */
	void (*review)(struct tfs_cluster *cluster);
	/* Sets about ending the incarnation of a member that this node cannot reach. */
	int (*forget)(struct tfs_cluster *cluster, const struct tfs_member *member,
		      struct tfs_why *why);
	/* Both may turn the loop for a bounded time, and run even if `start` has not succeeded. */
	void (*leave)(struct tfs_cluster *cluster);
	void (*finish)(struct tfs_cluster *cluster);
	/* Fences the node if its view may be out of date. */
	void (*check)(struct tfs_cluster *cluster);

	/* Where to dial a member. */
	struct tfs_endpoint (*locate)(const struct tfs_cluster *cluster,
				      const struct tfs_member *member);
	/* Why the view cannot change: "no-lead", "minority", "no-lease" or "etcd-full"; or "no". */
	const char *(*frozen_by)(const struct tfs_cluster *cluster);
	/* How long a dead home may take to be replaced. */
	uint64_t (*grace_ms)(const struct tfs_cluster_config *config);
};

extern const struct tfs_authority_ops tfs_lead_authority, tfs_etcd_authority;

#endif
