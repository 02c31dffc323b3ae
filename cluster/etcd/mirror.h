/*
 * This node's copy of the cluster's keys in etcd. No I/O.
 *
 * A lapsed lease leaves no revision behind for a later listing to find, so it is not itself a
 * change of view. Any node that sees it writes one, by comparing only the view's revision. The node
 * that lapsed may have a new sign of life by then. So a sign counts only from a record whose writer
 * had seen it: whoever writes over that record has seen it too, and knows when it is really gone.
 */
#ifndef TFS_CLUSTER_ETCD_MIRROR_H
#define TFS_CLUSTER_ETCD_MIRROR_H

#include "cluster/etcd/record.h"
#include "cluster/membership.h"
#include "kvstore/etcd/keys.h"

enum tfs_etcd_key_state {
	TFS_ETCD_UNKNOWN, /* nothing has been listed yet */
	TFS_ETCD_ABSENT,
	TFS_ETCD_FOREIGN,  /* of another secret or release, or damaged */
	TFS_ETCD_OUTDATED, /* older than one that this node has had */
	TFS_ETCD_SOUND,
};

struct tfs_etcd_sign {
	struct tfs_slot slot;
	uint64_t incarnation, lease, revision;
};

/* Zeroed, with the first three set, it is ready. */
struct tfs_etcd_mirror {
	const struct tfs_membership *membership;
	struct tfs_etcd_seal seal;
	uint32_t expected; /* by --expect */

	uint64_t seen; /* the revision of the last news; the caller sets it */
	struct tfs_table signs, descriptions;

	enum tfs_etcd_key_state state; /* of the key `view` */
	int record_err;		       /* why it is foreign */
	uint64_t revision;
	struct tfs_etcd_record record;
	struct tfs_buf value; /* that it came from */
	bool is_damaged;      /* a description that it lists has since been removed or changed */

	/* Of the last sound record that listed this node. 0 until there is one. */
	uint64_t last_serial, last_number;
	struct tfs_view unwanted; /* to be forgotten */
};

void tfs_etcd_mirror_finish(struct tfs_etcd_mirror *mirror);
void tfs_etcd_mirror_clear(struct tfs_etcd_mirror *mirror); /* before a listing */
void tfs_etcd_mirror_apply(struct tfs_etcd_mirror *mirror, const struct tfs_etcd_entry *entry);

/* The lease of that node's sign of life, or 0. */
uint64_t tfs_etcd_mirror_lease(const struct tfs_etcd_mirror *mirror, uint64_t incarnation);

/* Whoever had this node's state folder before it is dead, whatever its lease says. */
bool tfs_etcd_mirror_may_be_running(const struct tfs_etcd_mirror *mirror, uint64_t incarnation);

enum tfs_etcd_request tfs_etcd_mirror_request(const struct tfs_etcd_mirror *mirror,
					      uint64_t incarnation);

/* Whether that node has a sign of life, and the record's writer had seen it. */
bool tfs_etcd_mirror_counts_sign(const struct tfs_etcd_mirror *mirror, uint64_t incarnation);

/* Whether this node is in the view, not away, and alive by that lease. */
bool tfs_etcd_mirror_counts_self(const struct tfs_etcd_mirror *mirror, uint64_t lease);

/* How many nodes come before this one: the older signs of life first, and those that leave last. */
size_t tfs_etcd_mirror_rank(const struct tfs_etcd_mirror *mirror);

#endif
