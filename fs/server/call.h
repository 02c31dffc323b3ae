/*
 * One operation on any number of entries. An ioctl and a batch on a client's command buffer both
 * become one. The entries may lie in memory that the client can still write, so each is read once,
 * and copied.
 */
#ifndef TFS_FS_SERVER_CALL_H
#define TFS_FS_SERVER_CALL_H

#include "fs/server/server.h"

#define TFS_OP_LAST TENSORFS_OP_COMPARE_SET

/* As VIEW, but of `block`, and leaving the client nothing to release. */
#define TFS_OP_POINTER (TFS_OP_LAST + 1)

struct tfs_call;
typedef void tfs_call_fn(struct tfs_call *call);

struct tfs_call {
	struct tfs_server *server;
	struct tfs_client *client; /* may be NULL where no memory is involved */
	pid_t pid;
	uint32_t op;
	struct tensorfs_terms terms;
	struct tensorfs_entry *entries;
	size_t count;
	struct tfs_bytes keys; /* what the entries' offsets count from; writable */
	struct tfs_block *block;
	const uint32_t *state; /* of a batch; NULL otherwise */
	tfs_call_fn *done;

	int status; /* of the first entry to fail */
	struct tfs_why why;

	struct tfs_list link; /* in its client */
	size_t started;
	struct tfs_list running; /* entries under way */
	uint64_t deadline_ms;
	int cancel_err;
	struct tfs_task task;
};

/* The members above `status` are the caller's to set, and the rest zero. `done` runs later. */
void tfs_call_start(struct tfs_call *call);
void tfs_call_cancel(struct tfs_call *call, int err);
void tfs_calls_cancel_all(struct tfs_client *client);

/* A CANCEL would come too late for a daemon that wakes up to find the SUBMIT in front of it. */
static inline bool tfs_call_is_abandoned(const struct tfs_call *call)
{
	return call->state &&
	       __atomic_load_n(call->state, __ATOMIC_RELAXED) == TENSORFS_BATCH_ABANDONED;
}

static inline void tfs_read_once(void *to, const void *shared, size_t size)
{
	memcpy(to, shared, size);
	__asm__ volatile("" ::: "memory"); /* or the compiler may read the client's memory again */
}

/* Whether the terms could be those of any call. */
int tfs_terms_check(const struct tensorfs_terms *terms, uint32_t op, struct tfs_why *why);

/* entry.c: carries out one entry, and ends in tfs_call_entry_ended(), perhaps at once. */
void tfs_entry_start(struct tfs_call *call, size_t index);
void tfs_entries_cancel(struct tfs_call *call);
void tfs_call_entry_ended(struct tfs_call *call, size_t index, int status, const char *why);

/* batch.c: a call that lies on the command buffer. NULL if none can lie at that offset, or one runs
 * there. */
struct tfs_call *tfs_batch_submit(struct tfs_client *client, uint64_t offset, void (*then)(void *),
				  void *context);
void tfs_batch_cancel(struct tfs_client *client, uint64_t offset);

#endif
