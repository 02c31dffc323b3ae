/* Which NVLink fabric a GPU is in. Only NVML knows, and it is loaded if the host has it. */
#ifndef TFS_GPU_NVML_H
#define TFS_GPU_NVML_H

#include "gpu/device.h"

/* Spelled as XLA does, CLUSTER-UUID/CLIQUE. Empty for a GPU that is in none. */
struct tfs_fabric {
	char text[48];
};

/* Can block. Makes no CUDA context. */
void tfs_gpus_find_fabrics(const struct tfs_gpu_info *gpus, size_t count,
			   struct tfs_fabric *fabrics);

#endif
