/* XXH3 of a transfer's bytes as they lie in memory, on a worker. Loop thread only. */
#ifndef TFS_TRANSPORT_CHECKSUM_H
#define TFS_TRANSPORT_CHECKSUM_H

#include "common/workers.h"
#include "transport/transport.h"

typedef void tfs_checksum_fn(struct tfs_transfer *transfer);

struct tfs_checksum {
	struct tfs_job job;
	struct tfs_transfer *transfer;
	tfs_checksum_fn *done;
	bool is_running;
	atomic_bool is_cancelled;
	_Atomic uint64_t hashed; /* bytes so far */

	uint64_t value;
	int err;
	struct tfs_why why;
};

/* `done` runs once, later. Keep the blocks, none of them external, until then; then free() it. */
struct tfs_checksum *tfs_checksum_start(struct tfs_transfer *transfer, tfs_checksum_fn *done);

/* These take NULL. The second hurries `done`, and returns whether that is yet to run. */
bool tfs_checksum_is_running(const struct tfs_checksum *checksum);
bool tfs_checksum_cancel(struct tfs_checksum *checksum);

#endif
