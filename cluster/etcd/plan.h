/*
 * What a node should write to etcd next. No I/O.
 *
 * A node writes its own keys to ask for something: to join, to return or to leave. Any node can
 * then write the view that grants all that is asked, and finds away those whose leases have lapsed.
 *
 * A description is written before the first view that lists it, and removed only together with a
 * record that does not. So whoever has followed the keys up to a record can read it.
 */
#ifndef TFS_CLUSTER_ETCD_PLAN_H
#define TFS_CLUSTER_ETCD_PLAN_H

#include "cluster/etcd/mirror.h"

/* From the least pressing. */
enum tfs_etcd_need {
	TFS_ETCD_NOTHING,
	TFS_ETCD_SWEEP,	 /* descriptions are left over */
	TFS_ETCD_BATCH,	 /* nodes wait to be let in */
	TFS_ETCD_URGENT, /* keys have no home */
	TFS_ETCD_OWN,	 /* and only this node can do it */
	TFS_ETCD_NEEDS
};

/*
 * For this node, which holds `lease`. If `is_lenient`, nobody is found away. After an error there
 * is no need. -ESTALE: this incarnation has been ended. -EADDRINUSE: a node with a lease has its
 * name or task, or nodes of another secret or release have the folder; that may pass.
 */
int tfs_etcd_assess(const struct tfs_etcd_mirror *mirror, uint64_t lease, bool is_lenient,
		    enum tfs_etcd_need *need, struct tfs_why *why);

/* Only if there is a need. The change may still be empty, if every joiner has to be refused. */
void tfs_etcd_plan(const struct tfs_etcd_mirror *mirror, uint64_t lease, bool is_lenient,
		   struct tfs_etcd_change *change);

/* Whether this node is out of the view, and does not ask to be let in. */
bool tfs_etcd_has_left(const struct tfs_etcd_mirror *mirror);

#endif
