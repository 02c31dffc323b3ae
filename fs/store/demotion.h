/* Moves values down from one pool: from a GPU to the host, and from the host to the disk. */
#ifndef TFS_FS_STORE_DEMOTION_H
#define TFS_FS_STORE_DEMOTION_H

#include "fs/rendezvous/eviction.h"
#include "fs/store/store.h"

struct tfs_demoter {
	struct tfs_store *store;
	struct tfs_pool *pool;
	void (*ended)(struct tfs_demoter *demoter); /* each time that a move has, well or not */

	size_t count; /* under way, with `bytes` */
	uint64_t bytes, started_ms;
	uint64_t resting_until_ms; /* after a failure */
	struct tfs_why failure;
};

/* Whether there is a tier below that has neither just failed nor stuck. `why` may be NULL. */
bool tfs_demoter_is_well(const struct tfs_demoter *demoter, struct tfs_why *why);

/* How many bytes the tier below could take now. If none, `why`, unless NULL, may say so. */
uint64_t tfs_demoter_room(const struct tfs_demoter *demoter, struct tfs_why *why);

/* Whether moves are under way that are worth waiting for. */
bool tfs_demoter_is_working(const struct tfs_demoter *demoter);

/* The victim stays where it is, and is spare once the move has ended. False if there is no room. */
bool tfs_demote(struct tfs_demoter *demoter, const struct tfs_victim *victim, bool may_overfill);

#endif
