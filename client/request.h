/*
 * A batch under way, which lies in its session's command buffer. It can be submitted again for
 * another operation on the same entries: a PUT is an ALLOC and then a PUBLISH.
 */
#ifndef TFS_CLIENT_REQUEST_H
#define TFS_CLIENT_REQUEST_H

#include "client/connection.h"
#include "gpu/copier.h"

#define TFS_CACHE_FLAGS (TENSORFS_SKIP_MISSING | TENSORFS_SKIP_EXISTING | TENSORFS_LEASE)

/* The caller's flags that go to the node as they are. */
#define TFS_NODE_FLAGS                                                                         \
	(TENSORFS_NO_WAIT | TENSORFS_EXCLUSIVE | TENSORFS_WAIT_FOR_ROOM | TENSORFS_EDGE_ONLY | \
	 TENSORFS_CHANGED | TENSORFS_TIED | TENSORFS_KEEP | TENSORFS_NO_SYMLINKS |             \
	 TFS_CACHE_FLAGS)

struct tensorfs_request {
	struct tfs_list link; /* in its session */
	struct tfs_session *session;
	uint64_t offset, size;
	struct tensorfs_batch *batch;
	struct tensorfs_entry *entries;
	struct tensorfs_options options;
	pthread_t caller;     /* whose options they are */
	uint64_t deadline_ms; /* when the daemon should have answered, or 0 */
	int poll_err;
	uint64_t waited; /* a bit for each GPU on which the caller's stream has been waited for */
	int stream_err;	 /* of such a wait, after which there is no other */
	atomic_bool is_cancelled;
	atomic_bool is_given_up; /* the daemon was silent, and may yet finish it */
	bool was_cut_off;	 /* the daemon went while it ran */
	bool holds_nothing;	 /* session->lock: once abandoned, it needs no RELEASE */

	/* How the caller of tensorfs_start() learns that it is done. */
	bool is_async;
	bool is_signalled;	      /* session->lock: since it was last submitted */
	int event_fd;		      /* session->lock: or -1 */
	struct tensorfs_queue *queue; /* session->lock: or NULL */
	struct tfs_list queue_link;   /* the queue's lock */
	void *tag;

	/* While the node may have the items' own memory read or written. */
	uint32_t token;		/* session->lock: or 0 */
	struct tfs_list movers; /* session->lock */
	bool was_written;	/* session->lock */
	bool is_kept;		/* of a share */

	enum tensorfs_op op;
	struct tensorfs_item *items; /* NULL for a question */
	size_t count;
	bool carries; /* small tensors travel in the command buffer, which saves a round trip */
	bool is_allocating; /* a PUT, before its copy */
	bool is_finished;
	int status; /* of the first failure */
	struct tfs_why why;
};

static inline bool tfs_request_copies_out(const struct tensorfs_request *request)
{
	return request->op == TENSORFS_OP_GET || request->op == TENSORFS_OP_CLONE;
}

/* batch.c: a request's room in the command buffer, and its way to the daemon and back. */
struct tensorfs_request *tfs_request_create(enum tensorfs_op op, size_t count,
					    const struct tensorfs_options *options); /* or NULL */
/* For a new operation, with its own deadline. Takes NULL. */
void tfs_request_set_options(struct tensorfs_request *request,
			     const struct tensorfs_options *options);
/* `extra_bytes` follow the entries. `step` may be NULL. */
int tfs_request_place(struct tensorfs_request *request, struct tfs_session *session,
		      const char *step, uint64_t extra_bytes, struct tfs_why *why);
/* Frees it, or leaves it to its session if the daemon is not done with it. */
void tfs_request_close(struct tensorfs_request *request);
int tfs_request_submit(struct tensorfs_request *request, uint32_t op, struct tfs_why *why);
/* An error means that the daemon has gone or is frozen, and that the entries say nothing. */
int tfs_request_await(struct tensorfs_request *request, struct tfs_why *why);
/* What the caller's poll has cancelled fails as the poll said. */
int tfs_request_status(const struct tensorfs_request *request, int status);
/* Under its session's lock: tells an asynchronous caller if there is news. */
void tfs_request_signal(struct tensorfs_request *request);

/* For the session's thread. The first runs every second, and is told if the daemon was silent. */
void tfs_requests_check(struct tfs_session *session, uint64_t *silent_ms);
void tfs_requests_on_done(struct tfs_session *session, uint64_t offset);
void tfs_requests_cut_off(struct tfs_session *session);

/* queue.c: gives and takes back the news, by queue and descriptor. Under the session's lock. */
void tfs_queue_push(struct tensorfs_request *request);
void tfs_queue_withdraw(struct tensorfs_request *request);

/* request.c. The first frees a request that has had its session from tfs_session_get(), if any. */
void tfs_request_destroy(struct tensorfs_request *request);
int tfs_request_start(struct tensorfs *fs, enum tensorfs_op op, const char *step,
		      struct tensorfs_item *items, size_t count,
		      const struct tensorfs_options *options, bool is_async,
		      struct tensorfs_request **out);
/* Off for an operation that the library waits for itself, so that no queue hears of it. */
void tfs_request_set_async(struct tensorfs_request *request, bool is_async);
/* Gives back whatever the entries still hold. Their results are gone after this. */
void tfs_request_release(struct tensorfs_request *request);
int tfs_options_check(const struct tensorfs_options *options, struct tfs_why *why);
/* Waits for the work that the caller's stream holds, once for each GPU. */
int tfs_request_await_stream(struct tensorfs_request *request, int gpu, struct tfs_why *why);

/* move.c. After the second, nothing touches the items' memory, and no reader trusts its bytes. */
void tfs_request_lend(struct tensorfs_request *request);
void tfs_request_revoke(struct tensorfs_request *request);
/*
 * For the session's thread: `size` counts the note and its spans. Takes over `fd`, unless it is -1.
 */
void tfs_move_start_note(struct tfs_session *session, const struct tensorfs_note *note, size_t size,
			 int fd);
void tfs_moves_stop(struct tfs_session *session); /* once that thread has ended */

/* entries.c */
/* Returns the address that the layout counts from. */
void *tfs_tensor_lay_out(const struct tensorfs_tensor *tensor, struct tfs_layout *layout);
uint64_t tfs_entries_plan(struct tensorfs_request *request); /* the bytes that follow them */
void tfs_entries_fill(struct tensorfs_request *request);
void tfs_entries_await_stream(struct tensorfs_request *request); /* on their GPUs */
void tfs_entries_copy(struct tensorfs_request *request);     /* to or from the caller's memory */
void tfs_entries_withhold(struct tensorfs_request *request); /* fails all if one has failed */
void tfs_entry_report(struct tensorfs_request *request, size_t index); /* into its item */

#endif
