/*
 * Makes room in one pool, for the allocations that have found none, in the order in which they
 * came. Nothing is evicted for one that would fail all the same, and no more than it lacks: if the
 * free space is then in pieces, compaction joins them. Where that fails, one stretch is cleared.
 */
#ifndef TFS_FS_STORE_ROOM_H
#define TFS_FS_STORE_ROOM_H

#include "fs/store/store.h"

struct tfs_room_request;

/* Hands over the reference to `block`, which has no memory under it yet, or NULL for -ENOSPC. */
typedef void tfs_room_fn(struct tfs_room_request *request, struct tfs_block *block,
			 const char *why);

struct tfs_room_request {
	struct tfs_pool *pool;
	uint64_t size;
	bool must_evict;   /* the device has no more memory to give, though the pool has room */
	bool may_overfill; /* the disk, to make way for a value that comes from there */
	tfs_room_fn *done;

	struct tfs_room *room; /* NULL unless it waits */
	struct tfs_list link;
	uint64_t free_wanted;
	uint64_t came_ms;
	uint64_t since_ms;	  /* when it came, or what it waits behind last got on */
	uint64_t paused_until_ms; /* after a compaction that failed */
	uint8_t clearings;
	bool is_feasible, has_failed_to_compact;
	bool has_met_busy_blocks; /* in its last attempt */
};

/* Gives the block at once where it can. Otherwise gives NULL, and `done` runs later. */
struct tfs_block *tfs_room_find(struct tfs_store *store, struct tfs_room_request *request);
void tfs_room_cancel(struct tfs_room_request *request); /* if it waits */

/* A batch that started then has parked a block. The wait for one that is getting on starts anew. */
void tfs_room_note_parked(struct tfs_store *store, struct tfs_pool *pool, uint64_t started_ms);

/* Whether dropping what may be dropped would free that much. */
bool tfs_room_could_free(struct tfs_store *store, struct tfs_pool *pool, uint64_t size);

/* Gives -ENOSPC, and says what would help. */
int tfs_room_explain(struct tfs_store *store, struct tfs_pool *pool, uint64_t size,
		     struct tfs_why *why);

void tfs_rooms_finish(struct tfs_store *store); /* once nothing waits; turns the loop */

#endif
