/* The table of .sys/topology. It depends on the view alone, so it is the same on every node. */
#ifndef TFS_FS_MOUNT_SYS_TOPOLOGY_H
#define TFS_FS_MOUNT_SYS_TOPOLOGY_H

#include "kvstore/view.h"

void tfs_topology_print(const struct tfs_view *view, struct tfs_buf *out);

#endif
