/* One READ or WRITE of the node's, while a thread of the library carries it out. */
#ifndef TFS_CLIENT_MOVE_H
#define TFS_CLIENT_MOVE_H

#include "client/request.h"

#define TFS_MOVE_VECTORS 1024

struct tfs_mover {
	struct tfs_list link; /* in its request, while it may touch the caller's memory */
	struct tfs_session *session;
	struct tensorfs_request *request;
	bool is_write;
	int socket; /* or -1 */
	atomic_bool is_cancelled;
	struct tfs_why why;

	struct tfs_copier copier;

	/* Of one that has a socket. */
	uint64_t done, reported_ms;
	int pipe[2];
	char *bounce;
	struct iovec vectors[TFS_MOVE_VECTORS];
	size_t vector_count, vector_size;

	size_t spans_size;
	struct tensorfs_note note;
	char spans[];
};

/* A span, and the tensor that it is in. */
struct tfs_own_span {
	struct tfs_address own;
	struct tfs_layout layout;
	bool has_part; /* `offset` counts in `part`, which is a layout of the dense tensor */
	struct tfs_layout part;
	uint64_t offset, size, pointer;
};

/* move.c. The first copies `size` bytes, `skipped` into a span, to or from `dense`. */
int tfs_span_copy(struct tfs_mover *mover, const struct tfs_own_span *span, uint64_t skipped,
		  uint64_t size, struct tfs_address dense);
void tfs_mover_report(struct tfs_mover *mover, int status);

/* move_socket.c. Spans may be held back until the flush. */
int tfs_span_stream(struct tfs_mover *mover, const struct tfs_own_span *span);
int tfs_mover_flush(struct tfs_mover *mover);

#endif
