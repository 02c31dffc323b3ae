/* What each atomic operation does to a value. */
#ifndef TFS_FS_RENDEZVOUS_DIRECTORY_ATOMIC_H
#define TFS_FS_RENDEZVOUS_DIRECTORY_ATOMIC_H

#include "fs/rendezvous/record.h"

struct tfs_atomic {
	enum tfs_update_kind kind;
	struct tfs_bytes operand, expected;
};

struct tfs_operand {
	bool exists;
	struct tfs_buf bytes;
};

struct tfs_result {
	int err;
	const char *why;     /* static */
	struct tfs_buf data; /* the sum, or the value that was not the one expected */
};

/* Returns result->err. After an error the value is as it was. */
int tfs_atomic_apply(const struct tfs_atomic *atomic, struct tfs_operand *value,
		     struct tfs_result *result);

#endif
