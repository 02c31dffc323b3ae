/* What Linux and the GPU driver say about this host. It can block, so it runs before serving. */
#ifndef TFS_CLUSTER_TOPOLOGY_HARDWARE_H
#define TFS_CLUSTER_TOPOLOGY_HARDWARE_H

#include "cluster/topology/host.h"
#include "gpu/device.h"

/* `root` is what comes before /proc and /sys. What cannot be read is left unknown. */
void tfs_hardware_detect(const char *root, const struct tfs_gpu_info *gpus, uint32_t gpu_count,
			 struct tfs_host *host);

#endif
