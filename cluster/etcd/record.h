/*
 * The value of the key `view` in etcd. Only who has the cluster's secret can make one. It names its
 * nodes by incarnation, and vouches for their descriptions by one digest of them all.
 */
#ifndef TFS_CLUSTER_ETCD_RECORD_H
#define TFS_CLUSTER_ETCD_RECORD_H

#include "cluster/etcd/description.h"

#define TFS_ETCD_FORMAT 2

/* Zeroed, it is empty. */
struct tfs_etcd_record {
	/* One more with each view, so that an old record is known as such. */
	uint64_t serial;

	/* The view's number less the serial. It changes only when etcd has lost the record. */
	uint64_t offset;

	/* The revision up to which its writer had followed the keys. */
	uint64_t seen;

	struct tfs_view view;

	/*
	 * Those that were all silent when a new node came. Probably an earlier run left them
	 * behind, so they are in no view; but one that was only frozen may still come back.
	 */
	struct tfs_view dormant;
};

void tfs_etcd_record_finish(struct tfs_etcd_record *record);

/* `descriptions` must have every node that it lists. */
void tfs_etcd_record_encode(const struct tfs_etcd_record *record,
			    const struct tfs_table *descriptions, const struct tfs_etcd_seal *seal,
			    struct tfs_buf *out);

/*
 * -EACCES: it has another seal. -EPROTONOSUPPORT: it has another format. -EPROTO: it is malformed,
 * or its descriptions are not there. The record then lists nobody and has no serial, but has the
 * view's number and device table if those could be read.
 */
int tfs_etcd_record_decode(struct tfs_bytes value, uint64_t revision,
			   const struct tfs_table *descriptions, const struct tfs_etcd_seal *seal,
			   struct tfs_etcd_record *record);

/* Whether the value must be written again before the next secret can take over. */
bool tfs_etcd_record_needs_new_seal(struct tfs_bytes value, const struct tfs_etcd_seal *seal);

#endif
