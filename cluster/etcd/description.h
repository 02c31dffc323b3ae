/*
 * The value of a key `node/INCARNATION`: the node as a member, and what it asks of the next view.
 * Only the request needs the seal. The view vouches for those that it lists, so a node that is away
 * while the secret changes keeps its description.
 */
#ifndef TFS_CLUSTER_ETCD_DESCRIPTION_H
#define TFS_CLUSTER_ETCD_DESCRIPTION_H

#include "cluster/etcd/seal.h"
#include "cluster/view/view.h"
#include "common/table.h"

#define TFS_ETCD_DIGEST_SIZE 32

enum tfs_etcd_request {
	TFS_ETCD_UNSEALED = 0, /* so it asks nothing */
	TFS_ETCD_JOIN = 1,
	TFS_ETCD_STAY = 2,   /* it has been a member, so once it is out of the view it has ended */
	TFS_ETCD_RETURN = 3, /* it has seen that it is away, and has dropped its copies */
	TFS_ETCD_LEAVE = 4,
};

struct tfs_etcd_description {
	struct tfs_slot slot;
	struct tfs_member member; /* only its incarnation, if the value is malformed */
	enum tfs_etcd_request request;
	uint32_t expected;		      /* by its --expect */
	uint8_t digest[TFS_ETCD_DIGEST_SIZE]; /* of `member`; zeros if the value is malformed */
	uint8_t value[];		      /* which `member` borrows from */
};

void tfs_etcd_description_encode(const struct tfs_member *member, enum tfs_etcd_request request,
				 uint32_t expected, const struct tfs_etcd_seal *seal,
				 struct tfs_buf *out);

/* Takes anything. The result is for free(). */
struct tfs_etcd_description *tfs_etcd_description_decode(uint64_t incarnation,
							 struct tfs_bytes value,
							 const struct tfs_etcd_seal *seal);

/* Whether it describes that member, whatever a view says of it. NULL does not. */
bool tfs_etcd_description_matches(const struct tfs_etcd_description *description,
				  const struct tfs_member *member);

/* SHA-256. */
void tfs_etcd_digest(struct tfs_bytes bytes, uint8_t digest[TFS_ETCD_DIGEST_SIZE]);

#endif
