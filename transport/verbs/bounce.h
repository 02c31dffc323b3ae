/* Pinned, registered host buffers, for GPU memory that a NIC cannot reach. Loop thread only. */
#ifndef TFS_TRANSPORT_VERBS_BOUNCE_H
#define TFS_TRANSPORT_VERBS_BOUNCE_H

#include "transport/verbs/regions.h"

/* Chunks that one transfer has under way, so that copies at both ends overlap with READs. */
#define TFS_CHUNKS_AHEAD 4

/* Makes buffers as they are needed, up to a limit, and frees them once all have been idle. */
struct tfs_shelf {
	struct tfs_nics *nics;
	enum tfs_role role;
	uint64_t buffer_size, idle_ms;
	struct tfs_list idle, waiting;
	size_t count, limit;
	bool is_making;
	struct tfs_task review;
	struct tfs_timer trim;
};

struct tfs_bounce;
typedef void tfs_bounce_fn(struct tfs_bounce *bounce);

/* The loan of one buffer, for a range of a transfer. */
struct tfs_bounce {
	/* The caller's to set. */
	int gpu;
	const struct tfs_layout *layout;
	uint64_t offset, size;

	struct tfs_shelf *shelf;
	struct tfs_list link;
	struct tfs_buffer *buffer;
	struct tfs_run run; /* where the range lies in the buffer */
	tfs_bounce_fn *done;
	struct tfs_job job;
	bool is_copying;
	int err; /* for `done` */
	struct tfs_why why;
};

void tfs_shelf_init(struct tfs_shelf *shelf, struct tfs_nics *nics, enum tfs_role role,
		    uint64_t idle_ms);
void tfs_shelf_finish(struct tfs_shelf *shelf); /* all are back; turns the loop */

/* Calls `done` later, unless it is given back first. */
void tfs_bounce_borrow(struct tfs_bounce *bounce, struct tfs_shelf *shelf, tfs_bounce_fn *done);

/* Fills a source's buffer from the GPU, or empties a target's into it, and then calls `done`. */
void tfs_bounce_copy(struct tfs_bounce *bounce, tfs_bounce_fn *done);

/* Not while it `is_copying`. Harmless if nothing was borrowed. */
void tfs_bounce_give_back(struct tfs_bounce *bounce);

#endif
