/*
 * The tier below the host's pool: one file, which has no name, so that it goes with the daemon
 * however that ends. Workers read and write it past the page cache, which would hold each tensor in
 * memory again, and would report a failed write only when its bytes had long been given up.
 */
#ifndef TFS_FS_STORE_SPILL_H
#define TFS_FS_STORE_SPILL_H

#include <stdatomic.h>

#include "gpu/pool.h"

/* A disk that has finished nothing for so long is not waited for, and one that has failed rests. */
#define TFS_SPILL_PATIENCE_MS 10000

struct tfs_spill {
	struct tfs_pool pool; /* its extents are of the file, which has holes */
	uint64_t used;	      /* of pool.capacity; a freed extent stays until it has been punched */
	const char *folder;
	int fd;
	struct tfs_workers *workers;
	uint64_t written_bytes, read_bytes;
	_Atomic uint64_t progress_ms;

	/* These are only reported. */
	uint64_t running, busy_since_ms, failures;
	struct tfs_why last_failure[2]; /* of the latest read and write; empty if that went well */
};

typedef void tfs_spill_fn(void *context, int err, const char *why);

/* With a size of 0, it may take half of what the disk has free. Can block. */
int tfs_spill_create(struct tfs_loop *loop, const char *folder, uint64_t size,
		     struct tfs_spill **out, struct tfs_why *why);

/* Takes NULL. Every block must have been freed. Turns the loop. */
void tfs_spill_destroy(struct tfs_spill *spill);

/* False while the disk is stuck, or its latest read or write has failed. */
bool tfs_spill_is_well(const struct tfs_spill *spill, struct tfs_why *why);

bool tfs_spill_is_stuck(const struct tfs_spill *spill);
bool tfs_spill_has_room(const struct tfs_spill *spill, uint64_t size);

/* A block with one reference, whether there is room or not. The size is not 0. */
struct tfs_block *tfs_spill_alloc(struct tfs_spill *spill, uint64_t size);

/*
 * Between a block of the disk and one of the host's pool, which the caller keeps until `done`. A
 * read gives -EIO unless the bytes are those that were written. `reads_back` makes sure of that
 * before the write counts as done.
 */
void tfs_spill_write(struct tfs_block *to, const struct tfs_block *from, bool reads_back,
		     tfs_spill_fn *done, void *context);
void tfs_spill_read(const struct tfs_block *to, struct tfs_block *from, tfs_spill_fn *done,
		    void *context);

#endif
