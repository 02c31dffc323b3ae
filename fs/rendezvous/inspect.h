/* Read-only queries of a core's state, for tables and metrics. All that they show is borrowed. */
#ifndef TFS_FS_RENDEZVOUS_INSPECT_H
#define TFS_FS_RENDEZVOUS_INSPECT_H

#include "fs/rendezvous/rendezvous.h"

/* A GET, TAKE or PUBLISH that has just ended. */
struct tfs_ending {
	bool is_wait;
	const char *step, *key;
	int32_t pid;
	int status;
	uint64_t started_ns;	       /* by the io's now_ns */
	const struct tfs_block *block; /* or NULL */
	uint32_t transport;
};

enum tfs_presence {
	TFS_UNHEARD_OF, /* as is every key that has another home */
	TFS_PRESENT,
	TFS_LOST,
};

/* What this node knows of a key as its home. `owner` is set unless it is unheard of. */
enum tfs_presence tfs_core_presence(const struct tfs_core *core, const char *step, const char *key,
				    uint64_t *owner);

/* A lock of at least that mode that somebody on this node holds on the key, or NULL. */
const struct tfs_lock *tfs_core_find_lock(const struct tfs_core *core, const char *step,
					  const char *key, enum tfs_lock_mode least);

/* The published keys of a step whose home is here, until `visit` returns false. */
void tfs_core_each_homed(const struct tfs_core *core, const char *step,
			 bool (*visit)(void *, const char *key), void *context);

/* The requests under way that tfs_core_each_waiter() leaves out, since they want no value. */
void tfs_core_each_other_waiter(const struct tfs_core *core,
				void (*visit)(void *, const struct tfs_waiter *), void *context);

enum tfs_tier {
	TFS_TIER_GPU,
	TFS_TIER_HOST,
	TFS_TIER_DISK,
	TFS_TIERS
};

/* Of one step, on this node. */
struct tfs_step_usage {
	uint64_t bytes[TFS_TIERS], kept_bytes;
	uint64_t hits;	 /* reads of a cache step that got their value */
	uint64_t misses; /* reads and matches that found none */
	uint64_t evictions;
};

struct tfs_step_report {
	const char *name;
	const struct tfs_step_record *record;
	size_t homed;
	const struct tfs_step_usage *usage;
};

void tfs_core_each_step(const struct tfs_core *core,
			void (*visit)(void *, const struct tfs_step_report *), void *context);

/* The blocks that hold current values on this node. One block may have several names. */
void tfs_core_each_block(const struct tfs_core *core,
			 void (*visit)(void *, const struct tfs_block *, const char *step,
				       const char *key),
			 void *context);

#endif
