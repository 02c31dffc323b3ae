/* This node's place in the topology: what it publishes, and what it reports of each new view. */
#ifndef TFS_CLUSTER_POSITION_H
#define TFS_CLUSTER_POSITION_H

#include "cluster/cluster.h"
#include "gpu/device.h"

/* Describes the host in membership.self, once the GPUs are known and before joining. */
int tfs_position_publish(struct tfs_cluster *cluster, const struct tfs_gpu_info *gpus,
			 uint32_t gpu_count, struct tfs_why *why);

/* Raises an event for each member that is new since `old`, and came with other GPUs. */
void tfs_position_report(struct tfs_cluster *cluster, const struct tfs_view *old);

#endif
