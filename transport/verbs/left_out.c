/* Stands in for this folder in a build without the headers of libibverbs. */
#include <errno.h>

#include "transport/verbs/verbs.h"

int tfs_verbs_create(struct tfs_exchange *exchange, struct tfs_memory *memory,
		     const struct tfs_verbs_config *config, struct tfs_transport **out,
		     struct tfs_why *why)
{
	return tfs_fail(why, -ENODEV, "this build left RDMA out; build again with libibverbs-dev");
}
