/*
 * What may leave a memory space, and in which order. The core knows what each value is worth and
 * when it was read; the store decides how much has to go, and moves the bytes.
 */
#ifndef TFS_FS_RENDEZVOUS_EVICTION_H
#define TFS_FS_RENDEZVOUS_EVICTION_H

#include "fs/rendezvous/rendezvous.h"

enum tfs_worth {
	TFS_WORTH_SPARE,  /* another node has it, or a lower tier of this one */
	TFS_WORTH_CACHED, /* move it down if there is room there, and else drop it */
	TFS_WORTH_KEPT,	  /* never drop it */
};

struct tfs_victim {
	struct tfs_placement *placement;
	uint64_t id;
	struct tfs_block *block; /* borrowed */
	enum tfs_worth worth;
};

/* May drop that victim, and no other. Returns whether to go on. */
typedef bool tfs_victim_fn(void *context, const struct tfs_victim *victim);

/*
 * Those that are neither in use nor leased, least recently read first. Spare copies that may be the
 * last come after the other spare and cached ones, and kept values after those.
 */
void tfs_core_each_victim(struct tfs_core *core, uint32_t space, bool with_kept,
			  tfs_victim_fn *visit, void *context);

void tfs_core_ignore_leases(struct tfs_core *core, bool are_ignored);
bool tfs_core_has_caches(const struct tfs_core *core); /* or has had, since this node started */

/* False if it is in use or leased. */
bool tfs_victim_of(struct tfs_placement *placement, struct tfs_victim *victim);
void tfs_victim_drop(const struct tfs_victim *victim);

/* Drops the first victim that is not kept. False if there is none. */
bool tfs_core_evict(struct tfs_core *core, uint32_t space);
void tfs_core_drop_spare(struct tfs_core *core, uint64_t id, uint32_t space); /* if it is one */

/* The bytes of a space's values that are kept, or of the others, whether in use or not. */
uint64_t tfs_core_bytes(const struct tfs_core *core, uint32_t space, bool are_kept);

/*
 * The value's bytes are now in `block` too, unless it has gone. One that has moved down makes the
 * placement above it spare. One that is `awaited` is leased until it has been read.
 */
void tfs_core_add_placement(struct tfs_core *core, uint64_t id, struct tfs_block *block,
			    bool is_awaited);

/* If the host has the value too, that takes the place of the disk. */
void tfs_core_leave_disk(struct tfs_core *core, uint64_t id);

bool tfs_core_has_quota(const struct tfs_core *core, uint64_t id); /* in that value's step */

/* Forgets a value unless it is kept, and says whether it did. */
bool tfs_core_drop_cached(struct tfs_core *core, uint64_t id);

#endif
