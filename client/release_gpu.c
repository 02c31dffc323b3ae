/*
 * Releases GPU memory once the work that may use it is over, without holding up the caller. Events
 * mark that work, and a thread of the session's polls them.
 */
#include <stdlib.h>
#include <unistd.h>

#include "client/request.h"

#define NAP_MIN_US 100
#define NAP_MAX_US 5000

/* The thread's calls take the driver's lock, which the program's own launches need. */
#define REST_PER_WORK 4
#define REST_MAX_US 50000

/*
 * With more lasting streams than this, as with all of PyTorch's, the thread records the events,
 * once for all that has been dropped since it last looked. They then cover more work, which is
 * safe.
 */
#define MARKED_AT_ONCE_MAX 8

/* Programs capture many graphs in a row, and marking the whole GPU would spoil the next one. */
#define AFTER_CAPTURE_MS 1000

struct release {
	struct tfs_list link;
	uint64_t *handles;
	size_t handle_count;
	int gpu;
	bool is_marked;	   /* its events have been recorded */
	bool must_quiesce; /* some work has no event, so only a wait for the whole GPU covers it */
	uint64_t not_before_ms;
	size_t count;
	void **events;
	void *streams[]; /* and then the events */
};

static void destroy_event(struct release *release, size_t index)
{
	tfs_gpu_event_destroy(release->gpu, release->events[index]);
	release->events[index] = NULL;
}

static void destroy_events(struct release *release)
{
	for (size_t i = 0; i < release->count; i++)
		destroy_event(release, i);
}

/* Of those that have none yet. The streams of the others may be gone by a second try. */
static int record_events(struct release *release, size_t first)
{
	bool is_capturing = false;

	for (size_t i = first; i < release->count; i++) {
		if (release->events[i])
			continue;

		int err = tfs_gpu_event_record(release->gpu, release->streams[i],
					       &release->events[i], NULL);

		is_capturing |= err == -EBUSY;
		release->must_quiesce |= err && err != -EBUSY;
	}
	return is_capturing ? -EBUSY : 0;
}

/* One event covers all the streams, which are listed only to be asked whether they capture. */
static int record_whole_gpu(struct release *release)
{
	size_t last = release->count - 1;
	bool is_capturing = tfs_gpu_is_capturing(release->gpu, release->streams, last);

	if (!is_capturing && tfs_now_ms() < release->not_before_ms)
		return -EBUSY;

	int err = is_capturing ? -EBUSY : record_events(release, last);

	if (err == -EBUSY)
		release->not_before_ms = tfs_now_ms() + AFTER_CAPTURE_MS;
	return err;
}

/* No event can be recorded during a capture, so that is waited out. */
static void mark(struct release *release)
{
	bool is_whole = release->count && release->streams[release->count - 1] == TFS_ALL_STREAMS;

	release->is_marked =
		(is_whole ? record_whole_gpu(release) : record_events(release, 0)) != -EBUSY;
	if (release->is_marked)
		return;
	/* The next try is on another thread. */
	for (size_t i = 0; i < release->count; i++)
		if (release->streams[i] == TFS_PER_THREAD_STREAM)
			release->streams[i] = TFS_LEGACY_STREAM;
}

/* Gives -EAGAIN until the work is over. */
static int poll_work(struct release *release)
{
	int err = 0;

	if (!release->is_marked)
		mark(release);
	if (!release->is_marked)
		return -EAGAIN;
	for (size_t i = 0; i < release->count; i++) {
		void *event = release->events[i];
		int state = event ? tfs_gpu_event_query(release->gpu, event, NULL) : 0;

		if (!state)
			destroy_event(release, i);
		else if (!err || err == -EAGAIN)
			err = state;
	}
	return err || !release->must_quiesce ? err : tfs_gpu_quiesce(release->gpu, NULL);
}

static void release_destroy(struct release *release)
{
	destroy_events(release);
	tfs_list_remove(&release->link);
	free(release->handles);
	free(release);
}

/* Whether the node will hear of them all. */
static bool pass_on(struct tfs_session *session, struct release *release)
{
	while (release->handle_count &&
	       tfs_release_later(session, release->handles[release->handle_count - 1], 0))
		release->handle_count--;
	return !release->handle_count;
}

/* Memory whose wait has failed may still be in use, and is kept until the session ends. */
static size_t release_finished(struct tfs_session *session, struct tfs_list *releases)
{
	size_t count = 0;

	tfs_list_for_each (release, releases, struct release, link) {
		int err = poll_work(release);

		if (err == -EAGAIN || (!err && !pass_on(session, release)))
			continue;
		release_destroy(release);
		count++;
	}
	if (count)
		tfs_releases_flush(session);
	return count;
}

/* Waits for there to be any. False once the session is ending. */
static bool take_releases(struct tfs_releaser *releaser, struct tfs_list *releases)
{
	pthread_mutex_lock(&releaser->lock);
	while (!releaser->count && !releaser->must_stop)
		pthread_cond_wait(&releaser->changed, &releaser->lock);
	tfs_list_splice(releases, &releaser->added);

	bool goes_on = !releaser->must_stop;

	pthread_mutex_unlock(&releaser->lock);
	return goes_on;
}

static void *run(void *argument)
{
	struct tfs_session *session = argument;
	struct tfs_list releases;
	uint64_t nap_us = NAP_MIN_US;

	tfs_list_init(&releases);
	while (take_releases(&session->releaser, &releases)) {
		uint64_t started_ns = tfs_clock_ns(CLOCK_MONOTONIC);
		size_t finished = release_finished(session, &releases);
		uint64_t work_us = (tfs_clock_ns(CLOCK_MONOTONIC) - started_ns) / 1000;

		session->releaser.count -= finished;
		nap_us = finished ? NAP_MIN_US : tfs_min(2 * nap_us, NAP_MAX_US);
		usleep((useconds_t)tfs_max(nap_us, tfs_min(REST_PER_WORK * work_us, REST_MAX_US)));
	}
	tfs_list_for_each (release, &releases, struct release, link)
		release_destroy(release);
	return NULL;
}

static bool can_join(const struct release *a, const struct release *b)
{
	return !a->is_marked && !b->is_marked && a->gpu == b->gpu && a->count == b->count &&
	       !memcmp(a->streams, b->streams, 2 * a->count * sizeof(void *));
}

/* Under the lock. Frees `release` if the last one that was added takes its handle. */
static bool join_last(struct tfs_releaser *releaser, struct release *release)
{
	struct release *last =
		tfs_list_is_empty(&releaser->added)
			? NULL
			: tfs_container_of(releaser->added.prev, struct release, link);
	uint64_t *handles =
		last && can_join(last, release)
			? reallocarray(last->handles, last->handle_count + 1, sizeof(*handles))
			: NULL;

	if (!handles)
		return false;
	handles[last->handle_count++] = *release->handles;
	last->handles = handles;
	release_destroy(release);
	return true;
}

static int hand_over(struct tfs_session *session, struct release *release, struct tfs_why *why)
{
	struct tfs_releaser *releaser = &session->releaser;
	int err = 0;

	pthread_mutex_lock(&releaser->lock);
	if (!releaser->has_thread) {
		tfs_list_init(&releaser->added);
		err = tfs_thread_create(&releaser->thread, run, session);
	}
	releaser->has_thread = !err;
	if (err) {
		release_destroy(release);
	} else if (!join_last(releaser, release)) {
		tfs_list_append(&releaser->added, &release->link);
		releaser->count++;
		pthread_cond_signal(&releaser->changed);
	}
	pthread_mutex_unlock(&releaser->lock);
	return err ? tfs_fail(why, err, "cannot start a thread: %s", strerror(-err)) : 0;
}

int tfs_release_behind(struct tfs_session *session, const struct tensorfs_tensor *tensor,
		       struct tfs_streams streams, struct tfs_why *why)
{
	size_t count = streams.count;
	int gpu, err = tfs_gpu_of_device(session->fs, tensor->device, &gpu, why);

	if (err)
		return err;

	struct release *release = calloc(1, sizeof(*release) + 2 * count * sizeof(void *));

	if (!release || !(release->handles = malloc(sizeof(*release->handles)))) {
		free(release);
		return tfs_fail(why, -ENOMEM, "out of memory");
	}
	release->handles[release->handle_count++] = tensor->handle;
	release->gpu = gpu;
	release->count = count;
	release->events = release->streams + count;
	for (size_t i = 0; i < count; i++)
		release->streams[i] = streams.at[i];
	if (!streams.are_lasting || count <= MARKED_AT_ONCE_MAX)
		mark(release);
	return hand_over(session, release, why);
}

void tfs_releaser_await(struct tfs_releaser *releaser, uint64_t deadline_ms)
{
	while (releaser->count && tfs_now_ms() < deadline_ms)
		usleep(NAP_MIN_US);
}

void tfs_releaser_stop(struct tfs_releaser *releaser)
{
	if (!releaser->has_thread)
		return;
	pthread_mutex_lock(&releaser->lock);
	releaser->must_stop = true;
	pthread_cond_signal(&releaser->changed);
	pthread_mutex_unlock(&releaser->lock);
	pthread_join(releaser->thread, NULL);
}
