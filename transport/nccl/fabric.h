/* Which NVLink fabric a GPU belongs to, from NVML, which is optional and loaded at run time. */
#ifndef TFS_TRANSPORT_NCCL_FABRIC_H
#define TFS_TRANSPORT_NCCL_FABRIC_H

#include "common/util.h"

/* Zeroed, it is no fabric. */
struct tfs_fabric {
	uint8_t cluster[16];
	uint32_t clique;
};

/* Blocks. Whatever goes wrong, the answer is no fabric. */
struct tfs_fabric tfs_fabric_find(const char *pci_address);

bool tfs_fabric_is_shared(const struct tfs_fabric *a, const struct tfs_fabric *b);

#endif
