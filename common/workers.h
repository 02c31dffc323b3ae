/*
 * Threads for whatever can block. They start when jobs need them and end when idle, so an idle
 * daemon has none. Call everything here from the loop thread.
 */
#ifndef TFS_COMMON_WORKERS_H
#define TFS_COMMON_WORKERS_H

#include "common/loop.h"

struct tfs_workers;
struct tfs_job;

typedef void tfs_job_fn(struct tfs_job *job);

struct tfs_job {
	struct tfs_task task;
	struct tfs_workers *workers;
	tfs_job_fn *run, *done;
};

/* With one thread, jobs run in the order in which they were submitted. */
struct tfs_workers *tfs_workers_create(struct tfs_loop *loop, unsigned max_threads);

/* Calls `run` on a worker and then `done` on the loop. Keep the job alive until then. */
void tfs_workers_submit(struct tfs_workers *workers, struct tfs_job *job, tfs_job_fn *run,
			tfs_job_fn *done);

/* Turns the loop until every job is done. Not from inside a callback. */
void tfs_workers_drain(struct tfs_workers *workers);

/* Drains first. */
void tfs_workers_destroy(struct tfs_workers *workers);

#endif
