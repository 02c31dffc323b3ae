/* The secret that the nodes of a cluster share and, while it is being changed, the next one. */
#ifndef TFS_TRANSPORT_NET_SECRET_H
#define TFS_TRANSPORT_NET_SECRET_H

#include "common/buf.h"
#include "common/why.h"

#define TFS_PROOF_SIZE 32
#define TFS_SECRETS_MAX 2
#define TFS_NEXT_SECRET_SUFFIX ".next"

struct tfs_secret_value {
	uint8_t bytes[1024];
	size_t size;
};

struct tfs_secret {
	struct tfs_secret_value values[TFS_SECRETS_MAX];
	size_t count;
};

static inline bool tfs_secret_equals(const struct tfs_secret_value *a,
				     const struct tfs_secret_value *b)
{
	return a->size == b->size && !memcmp(a->bytes, b->bytes, a->size);
}

/* Reads the file, and the one beside it that has the suffix, if there is one. Blocks. */
int tfs_secret_read(const char *path, struct tfs_secret *secret, struct tfs_why *why);

/* Makes the file first if it is absent; of many nodes that race, one wins and all read the same. */
int tfs_secret_load(const char *path, struct tfs_secret *secret, struct tfs_why *why);

/* HMAC-SHA-256. */
void tfs_secret_derive(const struct tfs_secret_value *value, struct tfs_bytes input,
		       uint8_t output[TFS_PROOF_SIZE]);

/*
 * For what is stored outside the nodes. A proof is the first half of the HMAC under the secret, and
 * the second half of that under the next one, so that whoever has either can check it.
 */
void tfs_secret_prove(const struct tfs_secret *secret, struct tfs_bytes challenge,
		      uint8_t proof[TFS_PROOF_SIZE]);
bool tfs_secret_verify(const struct tfs_secret *secret, struct tfs_bytes challenge,
		       const uint8_t proof[TFS_PROOF_SIZE]);

/* Whether there is a next secret, and the proof was made before there was. */
bool tfs_secret_is_outdated(const struct tfs_secret *secret, struct tfs_bytes challenge,
			    const uint8_t proof[TFS_PROOF_SIZE]);

/* From the kernel's generator. */
void tfs_random(void *bytes, size_t size);

#endif
