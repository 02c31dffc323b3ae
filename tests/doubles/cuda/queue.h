/*
 * The work behind streams. Nothing runs by itself: a wait or a poll runs what it asks about and
 * what that is ordered after, and no more. All functions that run work drop the lock meanwhile, so
 * pointers to records do not survive them; marks do.
 */
#ifndef TFS_DOUBLES_CUDA_QUEUE_H
#define TFS_DOUBLES_CUDA_QUEUE_H

#include <sys/types.h>

#include "transfer.h"

/* A queue's work up to a serial number. The zero mark is always reached. */
struct mark {
	uint64_t queue;
	uint64_t serial;
};

enum work_kind {
	/* Does nothing, once the work that it is ordered after is finished. */
	WORK_BARRIER,
	WORK_TRANSFER,
	WORK_HOST_FUNCTION,
	WORK_POLLED,
};

struct work {
	enum work_kind kind;
	struct mark after;
	struct transfer transfer;
	/* A copy of a pageable source, freed with the work. */
	void *staged;
	CUhostFn host_function;
	bool (*poll)(void *argument);
	void *argument;

	/* The queue's own. */
	struct work *next;
	const char *queued_by;
	uint64_t serial;
	bool running;
	bool finished;
};

enum queue_kind {
	QUEUE_LEGACY,
	QUEUE_BLOCKING,
	QUEUE_NON_BLOCKING,
};

struct queue {
	struct object object;
	enum queue_kind kind;
	/* Whose per-thread default stream this is, or 0. */
	pid_t thread;
	/* Its stream was destroyed, and it goes when its work is finished. */
	bool abandoned;
	struct work *head;
	struct work *tail;
	uint64_t last_serial;
	uint64_t last_polled_work;
	/* The serial that cuStreamQuery last asked about. */
	uint64_t queried;
	/* While it captures, work that is queued never runs. */
	CUstreamCaptureStatus capture;
	CUstreamCaptureMode capture_mode;
	pid_t capturing_thread;
};

struct queue *queue_create(struct context *context, enum queue_kind kind);
void queue_abandon(struct queue *queue);
/* The context's legacy stream if thread is 0, or else that thread's default stream. */
struct queue *queue_default(struct context *context, pid_t thread);

/* Copies the work to the queue's end and returns the mark just behind it. */
struct mark queue_append(struct queue *queue, const struct work *work);
/* The mark behind all that synchronizing the queue must wait for. */
struct mark queue_end(struct queue *queue);
/* The mark behind all the present work of a context. */
struct mark queue_end_of_context(struct context *context);
bool queue_reached(struct mark mark);

/* These return the sticky error if there is one; the first may return CUDA_ERROR_NOT_READY. */
CUresult queue_poll(struct mark mark);
CUresult queue_wait(struct mark mark);
CUresult queue_wait_for_context(const struct context *context);

void queue_wait_until_unused(struct range range);
/* Reports a violation if unfinished work uses the range. Excused work is waited for instead. */
CUresult queue_check_unused(struct range range);
void queue_excuse_present_work(void);

#endif
