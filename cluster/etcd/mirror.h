/*
 * This node's copy of the cluster's keys in etcd, and the rules for the next view. No I/O.
 *
 * A lapsed lease leaves no revision behind for a later listing to find, so it is not itself a
 * change of view. Any member that sees it writes one. A node's sign of life only ever appears
 * together with a new view, so comparing the view's revision also proves that it is still absent.
 */
#ifndef TFS_CLUSTER_ETCD_MIRROR_H
#define TFS_CLUSTER_ETCD_MIRROR_H

#include "cluster/etcd/record.h"
#include "cluster/membership.h"
#include "kvstore/etcd/keys.h"

enum tfs_etcd_key_state {
	TFS_ETCD_UNKNOWN, /* nothing has been listed yet */
	TFS_ETCD_ABSENT,
	TFS_ETCD_FOREIGN,  /* not sealed by this cluster */
	TFS_ETCD_OUTDATED, /* older than one that this node has had */
	TFS_ETCD_SOUND,
};

/* Zeroed, with the first three set, it is ready. */
struct tfs_etcd_mirror {
	const struct tfs_membership *membership;
	struct tfs_etcd_seal seal;
	size_t expected; /* by --expect */

	enum tfs_etcd_key_state state; /* of the key `view` */
	uint64_t revision;
	struct tfs_etcd_record record; /* empty unless it is sealed */
	struct tfs_buf value;	       /* that it came from */
	struct tfs_table alive;

	/* Of the last sound record that listed this node. 0 until there is one. */
	uint64_t last_serial, last_number;
	struct tfs_view unwanted; /* to be forgotten */
};

struct tfs_etcd_plan {
	enum {
		TFS_ETCD_NOTHING,
		TFS_ETCD_ANY_MEMBER, /* which any member could do */
		TFS_ETCD_THIS_MEMBER,
	} need;
	bool enrols; /* this node's sign of life goes with it */
	struct tfs_etcd_record record;
};

void tfs_etcd_mirror_finish(struct tfs_etcd_mirror *mirror);
void tfs_etcd_mirror_clear(struct tfs_etcd_mirror *mirror); /* before a listing */
void tfs_etcd_mirror_apply(struct tfs_etcd_mirror *mirror, const struct tfs_etcd_entry *entry);

/* The lease of that node's sign of life, or 0. */
uint64_t tfs_etcd_mirror_lease(const struct tfs_etcd_mirror *mirror, uint64_t incarnation);

/* Whether this node is in the view, not away, and alive by that lease. */
bool tfs_etcd_mirror_counts_self(const struct tfs_etcd_mirror *mirror, uint64_t lease);

/*
 * What this node, holding `lease`, should write. If `is_lenient`, nobody is found away. Finish the
 * plan's record either way. -ESTALE: this incarnation has been ended. -EADDRINUSE: a node with a
 * lease has its name or task, or nodes with another secret have the folder; that may pass.
 */
int tfs_etcd_mirror_plan(const struct tfs_etcd_mirror *mirror, uint64_t lease, bool is_lenient,
			 struct tfs_etcd_plan *plan, struct tfs_why *why);

#endif
