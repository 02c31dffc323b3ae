/* The table of .sys/topology. It depends on the view alone, so it is the same on every node. */
#ifndef TFS_CLUSTER_TOPOLOGY_TABLE_H
#define TFS_CLUSTER_TOPOLOGY_TABLE_H

#include "cluster/view/view.h"

void tfs_topology_print(const struct tfs_view *view, struct tfs_buf *out);

#endif
