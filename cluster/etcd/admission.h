/* Who gets into the next view under etcd: joiners, dormant nodes, and those of a lost view. */
#ifndef TFS_CLUSTER_ETCD_ADMISSION_H
#define TFS_CLUSTER_ETCD_ADMISSION_H

#include "cluster/etcd/mirror.h"

/* -EADDRINUSE, which may pass, if a running member has its name or task. */
int tfs_etcd_check_joiner(const struct tfs_etcd_mirror *mirror, const struct tfs_view *view,
			  const struct tfs_member *joiner, struct tfs_why *why);

/* Whether that node is running and asks to join, and is not in the view yet. */
bool tfs_etcd_is_joiner(const struct tfs_etcd_mirror *mirror, const struct tfs_etcd_sign *sign);

/* Adds every joiner that passes the check, and returns whether there was one. */
bool tfs_etcd_admit_joiners(const struct tfs_etcd_mirror *mirror, struct tfs_etcd_record *next);

/* For this node, if it is dormant. -ESTALE if it is not, or its name or task is taken. */
int tfs_etcd_check_waking(const struct tfs_etcd_mirror *mirror, struct tfs_why *why);
void tfs_etcd_wake_up(const struct tfs_etcd_mirror *mirror, struct tfs_etcd_record *next);

/* etcd has lost the record, so this node puts back its own, with any that have joined there. */
void tfs_etcd_restore(const struct tfs_etcd_mirror *mirror, struct tfs_etcd_record *next);

#endif
