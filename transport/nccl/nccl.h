/* GPU to GPU over two-rank NCCL communicators. The library is loaded at run time. */
#ifndef TFS_TRANSPORT_NCCL_H
#define TFS_TRANSPORT_NCCL_H

#include "transport/transport.h"

struct tfs_nccl_config {
	unsigned communicators_max; /* for each GPU; 0 chooses */
};

/*
 * Blocks, so it is for start-up. Gives -ENODEV where the host simply has no GPU or no NCCL; any
 * other error is something that its operator could mend.
 */
int tfs_nccl_create(struct tfs_exchange *exchange, struct tfs_memory *memory,
		    const struct tfs_nccl_config *config, struct tfs_transport **out,
		    struct tfs_why *why);

#endif
