/* The checks of `tensorfs doctor`. Each runs on its own thread, and adds at least one finding. */
#ifndef TFS_TOOLS_CLI_OBSERVE_CHECKS_H
#define TFS_TOOLS_CLI_OBSERVE_CHECKS_H

#include "common/why.h"
#include "tools/cli/observe/rows.h"

enum tfs_verdict {
	TFS_VERDICT_OK,
	TFS_VERDICT_ABSENT, /* it is optional, or there is nothing to check */
	TFS_VERDICT_WARNING,
	TFS_VERDICT_FAILURE,
};

/* What the node said. Unless `err` is 0, all of that is NULL. */
struct tfs_node_facts {
	const char *path;
	bool is_named; /* by the user, who then expects a node there */
	bool is_socket;
	int err;
	struct tfs_why why;
	json_t *status, *caller; /* one row each; only a mount has a `caller` */
	json_t *members, *answers;
};

#define TFS_CHECKS_QUESTION "status\nunheard\nmemory\nsteps\nholders\nfull-steps\n"

struct tfs_checking {
	const char *check;
	const struct tfs_node_facts *node;
	json_t *findings;
};

/* `mend` is NULL only if all is well. */
void tfs_find(struct tfs_checking *checking, enum tfs_verdict verdict, const char *mend,
	      const char *format, ...) TFS_PRINTF(4, 5);

/* For a sentence of the form "cause; mend". `mend` stands in if it has none. */
void tfs_find_why(struct tfs_checking *checking, enum tfs_verdict verdict, const char *mend,
		  const struct tfs_why *why);

typedef void tfs_check_fn(struct tfs_checking *checking);

/* check_host.c, check_hardware.c, check_cluster.c and check_room.c */
tfs_check_fn tfs_check_fuse, tfs_check_proc, tfs_check_memory, tfs_check_memlock,
	tfs_check_descriptors;
tfs_check_fn tfs_check_cuda, tfs_check_nccl, tfs_check_rdma, tfs_check_gpudirect;
tfs_check_fn tfs_check_mount, tfs_check_peers;
tfs_check_fn tfs_check_pools, tfs_check_spill, tfs_check_quotas;

#endif
