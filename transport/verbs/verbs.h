/* One-sided RDMA READs over reliable connections, through libibverbs, which is loaded at run time.
 */
#ifndef TFS_TRANSPORT_VERBS_H
#define TFS_TRANSPORT_VERBS_H

#include "transport/transport.h"

struct tfs_verbs_config {
	const char *devices; /* NAME or NAME:PORT, separated by commas; NULL chooses */
	int gid_index;	     /* -1 chooses */
};

/*
 * Blocks, so it is for start-up, before the pools are used. Gives -ENODEV where the host simply has
 * no RDMA; any other error is something that its operator could mend.
 */
int tfs_verbs_create(struct tfs_exchange *exchange, struct tfs_memory *memory,
		     const struct tfs_verbs_config *config, struct tfs_transport **out,
		     struct tfs_why *why);

/*
 * Whether the NICs reach this end of a transfer in place: false if it would be staged through the
 * host, or could not use RDMA at all. Its blocks must be backed, as they are from propose() on.
 */
bool tfs_verbs_is_direct(struct tfs_transport *transport, const struct tfs_transfer *transfer);

#endif
