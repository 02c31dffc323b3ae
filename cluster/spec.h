/* TensorFlow's description of a cluster: jobs of numbered tasks, each with an address. No I/O. */
#ifndef TFS_CLUSTER_SPEC_H
#define TFS_CLUSTER_SPEC_H

#include "cluster/view/view.h"
#include "common/why.h"

#define TFS_CLUSTER_SPEC_MAX (4 * TFS_MIB)
#define TFS_SPEC_ADDRESS_MAX 263

struct tfs_spec_task {
	char task[TFS_TASK_MAX + 1];		/* job:index */
	char address[TFS_SPEC_ADDRESS_MAX + 1]; /* HOST:PORT */
};

/* Zeroed, it is empty. */
struct tfs_cluster_spec {
	struct tfs_spec_task *tasks; /* jobs as written, and each by index: the first is the lead */
	size_t count;
	char own_task[TFS_TASK_MAX + 1]; /* TF_CONFIG's "task", or empty */
};

/*
 * Takes a ClusterSpec's dictionary or a ClusterDef's JSON, bare or as the "cluster" of a TF_CONFIG.
 * A TF_CONFIG without a cluster gives no tasks. After -EINVAL the spec is empty.
 */
int tfs_cluster_spec_parse(struct tfs_bytes json, struct tfs_cluster_spec *spec,
			   struct tfs_why *why);
void tfs_cluster_spec_finish(struct tfs_cluster_spec *spec);

const struct tfs_spec_task *tfs_cluster_spec_find(const struct tfs_cluster_spec *spec,
						  const char *task);

#endif
