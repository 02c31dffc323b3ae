/*
 * One operation on any number of entries: a batch in a client's command buffer, or an ioctl. The
 * entries may lie in memory that the client can still write, so each is read once, and copied.
 */
#ifndef TFS_FS_SERVER_CALL_H
#define TFS_FS_SERVER_CALL_H

#include "fs/server/server.h"

/* As VIEW, but of `block`, and leaving the client nothing to release. */
#define TFS_OP_POINTER (TENSORFS_OP_CONFIGURE + 1)

struct tfs_call;
typedef void tfs_call_fn(struct tfs_call *call);

struct tfs_call {
	struct tfs_index_link slot; /* of a batch, in its client's */
	struct tfs_server *server;
	struct tfs_client *client; /* may be NULL where no memory is involved */
	pid_t pid;
	uid_t uid;
	uint32_t op;
	struct tensorfs_terms terms;
	struct tensorfs_entry *entries;
	size_t count;
	struct tfs_bytes keys; /* what the entries' offsets count from; writable */
	struct tfs_block *block;
	tfs_call_fn *done; /* optional; the call is freed after it */
	void *context;

	struct tensorfs_batch *batch; /* NULL for an ioctl's single entry */
	uint64_t offset;	      /* of that batch */
	bool notifies;
	struct tfs_loan *loan; /* of a batch with a token */
	bool is_checking;      /* a first pass, which finds every key and writes nothing */

	int status; /* of the first entry to fail */
	struct tfs_why why;
	struct tfs_list link; /* in its client, or else in the server */
	size_t started;
	struct tfs_list running; /* entries under way */
	struct tfs_list parked;	 /* entries that have their memory, and wait for the others */
	bool parks;
	uint64_t started_ms, deadline_ms;
	int cancel_err;
	struct tfs_task task;
};

/* Takes over a call from tfs_alloc(), whose members above `batch` are set. It ends later. */
void tfs_call_start(struct tfs_call *call);
void tfs_call_cancel(struct tfs_call *call, int err);
void tfs_calls_cancel_all(struct tfs_client *client);

/* Starts the batch at that offset. NULL if none can lie there, or one is running there. */
struct tfs_call *tfs_batch_submit(struct tfs_client *client, uint64_t offset);
void tfs_batch_cancel(struct tfs_client *client, uint64_t offset);

/*
 * A client that gives up on a frozen daemon marks its batch in shared memory. A CANCEL message
 * alone would not do: the daemon would wake, read the SUBMIT first, and could consume a value for a
 * caller that has already been told of failure.
 */
static inline bool tfs_call_is_abandoned(const struct tfs_call *call)
{
	return call->batch &&
	       __atomic_load_n(&call->batch->state, __ATOMIC_RELAXED) == TENSORFS_BATCH_ABANDONED;
}

static inline void tfs_read_once(void *to, const void *shared, size_t size)
{
	memcpy(to, shared, size);
	__asm__ volatile("" ::: "memory"); /* or the compiler may read the client's memory again */
}

/* entry.c: carries out one entry, and ends in tfs_call_entry_ended(), perhaps at once. */
void tfs_entry_start(struct tfs_call *call, size_t index);
void tfs_entries_cancel(struct tfs_call *call);
void tfs_call_entry_ended(struct tfs_call *call, size_t index, int status, const char *why);
void tfs_call_entry_left(struct tfs_call *call);    /* the running ones, to be parked */
void tfs_entry_resume_first(struct tfs_call *call); /* of the parked ones */

/* Whether the terms could be those of any call. */
int tfs_terms_check(const struct tensorfs_terms *terms, uint32_t op, struct tfs_why *why);

#endif
