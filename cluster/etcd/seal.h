/* A value in etcd begins with a proof that its writer had the cluster's secret. */
#ifndef TFS_CLUSTER_ETCD_SEAL_H
#define TFS_CLUSTER_ETCD_SEAL_H

#include "transport/net/secret.h"

/* What a value is signed with, and for. */
struct tfs_etcd_seal {
	const struct tfs_secret *secret;
	const char *folder;
};

/* The label keeps a proof from being of use for another kind of value, or in a handshake. */
void tfs_etcd_seal_write(const struct tfs_etcd_seal *seal, const char *label, struct tfs_bytes body,
			 struct tfs_buf *out);

/* Both read the proof, and leave `reader` at the body. */
bool tfs_etcd_seal_verify(const struct tfs_etcd_seal *seal, const char *label,
			  struct tfs_reader *reader);
bool tfs_etcd_seal_is_outdated(const struct tfs_etcd_seal *seal, const char *label,
			       struct tfs_reader *reader);

#endif
