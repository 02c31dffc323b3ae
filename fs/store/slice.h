/*
 * A reader opens a slice of a value at the node that has it, pulls that like any value, and closes
 * it. The holder gathers the slice if it is not one aligned run, so every transport can carry any
 * slice, and no byte that was not asked for. A shared value is opened even whole: that is how its
 * holder knows which readers a withdrawal must wait for.
 */
#ifndef TFS_FS_STORE_SLICE_H
#define TFS_FS_STORE_SLICE_H

#include "fs/store/store.h"

enum tfs_slice_mode {
	TFS_SLICE_FROM_WHOLE,
	TFS_SLICE_FROM_ANY,   /* the holder may name an earlier reader of that slice instead */
	TFS_SLICE_FROM_CACHE, /* at such a reader */
	TFS_SLICE_MODES
};

struct tfs_slice_request;
/* -EREMOTE: ask request->redirect. -EAGAIN: the value is being withdrawn, or is still being put. */
typedef void tfs_slice_fn(struct tfs_slice_request *request, int err, const char *why);

struct tfs_slice_request {
	struct tfs_slot slot;
	struct tfs_store *store; /* NULL unless it is open, or being opened */
	uint64_t peer, redirect;
	uint64_t id, size; /* to pull it by */
	uint64_t lender;   /* in whose memory it lies there, or 0 */
	enum tfs_slice_mode mode;
	struct tfs_timer deadline;
	tfs_slice_fn *done;
};

/* Of the fetch's part, or all of its value. `done` runs once, later, unless it is closed first. */
void tfs_slice_open(struct tfs_slice_request *request, struct tfs_store *store,
		    const struct tfs_fetch *fetch, uint64_t peer, enum tfs_slice_mode mode,
		    tfs_slice_fn *done);
/* Lets the holder free it. Harmless on a request that is zeroed. */
void tfs_slice_close(struct tfs_slice_request *request);

/* What a peer has opened here under that id, or NULL. Borrowed. */
struct tfs_block *tfs_slice_find(const struct tfs_store *store, uint64_t id);

/* Tells a reader that the slices which it has of a value are of no more use. */
void tfs_slices_tell_dropped(struct tfs_store *store, uint64_t peer, uint64_t value_id);

int tfs_slices_receive(struct tfs_store *store, uint64_t peer, struct tfs_bytes messages);
void tfs_slices_disconnect(struct tfs_store *store, uint64_t peer); /* 0: all */

static inline bool tfs_slice_can_be_pulled_in_place(const struct tfs_layout *part)
{
	return !part->rank && part->offset % TENSORFS_ALIGNMENT == 0;
}

#endif
