#include "queue.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "call.h"
#include "context.h"

#define PAUSE_NS 100000

/* Serial numbers give one order to the work of all queues. */
static uint64_t last_serial;
static uint64_t last_excused;

static uint64_t id_of(const struct queue *queue)
{
	return queue->object.range.start;
}

static struct queue *first_queue(void)
{
	return registry_next(KIND_QUEUE, 0);
}

static struct queue *queue_after(uint64_t id)
{
	return registry_next(KIND_QUEUE, id + 1);
}

struct queue *queue_create(struct context *context, enum queue_kind kind)
{
	struct queue *queue = registry_add_handle(KIND_QUEUE, sizeof(*queue), context);

	queue->kind = kind;
	return queue;
}

void queue_abandon(struct queue *queue)
{
	queue->abandoned = true;
	if (!queue->head)
		registry_remove(KIND_QUEUE, &queue->object);
}

struct queue *queue_default(struct context *context, pid_t thread)
{
	enum queue_kind kind = thread ? QUEUE_BLOCKING : QUEUE_LEGACY;
	struct queue *queue;

	for (queue = first_queue(); queue; queue = queue_after(id_of(queue))) {
		if (queue->object.context == context && queue->kind == kind &&
		    queue->thread == thread)
			return queue;
	}
	queue = queue_create(context, kind);
	queue->thread = thread;
	return queue;
}

struct mark queue_append(struct queue *queue, const struct work *work)
{
	if (queue->capture)
		return (struct mark){ 0 };

	struct work *queued = must_allocate(sizeof(*queued));

	*queued = *work;
	queued->queued_by = call_name();
	queued->serial = ++last_serial;
	if (queue->head)
		queue->tail->next = queued;
	else
		queue->head = queued;
	queue->tail = queued;
	queue->last_serial = queued->serial;
	if (work->kind == WORK_POLLED)
		queue->last_polled_work = queued->serial;
	return (struct mark){ id_of(queue), queued->serial };
}

/* The legacy stream and the blocking streams of its context wait for each other's earlier work. */
static struct queue *implicit_blocker(const struct queue *queue, uint64_t serial)
{
	enum queue_kind partner = queue->kind == QUEUE_LEGACY ? QUEUE_BLOCKING : QUEUE_LEGACY;

	if (queue->kind == QUEUE_NON_BLOCKING)
		return NULL;
	for (struct queue *other = first_queue(); other; other = queue_after(id_of(other))) {
		if (other->kind == partner && other->object.context == queue->object.context &&
		    other->head && other->head->serial < serial)
			return other;
	}
	return NULL;
}

static uint64_t last_blocking_serial(const struct context *context)
{
	uint64_t last = 0;

	for (struct queue *queue = first_queue(); queue; queue = queue_after(id_of(queue))) {
		if (queue->kind == QUEUE_BLOCKING && queue->object.context == context &&
		    queue->head && queue->last_serial > last)
			last = queue->last_serial;
	}
	return last;
}

struct mark queue_end(struct queue *queue)
{
	if (queue->kind == QUEUE_LEGACY &&
	    last_blocking_serial(queue->object.context) > queue->last_serial)
		return queue_append(queue, &(struct work){ .kind = WORK_BARRIER });
	return (struct mark){ id_of(queue), queue->last_serial };
}

struct mark queue_end_of_context(struct context *context)
{
	struct queue *joint = queue_create(context, QUEUE_NON_BLOCKING);
	struct mark end = { 0 };

	for (struct queue *queue = first_queue(); queue; queue = queue_after(id_of(queue))) {
		struct work barrier = { WORK_BARRIER, { id_of(queue), queue->last_serial } };

		if (queue != joint && queue->object.context == context && queue->head)
			end = queue_append(joint, &barrier);
	}
	queue_abandon(joint);
	return end;
}

/* The mark's queue, or NULL once the mark is reached. */
static struct queue *queue_short_of(struct mark mark)
{
	struct queue *queue = registry_find(KIND_QUEUE, mark.queue);

	return queue && queue->head && queue->head->serial <= mark.serial ? queue : NULL;
}

bool queue_reached(struct mark mark)
{
	return !queue_short_of(mark);
}

/* Follows what the queue's head waits for. Serial numbers fall at each step, so this ends. */
static struct queue *first_to_run(struct queue *queue)
{
	for (;;) {
		struct queue *blocker = queue_short_of(queue->head->after);

		if (!blocker)
			blocker = implicit_blocker(queue, queue->head->serial);
		if (!blocker)
			return queue;
		queue = blocker;
	}
}

static void *run_host_function(void *argument)
{
	struct work *work = argument;

	call_forbid_on_this_thread();
	work->host_function(work->argument);
	call_lock();
	work->running = false;
	work->finished = true;
	call_unlock();
	return NULL;
}

/* On a thread of its own, as in the driver, so that it can block without blocking a query. */
static void start_host_function(struct work *work)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, run_host_function, work) == 0) {
		work->running = true;
		pthread_detach(thread);
	}
}

/* Access may have been withdrawn since the transfer was queued. */
static void run_transfer(struct work *work)
{
	work->running = true;
	if (transfer_check(&work->transfer))
		sticky_raise(CUDA_ERROR_ILLEGAL_ADDRESS);
	else
		transfer_run_unlocked(&work->transfer);
	work->running = false;
	work->finished = true;
}

static void run_poll(struct work *work)
{
	const char *name = call_name();
	bool finished;

	work->running = true;
	call_unlock();
	finished = work->poll(work->argument);
	/* The poll's own calls took over the name under which violations are reported. */
	call_begin(name, CALL_BACKDOOR);
	work->running = false;
	work->finished = finished;
}

/* After a sticky error, work is dropped without running. */
static void attempt(struct work *work)
{
	if (sticky_error() || work->kind == WORK_BARRIER)
		work->finished = true;
	else if (work->kind == WORK_TRANSFER)
		run_transfer(work);
	else if (work->kind == WORK_HOST_FUNCTION)
		start_host_function(work);
	else
		run_poll(work);
}

static bool finish_head(struct queue *queue)
{
	struct work *work = queue->head;

	if (!work->running && !work->finished)
		attempt(work);
	if (!work->finished)
		return false;
	queue->head = work->next;
	free(work->staged);
	free(work);
	if (queue->abandoned)
		queue_abandon(queue);
	return true;
}

/* Returns the work that holds things up, or WORK_BARRIER once the mark is reached. */
static enum work_kind advance(struct mark mark)
{
	struct queue *queue;

	while ((queue = queue_short_of(mark))) {
		queue = first_to_run(queue);
		if (!finish_head(queue))
			return queue->head->kind;
	}
	return WORK_BARRIER;
}

/* A GPU runs streams side by side, and one polled operation may depend on another's progress. */
static void advance_all_polled_work(void)
{
	uint64_t id = 0;

	for (struct queue *queue = first_queue(); queue; queue = queue_after(id)) {
		id = id_of(queue);
		advance((struct mark){ id, queue->last_polled_work });
	}
}

static bool try_to_reach(struct mark mark)
{
	if (advance(mark) == WORK_POLLED)
		advance_all_polled_work();
	return queue_reached(mark);
}

CUresult queue_poll(struct mark mark)
{
	return try_to_reach(mark) || sticky_error() ? sticky_error() : CUDA_ERROR_NOT_READY;
}

static void pause_unlocked(void)
{
	call_unlock();
	nanosleep(&(struct timespec){ .tv_nsec = PAUSE_NS }, NULL);
	call_lock();
}

CUresult queue_wait(struct mark mark)
{
	while (!try_to_reach(mark))
		pause_unlocked();
	return sticky_error();
}

/* Every queue gets its turn, since one's host function may be waiting for another's. */
static bool try_to_finish_context(const struct context *context, uint64_t serial)
{
	bool finished = true;
	uint64_t id = 0;

	for (struct queue *queue = first_queue(); queue; queue = queue_after(id)) {
		id = id_of(queue);
		if (queue->object.context == context && !try_to_reach((struct mark){ id, serial }))
			finished = false;
	}
	return finished;
}

CUresult queue_wait_for_context(const struct context *context)
{
	uint64_t serial = last_serial;

	while (!try_to_finish_context(context, serial))
		pause_unlocked();
	return sticky_error();
}

static const struct work *find_user(struct range range, uint64_t above_serial, struct mark *mark)
{
	for (struct queue *queue = first_queue(); queue; queue = queue_after(id_of(queue))) {
		for (const struct work *work = queue->head; work; work = work->next) {
			if (work->serial > above_serial && transfer_uses(&work->transfer, range)) {
				*mark = (struct mark){ id_of(queue), work->serial };
				return work;
			}
		}
	}
	return NULL;
}

void queue_wait_until_unused(struct range range)
{
	struct mark mark;

	while (find_user(range, 0, &mark))
		queue_wait(mark);
}

CUresult queue_check_unused(struct range range)
{
	struct mark mark;
	const struct work *user = find_user(range, last_excused, &mark);

	if (user)
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "work queued by %s still uses the memory: synchronize first",
				 user->queued_by);
	queue_wait_until_unused(range);
	return CUDA_SUCCESS;
}

void queue_excuse_present_work(void)
{
	last_excused = last_serial;
}
