/* Timers on a clock that the caller advances, so that the same code serves tests and the loop. */
#ifndef TFS_COMMON_TIMERS_H
#define TFS_COMMON_TIMERS_H

#include "common/util.h"

#define TFS_NEVER UINT64_MAX

struct tfs_timer;
typedef void tfs_timer_fn(struct tfs_timer *timer);

/* Zeroed, it is stopped. */
struct tfs_timer {
	uint64_t due_ms;
	tfs_timer_fn *fire;
	size_t position; /* in the heap, counted from 1 */
};

struct tfs_timers {
	struct tfs_timer_entry *heap;
	size_t count, capacity;
};

/* Restarts a timer that is running. A timer is stopped before it fires. */
void tfs_timers_start(struct tfs_timers *timers, struct tfs_timer *timer, uint64_t due_ms,
		      tfs_timer_fn *fire);
void tfs_timers_stop(struct tfs_timers *timers, struct tfs_timer *timer);
uint64_t tfs_timers_next_ms(const struct tfs_timers *timers);
void tfs_timers_run(struct tfs_timers *timers, uint64_t now_ms);
void tfs_timers_finish(struct tfs_timers *timers);

static inline bool tfs_timer_is_running(const struct tfs_timer *timer)
{
	return timer->position;
}

#endif
