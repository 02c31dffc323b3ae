/* --cluster and TF_CONFIG, turned into the options that they stand for. */
#ifndef TFS_CLUSTER_CLUSTER_FILE_H
#define TFS_CLUSTER_CLUSTER_FILE_H

#include "cluster/config.h"

/*
 * Fills in `spec`, and whichever of task, name, listen, advertise and join were not given.
 * `tf_config` is the variable, or NULL. Blocks, to look up this task's host.
 */
int tfs_cluster_file_apply(struct tfs_cluster_config *config, const char *tf_config,
			   struct tfs_why *why);

#endif
