#include "common/timers.h"

#include "common/alloc.h"

/* The time is repeated here, so that ordering the heap reads no timer, each a cache miss. */
struct tfs_timer_entry {
	uint64_t due_ms;
	struct tfs_timer *timer;
};

static void place(struct tfs_timers *timers, struct tfs_timer_entry entry, size_t position)
{
	timers->heap[position] = entry;
	entry.timer->position = position;
}

/* Fills the hole at `at` with `entry`, moving the hole up or down until the heap is in order. */
static void settle(struct tfs_timers *timers, struct tfs_timer_entry entry, size_t at)
{
	struct tfs_timer_entry *heap = timers->heap;

	for (; at > 1 && heap[at / 2].due_ms > entry.due_ms; at /= 2)
		place(timers, heap[at / 2], at);
	for (size_t child; (child = 2 * at) <= timers->count; at = child) {
		child += child < timers->count && heap[child + 1].due_ms < heap[child].due_ms;
		if (heap[child].due_ms >= entry.due_ms)
			break;
		place(timers, heap[child], at);
	}
	place(timers, entry, at);
}

void tfs_timers_start(struct tfs_timers *timers, struct tfs_timer *timer, uint64_t due_ms,
		      tfs_timer_fn *fire)
{
	struct tfs_timer_entry entry = { due_ms, timer };

	timer->due_ms = due_ms;
	timer->fire = fire;
	if (timer->position) {
		settle(timers, entry, timer->position);
		return;
	}
	if (++timers->count >= timers->capacity) {
		timers->capacity = 2 * timers->count + 16;
		timers->heap = tfs_realloc(timers->heap, timers->capacity * sizeof(entry));
	}
	settle(timers, entry, timers->count);
}

void tfs_timers_stop(struct tfs_timers *timers, struct tfs_timer *timer)
{
	if (!timer->position)
		return;

	struct tfs_timer_entry last = timers->heap[timers->count--];

	if (last.timer != timer)
		settle(timers, last, timer->position);
	timer->position = 0;
}

uint64_t tfs_timers_next_ms(const struct tfs_timers *timers)
{
	return timers->count ? timers->heap[1].due_ms : TFS_NEVER;
}

void tfs_timers_run(struct tfs_timers *timers, uint64_t now_ms)
{
	while (timers->count && timers->heap[1].due_ms <= now_ms) {
		struct tfs_timer *timer = timers->heap[1].timer;

		tfs_timers_stop(timers, timer);
		timer->fire(timer);
	}
}

void tfs_timers_finish(struct tfs_timers *timers)
{
	free(timers->heap);
	*timers = (struct tfs_timers){ 0 };
}
