/* What the host knows of a NIC or a GPU, outside libibverbs. These can block. */
#ifndef TFS_TRANSPORT_VERBS_HOST_H
#define TFS_TRANSPORT_VERBS_HOST_H

#include "transport/verbs/choice.h"

/* `sysfs_folder` is the RDMA device's own. */
struct tfs_pci_place tfs_locate_nic(const char *sysfs_folder);
struct tfs_pci_place tfs_locate_gpu(const char *pci_address);

/* Sets `subnet_bits` of each GID that is the address of one of this host's interfaces. */
void tfs_find_subnets(struct tfs_gid *gids, size_t count);

#endif
