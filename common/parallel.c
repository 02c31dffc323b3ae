#include "common/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* Memory is saturated by then. */
#define THREADS_MAX 8

/* Small enough that a thread which loses its core holds nobody up for long. */
#define SHARE TFS_MIB

struct task {
	uint64_t size, share;
	_Atomic uint64_t next;
	tfs_share_fn *work;
	void *context;
};

static void *take_shares(void *argument)
{
	struct task *task = argument;
	uint64_t start;

	while ((start = atomic_fetch_add(&task->next, task->share)) < task->size)
		task->work(task->context, start, tfs_min(start + task->share, task->size));
	return NULL;
}

static size_t threads_for(uint64_t size)
{
	cpu_set_t cpus;

	if (size < TFS_PARALLEL_MIN || sched_getaffinity(0, sizeof(cpus), &cpus))
		return 1;
	return tfs_min(tfs_min((uint64_t)CPU_COUNT(&cpus), THREADS_MAX),
		       2 * size / TFS_PARALLEL_MIN);
}

/* A thread that cannot be started only makes it slower. They take no signals but faults. */
void tfs_parallel_run(uint64_t size, uint64_t unit, tfs_share_fn *work, void *context)
{
	struct task task = { size, tfs_round_up(SHARE, unit), 0, work, context };
	size_t wanted = threads_for(size) - 1, started = 0;
	pthread_t helpers[THREADS_MAX];
	sigset_t all, before;

	if (wanted) {
		sigfillset(&all);
		sigdelset(&all, SIGSEGV);
		sigdelset(&all, SIGBUS);
		pthread_sigmask(SIG_SETMASK, &all, &before);
		while (started < wanted &&
		       !pthread_create(&helpers[started], NULL, take_shares, &task))
			started++;
		pthread_sigmask(SIG_SETMASK, &before, NULL);
	}
	take_shares(&task);
	while (started)
		pthread_join(helpers[--started], NULL);
}

void tfs_stream_copy(void *to, const void *from, size_t size)
{
	size_t done = 0;

#ifdef __SSE2__
	const size_t line = 64;

	done = tfs_min(size, -(uintptr_t)to % line);
	memcpy(to, from, done);
	for (; size - done >= line; done += line) {
		const __m128i *source = (const void *)((const char *)from + done);
		__m128i *target = (void *)((char *)to + done);

#pragma GCC unroll 4
		for (size_t i = 0; i < line / sizeof(*target); i++)
			_mm_stream_si128(target + i, _mm_loadu_si128(source + i));
	}
	_mm_sfence(); /* these stores are not ordered before whatever says that they are done */
#endif
	memcpy((char *)to + done, (const char *)from + done, size - done);
}
