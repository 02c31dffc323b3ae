/* Which NVLink fabric a GPU is in. Only NVML knows, and it is loaded if the host has it. */
#ifndef TFS_GPU_NVML_H
#define TFS_GPU_NVML_H

#include "gpu/device.h"

/* Zeroed for a GPU that is in none. */
struct tfs_fabric {
	uint8_t cluster[16];
	uint32_t clique;
};

struct tfs_fabric_name {
	char text[48];
};

/* Can block. Makes no CUDA context. Whatever goes wrong, the answer is no fabric. */
void tfs_gpus_find_fabrics(const struct tfs_gpu_info *gpus, size_t count,
			   struct tfs_fabric *fabrics);

bool tfs_fabric_is_shared(const struct tfs_fabric *a, const struct tfs_fabric *b);

/* Spelled as XLA does, CLUSTER-UUID/CLIQUE. Empty for no fabric. */
struct tfs_fabric_name tfs_fabric_name(const struct tfs_fabric *fabric);

#endif
