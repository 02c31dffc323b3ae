/* The secret that the nodes of a cluster share. */
#ifndef TFS_TRANSPORT_NET_SECRET_H
#define TFS_TRANSPORT_NET_SECRET_H

#include "common/buf.h"
#include "common/why.h"

#define TFS_PROOF_SIZE 32

struct tfs_secret {
	uint8_t bytes[1024];
	size_t size;
};

/* Makes the file first if it is absent; of many nodes that race, one wins and all read the same. */
int tfs_secret_load(const char *path, struct tfs_secret *secret, struct tfs_why *why);

/* HMAC-SHA-256. */
void tfs_secret_prove(const struct tfs_secret *secret, struct tfs_bytes challenge,
		      uint8_t proof[TFS_PROOF_SIZE]);
bool tfs_secret_verify(const struct tfs_secret *secret, struct tfs_bytes challenge,
		       const uint8_t proof[TFS_PROOF_SIZE]);

/* From the kernel's generator. */
void tfs_random(void *bytes, size_t size);

#endif
