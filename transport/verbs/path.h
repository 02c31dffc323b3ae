/* The reading end of a connection from one NIC to one of a peer's. It is made on first use. */
#ifndef TFS_TRANSPORT_VERBS_PATH_H
#define TFS_TRANSPORT_VERBS_PATH_H

#include "transport/verbs/parts.h"
#include "transport/verbs/queue.h"

#define TFS_PATH_DEPTH 128

struct tfs_read {
	struct tfs_chunk *chunk;
	uint64_t offset, size;
};

struct tfs_path_key {
	uint64_t peer;
	uint16_t local, remote;
	uint32_t lane; /* which of the connections between those two */
};

enum tfs_path_stage {
	TFS_PATH_CLOSED,
	TFS_PATH_OPENING,
	TFS_PATH_ASKING,
	TFS_PATH_JOINING,
	TFS_PATH_READY,
	TFS_PATH_CLOSING
};

struct tfs_path {
	struct tfs_slot slot;
	struct tfs_path_key key;
	struct tfs_verbs *verbs;
	enum tfs_path_stage stage;
	uint64_t serial;   /* differs each time that it is opened */
	bool must_close;   /* once its worker is done */
	bool is_forgotten; /* out of the table, and freed once closed */
	unsigned failures; /* since the last READ that worked */
	uint64_t avoided_until_ms;
	struct tfs_list avoided_link; /* in verbs->avoided, from when it is first avoided */
	char *failure;

	struct tfs_queue queue;
	struct tfs_watch completions;
	struct tfs_timer deadline;
	struct tfs_job job;
	int err; /* of the job */
	struct tfs_why why;

	/* A ring: finished <= collected <= posted <= queued. A failed READ is only collected. */
	struct tfs_read reads[TFS_PATH_DEPTH];
	uint64_t finished, collected, posted, queued;
	uint64_t bytes_in_flight;
	struct ibv_send_wr requests[TFS_PATH_DEPTH];
	struct ibv_sge targets[TFS_PATH_DEPTH];
};

/* Finds or makes the path, and starts to connect it if it is closed. */
struct tfs_path *tfs_path_use(struct tfs_verbs *verbs, struct tfs_path_key key);

/* Whether it is not to be tried for now, because of its `failure`. */
bool tfs_path_is_avoided(const struct tfs_path *path);

bool tfs_path_has_room(const struct tfs_path *path);

/* The read lies within both runs. Post what has been queued before returning to the loop. */
void tfs_path_queue(struct tfs_path *path, struct tfs_read read, const struct tfs_run *source,
		    const struct tfs_run *target);
void tfs_path_post(struct tfs_path *path);

/* Its unfinished reads come back later, through tfs_read_lost(). */
void tfs_path_close(struct tfs_path *path);

/* No fetch may still use them. A peer of 0 means all. */
void tfs_paths_forget(struct tfs_verbs *verbs, uint64_t peer);

#endif
