#include "common/loop.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/spin.h"

struct tfs_loop {
	int epoll_fd;
	struct epoll_event events[64]; /* of this turn */
	int event_count;
	struct tfs_spin spin;
	bool has_skipped_poll;
	struct tfs_timers timers;
	struct tfs_list deferred, postponed, yielded;
	struct tfs_list pollers;

	struct tfs_watch doorbell;
	pthread_mutex_t lock;
	struct tfs_list posted; /* lock */
};

static void take_posted(struct tfs_watch *watch, uint32_t events)
{
	struct tfs_loop *loop = tfs_container_of(watch, struct tfs_loop, doorbell);
	eventfd_t rings;

	eventfd_read(watch->fd, &rings);
	pthread_mutex_lock(&loop->lock);
	tfs_list_splice(&loop->deferred, &loop->posted);
	pthread_mutex_unlock(&loop->lock);
}

int tfs_loop_create(struct tfs_loop **out)
{
	int epoll_fd = epoll_create1(EPOLL_CLOEXEC);

	if (epoll_fd < 0)
		return -errno;

	int doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	if (doorbell < 0) {
		int err = -errno;

		close(epoll_fd);
		return err;
	}

	struct tfs_loop *loop = tfs_alloc(sizeof(*loop));

	loop->epoll_fd = epoll_fd;
	tfs_list_init(&loop->deferred);
	tfs_list_init(&loop->postponed);
	tfs_list_init(&loop->yielded);
	tfs_list_init(&loop->pollers);
	tfs_list_init(&loop->posted);
	pthread_mutex_init(&loop->lock, NULL);
	tfs_loop_watch(loop, &loop->doorbell, doorbell, EPOLLIN, take_posted);
	*out = loop;
	return 0;
}

void tfs_loop_destroy(struct tfs_loop *loop)
{
	if (!loop)
		return;
	tfs_loop_close(loop, &loop->doorbell);
	close(loop->epoll_fd);
	tfs_timers_finish(&loop->timers);
	pthread_mutex_destroy(&loop->lock);
	free(loop);
}

static int patience_ms(const struct tfs_loop *loop, uint64_t deadline_ms)
{
	if (!tfs_list_is_empty(&loop->deferred) || !tfs_list_is_empty(&loop->postponed))
		return 0;

	uint64_t due_ms = tfs_min(deadline_ms, tfs_timers_next_ms(&loop->timers));
	uint64_t now_ms = tfs_now_ms();

	return due_ms <= now_ms ? 0 : (int)tfs_min(due_ms - now_ms, INT_MAX);
}

void tfs_loop_set_spin(struct tfs_loop *loop, uint64_t limit_us)
{
	loop->spin.limit_ns = limit_us * 1000;
}

static int poll_events(struct tfs_loop *loop, int timeout_ms)
{
	return epoll_wait(loop->epoll_fd, loop->events, TFS_COUNT(loop->events), timeout_ms);
}

void tfs_loop_add_poller(struct tfs_loop *loop, struct tfs_poller *poller)
{
	if (!tfs_list_is_linked(&poller->link))
		tfs_list_append(&loop->pollers, &poller->link);
}

static bool look(struct tfs_loop *loop, bool is_last)
{
	bool has_found = false;

	tfs_list_for_each (poller, &loop->pollers, struct tfs_poller, link) {
		if (is_last)
			tfs_list_remove(&poller->link);
		has_found |= poller->look(poller, is_last);
	}
	return has_found;
}

/* Work that a poller finds skips epoll, but never twice running, or descriptors would starve. */
static int spin_for_events(struct tfs_loop *loop, uint64_t deadline_ms)
{
	while (tfs_spin_again(&loop->spin)) {
		bool has_found = look(loop, false);

		loop->has_skipped_poll = has_found && !loop->has_skipped_poll;

		int count = loop->has_skipped_poll ? 0 : poll_events(loop, 0);

		if (has_found || count || !patience_ms(loop, deadline_ms))
			return count;
	}
	return poll_events(loop, look(loop, true) ? 0 : patience_ms(loop, deadline_ms));
}

static int await_events(struct tfs_loop *loop, uint64_t deadline_ms)
{
	if (!patience_ms(loop, deadline_ms)) {
		look(loop, false);
		return poll_events(loop, 0);
	}
	tfs_spin_begin(&loop->spin);

	int count = spin_for_events(loop, deadline_ms);

	tfs_spin_end(&loop->spin);
	return count;
}

void tfs_loop_turn(struct tfs_loop *loop, uint64_t deadline_ms)
{
	struct tfs_task *task;

	tfs_list_splice(&loop->deferred, &loop->yielded);
	loop->event_count = await_events(loop, deadline_ms);
	for (int i = 0; i < loop->event_count; i++) {
		struct tfs_watch *watch = loop->events[i].data.ptr;

		if (watch)
			watch->ready(watch, loop->events[i].events);
	}
	loop->event_count = 0;
	tfs_timers_run(&loop->timers, tfs_now_ms());
	while ((task = tfs_list_pop(&loop->deferred, struct tfs_task, link)) ||
	       (task = tfs_list_pop(&loop->postponed, struct tfs_task, link)))
		task->run(task);
}

static void control(struct tfs_loop *loop, int op, struct tfs_watch *watch)
{
	struct epoll_event event = { .events = watch->events, .data.ptr = watch };

	/* With a sound descriptor, only the kernel's running out of memory fails this. */
	if (epoll_ctl(loop->epoll_fd, op, watch->fd, &event))
		tfs_out_of_memory();
}

void tfs_loop_watch(struct tfs_loop *loop, struct tfs_watch *watch, int fd, uint32_t events,
		    tfs_watch_fn *ready)
{
	*watch = (struct tfs_watch){ fd, events, ready };
	control(loop, EPOLL_CTL_ADD, watch);
}

void tfs_loop_rewatch(struct tfs_loop *loop, struct tfs_watch *watch, uint32_t events)
{
	if (watch->events == events)
		return;
	watch->events = events;
	control(loop, EPOLL_CTL_MOD, watch);
}

void tfs_loop_unwatch(struct tfs_loop *loop, struct tfs_watch *watch)
{
	if (!watch->ready)
		return;
	watch->ready = NULL;
	control(loop, EPOLL_CTL_DEL, watch);
	for (int i = 0; i < loop->event_count; i++)
		if (loop->events[i].data.ptr == watch)
			loop->events[i].data.ptr = NULL;
}

void tfs_loop_close(struct tfs_loop *loop, struct tfs_watch *watch)
{
	if (!watch->ready)
		return;
	tfs_loop_unwatch(loop, watch);
	close(watch->fd);
}

void tfs_loop_after(struct tfs_loop *loop, struct tfs_timer *timer, uint64_t delay_ms,
		    tfs_timer_fn *fire)
{
	tfs_timers_start(&loop->timers, timer, tfs_now_ms() + delay_ms, fire);
}

void tfs_loop_stop_timer(struct tfs_loop *loop, struct tfs_timer *timer)
{
	tfs_timers_stop(&loop->timers, timer);
}

static void enqueue(struct tfs_list *queue, struct tfs_task *task, tfs_task_fn *run)
{
	task->run = run;
	if (!tfs_list_is_linked(&task->link))
		tfs_list_append(queue, &task->link);
}

void tfs_loop_defer(struct tfs_loop *loop, struct tfs_task *task, tfs_task_fn *run)
{
	enqueue(&loop->deferred, task, run);
}

void tfs_loop_postpone(struct tfs_loop *loop, struct tfs_task *task, tfs_task_fn *run)
{
	enqueue(&loop->postponed, task, run);
}

void tfs_loop_yield(struct tfs_loop *loop, struct tfs_task *task, tfs_task_fn *run)
{
	enqueue(&loop->yielded, task, run);
}

void tfs_loop_post(struct tfs_loop *loop, struct tfs_task *task, tfs_task_fn *run)
{
	pthread_mutex_lock(&loop->lock);

	bool was_idle = tfs_list_is_empty(&loop->posted);

	enqueue(&loop->posted, task, run);
	pthread_mutex_unlock(&loop->lock);
	if (was_idle)
		eventfd_write(loop->doorbell.fd, 1);
}
