/*
 * Where the bytes of a transfer lie at one end. Offsets count through its tensors in order, each
 * with the padding that its pool gives it, so that neighbours of any size join into one run. Pure.
 */
#ifndef TFS_TRANSPORT_VERBS_LAYOUT_H
#define TFS_TRANSPORT_VERBS_LAYOUT_H

#include <sys/uio.h>

#include "transport/verbs/choice.h"

/* Bytes that are adjacent in memory, and in one memory region of each NIC. */
struct tfs_run {
	uint64_t offset, size;
	uint64_t address;
	uint32_t keys[TFS_NICS_MAX];
};

/* Zeroed, it is empty. */
struct tfs_layout {
	struct tfs_run *runs;
	size_t count, capacity;
	uint64_t size;
};

void tfs_layout_finish(struct tfs_layout *layout);

/* Appends a run, whose offset is ignored. It joins the last if that has its keys and ends at it. */
void tfs_layout_add(struct tfs_layout *layout, const struct tfs_run *run);

/* `offset` must be below the layout's size. */
const struct tfs_run *tfs_layout_find(const struct tfs_layout *layout, uint64_t offset);

/* The memory under a range. `spans` needs room for one per run. Returns how many it took. */
size_t tfs_layout_spans(const struct tfs_layout *layout, uint64_t offset, uint64_t size,
			struct iovec *spans);

/* On the wire, a run has the keys of the NICs in `set`, and no offset. */
void tfs_put_run(struct tfs_buf *buf, const struct tfs_run *run, uint32_t set);
void tfs_get_run(struct tfs_reader *reader, uint32_t set, struct tfs_run *run);

/* Reading fails unless the runs come to exactly `size`. */
void tfs_put_layout(struct tfs_buf *buf, const struct tfs_layout *layout, uint32_t set);
void tfs_get_layout(struct tfs_reader *reader, uint32_t set, uint64_t size,
		    struct tfs_layout *layout);

#endif
