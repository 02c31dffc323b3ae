/* The value of the key `view` in etcd. Only who has the cluster's secret can make one. */
#ifndef TFS_CLUSTER_ETCD_RECORD_H
#define TFS_CLUSTER_ETCD_RECORD_H

#include "cluster/view/view.h"
#include "transport/net/secret.h"

/* Zeroed, it is empty. */
struct tfs_etcd_record {
	/*
	 * One more than in the record that it was made from, so that an old one is known as such.
	 */
	uint64_t serial;

	/* The view's number less the key's revision. It is 0 until etcd has lost the record. */
	uint64_t offset;

	struct tfs_view view;

	/*
	 * Those that were all silent when a new node came. Probably an earlier run left them
	 * behind, so they are in no view; but one that was only frozen may still come back.
	 */
	struct tfs_view dormant;
};

/* What a record is signed with, and for. */
struct tfs_etcd_seal {
	const struct tfs_secret *secret;
	const char *folder;
};

/* Whether the value must be written again before the next secret can take over. */
bool tfs_etcd_seal_is_outdated(struct tfs_bytes value, const struct tfs_etcd_seal *seal);

void tfs_etcd_record_finish(struct tfs_etcd_record *record);
void tfs_etcd_record_encode(const struct tfs_etcd_record *record, const struct tfs_etcd_seal *seal,
			    struct tfs_buf *out);

/* False, and an empty record, if it is malformed or has another seal. */
bool tfs_etcd_record_decode(struct tfs_bytes value, uint64_t revision,
			    const struct tfs_etcd_seal *seal, struct tfs_etcd_record *record);

#endif
