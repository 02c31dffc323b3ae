/* What transports ask of their host. These can block. */
#ifndef TFS_TRANSPORT_HOST_H
#define TFS_TRANSPORT_HOST_H

#include "common/buf.h"
#include "common/text.h"

struct tfs_word tfs_boot_id(void); /* empty if it cannot be read */
bool tfs_host_has_rdma(void);
bool tfs_host_has_active_rdma_port(void);

/* Appends the UUID of each GPU whose memory that one can access, its own included. */
void tfs_gpu_list_reachable(int gpu, struct tfs_buf *uuids);
bool tfs_gpu_is_listed(struct tfs_bytes uuids, const uint8_t uuid[16]);

#endif
