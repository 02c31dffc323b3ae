/* Brings a spilled value back into the host's pool, once for all who want it meanwhile. */
#ifndef TFS_FS_STORE_RESTORE_H
#define TFS_FS_STORE_RESTORE_H

#include "fs/store/store.h"

struct tfs_restore_waiter;

/*
 * `block` is borrowed, and NULL after an error. -ENOENT: it was only cached, and has been dropped.
 */
typedef void tfs_restore_fn(struct tfs_restore_waiter *waiter, struct tfs_block *block, int err,
			    const char *why);

struct tfs_restore_waiter {
	struct tfs_list link; /* take it out to cancel */
	tfs_restore_fn *done;
};

/* The waiter's `done` runs later, unless this gives an error: that of a try a moment ago. */
int tfs_restore_await(struct tfs_store *store, uint64_t id, struct tfs_block *spilled,
		      struct tfs_restore_waiter *waiter, struct tfs_why *why);

/* The same for a peer, which asks again and again until the value is there. */
int tfs_restore_for_peer(struct tfs_store *store, uint64_t id, struct tfs_block *spilled,
			 struct tfs_why *why);

/*
 * With the pool and the disk both full, a value comes back only by changing places with another.
 * That overfills the disk until this is called, once the core has the value on the host. Under a
 * quota, too, a value must not count twice.
 */
void tfs_restore_relieve_disk(struct tfs_store *store, uint64_t id, uint64_t size);

void tfs_restores_finish(struct tfs_store *store); /* turns the loop */

#endif
