/*
 * One-sided RDMA READs over reliable connections, through libibverbs, which is loaded at run time.
 */
#ifndef TFS_TRANSPORT_VERBS_H
#define TFS_TRANSPORT_VERBS_H

#include "transport/transport.h"

struct tfs_verbs_config {
	const char *devices; /* NAME or NAME:PORT, separated by commas; NULL chooses */
	int gid_index;	     /* -1 chooses */
	int traffic_class, service_level;
	int partition_key;	   /* without its bit of membership; 0 chooses */
	uint64_t retry_timeout_ms; /* 0 for the default */
};

/*
 * Blocks, so it is for start-up, before the pools are used. Gives -ENODEV where the host simply has
 * no RDMA; any other error is something that its operator could mend.
 */
int tfs_verbs_create(struct tfs_exchange *exchange, struct tfs_memory *memory,
		     const struct tfs_verbs_config *config, struct tfs_transport **out,
		     struct tfs_why *why);

#endif
