/*
 * The files are often on NFS, where inotify sees nothing and a read can hang for good. So each
 * reading has a thread that nobody waits for, not even a node that stops, as it would for a worker.
 */
#include "transport/net/secret_watch.h"

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "common/alloc.h"
#include "common/text.h"

#define PAUSE_MS 2000
#define READ_MS 100 /* between looks at a reading under way */

struct tfs_secret_reading {
	atomic_int refs; /* the watch's, and the thread's until it has the result */
	char path[PATH_MAX];
	int err;
	struct tfs_why why;
	struct tfs_secret secret;
};

static void unref(struct tfs_secret_reading *reading)
{
	if (reading && !--reading->refs)
		free(reading);
}

static void *read_files(void *argument)
{
	struct tfs_secret_reading *reading = argument;

	reading->err = tfs_secret_read(reading->path, &reading->secret, &reading->why);
	unref(reading);
	return NULL;
}

static struct tfs_secret_reading *start_reading(const char *path)
{
	struct tfs_secret_reading *reading = tfs_alloc(sizeof(*reading));
	pthread_t thread;

	reading->refs = 2;
	tfs_copy_text(reading->path, sizeof(reading->path), path);
	if (pthread_create(&thread, NULL, read_files, reading)) {
		free(reading);
		return NULL;
	}
	pthread_detach(thread);
	return reading;
}

static bool are_same(const struct tfs_secret *a, const struct tfs_secret *b)
{
	for (size_t i = 0; i < a->count; i++)
		if (!tfs_secret_equals(&a->values[i], &b->values[i]))
			return false;
	return a->count == b->count;
}

static void adopt(struct tfs_secret_watch *watch, const struct tfs_secret_reading *reading)
{
	if (reading->err && reading->err != watch->last_err)
		tfs_event(watch->events, "error", "this node keeps the secret that it has: %s",
			  reading->why.text);
	watch->last_err = reading->err;
	if (reading->err || are_same(watch->secret, &reading->secret))
		return;
	*watch->secret = reading->secret;
	tfs_event(watch->events, "secret", "this node now accepts %s: %s",
		  watch->secret->count > 1 ? "two secrets" : "one secret", watch->path);
}

static void look(struct tfs_timer *timer)
{
	struct tfs_secret_watch *watch = tfs_container_of(timer, struct tfs_secret_watch, timer);

	if (!watch->reading) {
		watch->reading = start_reading(watch->path);
	} else if (watch->reading->refs == 1) {
		adopt(watch, watch->reading);
		unref(watch->reading);
		watch->reading = NULL;
	}
	tfs_loop_after(watch->loop, timer, watch->reading ? READ_MS : PAUSE_MS, look);
}

void tfs_secret_watch_start(struct tfs_secret_watch *watch)
{
	struct stat status;

	if (!stat(watch->path, &status) && S_ISREG(status.st_mode))
		tfs_loop_after(watch->loop, &watch->timer, PAUSE_MS, look);
}

void tfs_secret_watch_stop(struct tfs_secret_watch *watch)
{
	if (watch->loop)
		tfs_loop_stop_timer(watch->loop, &watch->timer);
	unref(watch->reading);
	watch->reading = NULL;
}
