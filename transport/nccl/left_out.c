/* Stands in for this folder in a build without the headers of CUDA and NCCL. */
#include <errno.h>

#include "transport/nccl/nccl.h"

int tfs_nccl_create(struct tfs_exchange *exchange, struct tfs_memory *memory,
		    const struct tfs_nccl_config *config, struct tfs_transport **out,
		    struct tfs_why *why)
{
	return tfs_fail(why, -ENODEV, "this build left NCCL out; build again with nccl.h");
}
