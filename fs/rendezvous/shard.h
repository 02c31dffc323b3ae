/*
 * Plain keys hash to a fixed number of shards, and shards to homes. A home knows a shard's keys
 * for one epoch, which starts with the view that gave it the shard. It learns them by asking:
 *
 *   home                                    each member
 *    |---- REBUILD: shard, epoch ------------->|   as the old home: passes on what it alone knows
 *    |<--- ANNOUNCE, CLAIM, LOCK --------------|   what it holds
 *    |<--- the requests of earlier epochs -----|
 *    |<--- SYNCED: shard, epoch ---------------|   with the last reachable one, the shard opens
 *
 * It asks about a few shards at a time, and at once about one that a request is waiting for. So a
 * view costs only the shards that it moves, and those in pieces.
 */
#ifndef TFS_FS_RENDEZVOUS_SHARD_H
#define TFS_FS_RENDEZVOUS_SHARD_H

#include "common/list.h"
#include "fs/rendezvous/deferred.h"

enum tfs_shard_state {
	TFS_SHARD_ELSEWHERE,
	TFS_SHARD_UNASKED,
	TFS_SHARD_REBUILDING,
	TFS_SHARD_OPENING, /* repeated requests are being delivered */
	TFS_SHARD_OPEN,
};

struct tfs_shard {
	struct tfs_core *core;
	uint64_t home, score; /* 0 while no member is live */

	/* As a member. */
	struct tfs_list operations, copies, claims;
	uint64_t trusted_view; /* what its home said in an earlier one may be of an ended epoch */
	uint64_t asker, asked_epoch; /* of the REBUILD that is yet to be answered */
	struct tfs_list asked_link;  /* in core->asked_shards */
	bool has_stale_spares;	     /* this node has been away, and so missed their DROPs */

	/* As a home. */
	enum tfs_shard_state state;
	uint64_t epoch;
	struct tfs_list bindings;
	struct tfs_list work_link; /* in one of the core's lists of shards to see to */
	struct tfs_buf unheard;	   /* of uint64_t: the members that have yet to announce */
	struct tfs_deferred_queue repeated, fresh; /* see queue_until_open() */
	bool is_stale;				   /* its bindings are of an epoch that has ended */
	bool is_outdated; /* and must not be passed on, since this node has been away */
};

#endif
