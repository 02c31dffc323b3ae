/*
 * Partitions and global device ids, by XLA's rules. Whoever numbers the views gives the new view
 * the device table of the last (tfs_device_table_copy), calls tfs_topology_number(), and makes the
 * device table known with the view. The result does not depend on the order of view->members. No
 * I/O and no clock.
 */
#ifndef TFS_CLUSTER_TOPOLOGY_TOPOLOGY_H
#define TFS_CLUSTER_TOPOLOGY_TOPOLOGY_H

#include "cluster/topology/host.h"

/*
 * -EINVAL unless the joiner and the other names in the view all give --partition, or none does.
 * Members that are away have no say, since they may be what is left of an earlier job.
 */
int tfs_topology_check(const struct tfs_view *view, const struct tfs_member *joiner,
		       struct tfs_why *why);

/*
 * Gives each member a row in view->device table, and sets its partition and first_device. While the
 * device table has fewer than `expected` names, the cluster is forming and is numbered afresh as a
 * whole; after that, rows are only added. Returns whether the device table changed.
 */
bool tfs_topology_number(struct tfs_view *view, size_t expected);

/*
 * Only reads the device table. Returns false if some member has no row yet, or one for other GPUs.
 */
bool tfs_topology_apply(struct tfs_view *view);

/* For a lead that lost its state: takes a member's device table if that has the longer history. */
void tfs_topology_recover(struct tfs_view *view, const struct tfs_view *known);

#endif
