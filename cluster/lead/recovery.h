/* How a node becomes the lead: of the cluster that was there before, if any of it is left. */
#ifndef TFS_CLUSTER_LEAD_RECOVERY_H
#define TFS_CLUSTER_LEAD_RECOVERY_H

#include "cluster/cluster.h"

/*
 * Queries the members of `survivors`, or with NULL those of the stored view if this node led that,
 * and installs a first view. Turns the loop, for up to twice --peer-timeout.
 */
int tfs_recover_view(struct tfs_cluster *cluster, const struct tfs_view *survivors,
		     struct tfs_why *why);

#endif
