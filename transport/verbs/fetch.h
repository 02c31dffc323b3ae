/* A transfer at its receiver: fetch.c and chunk.c, and what paths report to them. */
#ifndef TFS_TRANSPORT_VERBS_FETCH_H
#define TFS_TRANSPORT_VERBS_FETCH_H

#include "transport/verbs/path.h"

/* A range that goes through staging as one. Where neither end stages, it is the whole transfer. */
struct tfs_chunk {
	struct tfs_list link;
	struct tfs_reading *fetch;
	uint64_t offset, size;
	uint64_t issued, arrived; /* bytes of it */
	bool is_requested;	  /* from a holder that stages */
	bool is_readable;
	struct tfs_run staged_source;
	struct tfs_bounce bounce;
};

struct tfs_reading {
	struct tfs_list link;
	struct tfs_verbs *verbs;
	struct tfs_transfer *transfer;
	struct tfs_access source, target;
	uint64_t chunk_size, read_size;

	struct tfs_path *paths[TFS_NICS_MAX * TFS_LANES_MAX];
	size_t path_count; /* 0 once it has failed */

	struct tfs_list chunks;
	uint64_t chunked; /* the offset of the next chunk */
	size_t reads_in_flight;
	struct tfs_buf lost; /* of struct tfs_read, to be tried again */

	bool needs_flush, is_flushing;
	struct tfs_job flush;
	int flush_err;
	struct tfs_why flush_why;

	int err;
	struct tfs_why why;
	struct tfs_timer grace; /* for the READs that a failed fetch still has in flight */
};

/* Has every fetch look for something to do, before the loop next polls. */
void tfs_fetches_wake(struct tfs_verbs *verbs);

/* Has the peer's fetches choose their paths again. */
void tfs_fetches_reroute(struct tfs_verbs *verbs, uint64_t peer);
void tfs_fetches_fail(struct tfs_verbs *verbs, uint64_t peer, int err, const char *why);

/* Keeps the first error. The fetch ends later, once nothing can touch its memory. */
void tfs_reading_fail(struct tfs_reading *fetch, int err, const char *why);

/* Starts as many chunks as may be under way. */
void tfs_chunks_start(struct tfs_reading *fetch);

/* For a failed fetch with no READ in flight: drops all but those that a GPU is copying. */
void tfs_chunks_drop(struct tfs_reading *fetch);

/* Queues one READ on a path with room. False if there is none to make now. */
bool tfs_chunks_queue_read(struct tfs_reading *fetch, struct tfs_path *path);

/* Each queued READ ends in one of these. */
void tfs_read_arrived(const struct tfs_read *read);
void tfs_read_lost(const struct tfs_read *read);

#endif
