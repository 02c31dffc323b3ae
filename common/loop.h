/* The event loop. Only tfs_loop_post() may be called from another thread. */
#ifndef TFS_COMMON_LOOP_H
#define TFS_COMMON_LOOP_H

#include <sys/epoll.h>

#include "common/list.h"
#include "common/timers.h"

struct tfs_loop;
struct tfs_watch;
struct tfs_task;

typedef void tfs_watch_fn(struct tfs_watch *watch, uint32_t events);
typedef void tfs_task_fn(struct tfs_task *task);

/* Zeroed, it watches nothing. */
struct tfs_watch {
	int fd;
	uint32_t events;
	tfs_watch_fn *ready;
};

struct tfs_task {
	struct tfs_list link;
	tfs_task_fn *run;
};

/* Something with no descriptor, such as shared memory, that the loop looks at when it polls. */
struct tfs_poller {
	struct tfs_list link;

	/* Returns whether it found work. After the last look, the loop forgets it and may sleep. */
	bool (*look)(struct tfs_poller *poller, bool is_last);
};

int tfs_loop_create(struct tfs_loop **out);
void tfs_loop_destroy(struct tfs_loop *loop);

/* For how long a busy loop may look for more work before it sleeps. At first, it never does. */
void tfs_loop_set_spin(struct tfs_loop *loop, uint64_t limit_us);

void tfs_loop_add_poller(struct tfs_loop *loop, struct tfs_poller *poller);

static inline void tfs_poller_cancel(struct tfs_poller *poller)
{
	tfs_list_remove(&poller->link);
}

/* Waits for something to do, until `deadline_ms` at the latest, and does it. */
void tfs_loop_turn(struct tfs_loop *loop, uint64_t deadline_ms);

/* Level-triggered. Once unwatched, a watch may be freed, even from a callback. */
void tfs_loop_watch(struct tfs_loop *loop, struct tfs_watch *watch, int fd, uint32_t events,
		    tfs_watch_fn *ready);
void tfs_loop_rewatch(struct tfs_loop *loop, struct tfs_watch *watch, uint32_t events);
void tfs_loop_unwatch(struct tfs_loop *loop, struct tfs_watch *watch);
void tfs_loop_close(struct tfs_loop *loop, struct tfs_watch *watch); /* and its descriptor */

static inline bool tfs_watch_is_active(const struct tfs_watch *watch)
{
	return watch->ready;
}

void tfs_loop_after(struct tfs_loop *loop, struct tfs_timer *timer, uint64_t delay_ms,
		    tfs_timer_fn *fire);
void tfs_loop_stop_timer(struct tfs_loop *loop, struct tfs_timer *timer);

/*
 * Each runs the task once, however often it is queued meanwhile. tfs_loop_defer() runs it before
 * the loop next polls, and tfs_loop_postpone() too, but when nothing else is left. tfs_loop_yield()
 * runs it after the poll, which lets long work proceed in slices.
 */
void tfs_loop_defer(struct tfs_loop *loop, struct tfs_task *task, tfs_task_fn *run);
void tfs_loop_postpone(struct tfs_loop *loop, struct tfs_task *task, tfs_task_fn *run);
void tfs_loop_yield(struct tfs_loop *loop, struct tfs_task *task, tfs_task_fn *run);

static inline void tfs_task_cancel(struct tfs_task *task)
{
	tfs_list_remove(&task->link);
}

/* Hands a task to the loop from any thread. It cannot be cancelled. */
void tfs_loop_post(struct tfs_loop *loop, struct tfs_task *task, tfs_task_fn *run);

#endif
