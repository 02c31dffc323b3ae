#include "common/workers.h"

#include <errno.h>
#include <pthread.h>

#include "common/alloc.h"

#define LINGER_NS (UINT64_C(10) * 1000000000)

struct tfs_workers {
	struct tfs_loop *loop;
	unsigned max_threads;
	size_t unfinished; /* loop thread */

	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct tfs_list queue;	/* lock */
	size_t queued;		/* lock */
	unsigned threads, idle; /* lock */
	bool stopping;		/* lock */
	bool has_leaver;	/* lock */
	pthread_t leaver;	/* lock: the last thread to end, which the next one joins */
};

struct tfs_workers *tfs_workers_create(struct tfs_loop *loop, unsigned max_threads)
{
	struct tfs_workers *workers = tfs_alloc(sizeof(*workers));
	pthread_condattr_t monotonic;

	workers->loop = loop;
	workers->max_threads = max_threads;
	pthread_mutex_init(&workers->lock, NULL);
	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_cond_init(&workers->changed, &monotonic);
	pthread_condattr_destroy(&monotonic);
	tfs_list_init(&workers->queue);
	return workers;
}

static void finish_job(struct tfs_task *task)
{
	struct tfs_job *job = tfs_container_of(task, struct tfs_job, task);

	job->workers->unfinished--;
	job->done(job);
}

/* Under the lock. NULL tells the thread to end. */
static struct tfs_job *await_job(struct tfs_workers *workers)
{
	struct timespec deadline = tfs_timespec(tfs_clock_ns(CLOCK_MONOTONIC) + LINGER_NS);
	int err = 0;

	workers->idle++;
	while (!workers->queued && !workers->stopping && err != ETIMEDOUT)
		err = pthread_cond_timedwait(&workers->changed, &workers->lock, &deadline);
	workers->idle--;
	if (workers->queued)
		workers->queued--;
	return tfs_list_pop(&workers->queue, struct tfs_job, task.link);
}

static void *work(void *argument)
{
	struct tfs_workers *workers = argument;
	struct tfs_job *job;

	pthread_mutex_lock(&workers->lock);
	while ((job = await_job(workers))) {
		pthread_mutex_unlock(&workers->lock);
		job->run(job);
		tfs_loop_post(workers->loop, &job->task, finish_job);
		pthread_mutex_lock(&workers->lock);
	}

	bool must_join = workers->has_leaver;
	pthread_t previous = workers->leaver;

	workers->has_leaver = true;
	workers->leaver = pthread_self();
	workers->threads--;
	pthread_cond_broadcast(&workers->changed);
	pthread_mutex_unlock(&workers->lock);
	if (must_join)
		pthread_join(previous, NULL);
	return NULL;
}

void tfs_workers_submit(struct tfs_workers *workers, struct tfs_job *job, tfs_job_fn *run,
			tfs_job_fn *done)
{
	pthread_t thread;

	*job = (struct tfs_job){ .workers = workers, .run = run, .done = done };
	workers->unfinished++;
	pthread_mutex_lock(&workers->lock);
	tfs_list_append(&workers->queue, &job->task.link);
	if (++workers->queued > workers->idle && workers->threads < workers->max_threads) {
		if (!pthread_create(&thread, NULL, work, workers))
			workers->threads++;
		else if (!workers->threads)
			tfs_out_of_memory();
	}
	pthread_mutex_unlock(&workers->lock);
	pthread_cond_signal(&workers->changed);
}

void tfs_workers_drain(struct tfs_workers *workers)
{
	while (workers && workers->unfinished)
		tfs_loop_turn(workers->loop, TFS_NEVER);
}

void tfs_workers_destroy(struct tfs_workers *workers)
{
	if (!workers)
		return;
	tfs_workers_drain(workers);
	pthread_mutex_lock(&workers->lock);
	workers->stopping = true;
	pthread_cond_broadcast(&workers->changed);
	while (workers->threads)
		pthread_cond_wait(&workers->changed, &workers->lock);
	pthread_mutex_unlock(&workers->lock);
	if (workers->has_leaver)
		pthread_join(workers->leaver, NULL);
	pthread_cond_destroy(&workers->changed);
	pthread_mutex_destroy(&workers->lock);
	free(workers);
}
