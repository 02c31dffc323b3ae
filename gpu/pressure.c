#include "gpu/pressure.h"

#include <errno.h>

#include "common/text.h"
#include "gpu/host_limits.h"

/* Faster than a few cores can fill new memory. */
#define FILL_BYTES_PER_MS (8 * TFS_MIB)
#define PAUSE_MIN_MS 200
#define PAUSE_MAX_MS 10000

static void on_due(struct tfs_timer *timer);

static void run_look(struct tfs_job *job)
{
	struct tfs_pressure *pressure = tfs_container_of(job, struct tfs_pressure, job);
	uint64_t unused;

	if (pressure->gpu == TFS_HOST)
		pressure->headroom = tfs_host_headroom();
	else if (tfs_gpu_unused_memory(pressure->gpu, &unused, NULL))
		pressure->headroom = INT64_MAX;
	else
		pressure->headroom = (int64_t)unused - (int64_t)pressure->gpu_reserve;
}

static void finish_look(struct tfs_job *job)
{
	struct tfs_pressure *pressure = tfs_container_of(job, struct tfs_pressure, job);
	uint64_t pause_ms = 0;

	if (pressure->headroom < 0)
		pressure->relieve(pressure, (uint64_t)-pressure->headroom);
	else
		pause_ms = tfs_min((uint64_t)pressure->headroom / FILL_BYTES_PER_MS, PAUSE_MAX_MS);
	pressure->is_looking = false;
	if (pressure->is_wanted)
		tfs_loop_after(pressure->loop, &pressure->timer, tfs_max(pause_ms, PAUSE_MIN_MS),
			       on_due);
}

static void on_due(struct tfs_timer *timer)
{
	struct tfs_pressure *pressure = tfs_container_of(timer, struct tfs_pressure, timer);

	pressure->is_looking = pressure->is_wanted;
	if (pressure->is_wanted)
		tfs_workers_submit(pressure->worker, &pressure->job, run_look, finish_look);
}

/* A busy pool changes its mind with every tensor, so a timer that is running is left to run out. */
void tfs_pressure_watch(struct tfs_pressure *pressure, bool is_wanted)
{
	pressure->is_wanted = is_wanted;
	if (is_wanted && !pressure->is_looking && !tfs_timer_is_running(&pressure->timer))
		tfs_loop_after(pressure->loop, &pressure->timer, PAUSE_MIN_MS, on_due);
}

void tfs_pressure_finish(struct tfs_pressure *pressure)
{
	tfs_loop_stop_timer(pressure->loop, &pressure->timer);
}

int tfs_pressure_check_reserve(const struct tfs_pressure *pressure, uint64_t size,
			       struct tfs_why *why)
{
	uint64_t unused;

	if (!pressure->gpu_reserve)
		return 0;

	int err = tfs_gpu_unused_memory(pressure->gpu, &unused, why);

	if (err || unused >= pressure->gpu_reserve + size)
		return err;
	return tfs_fail(
		why, -ENOSPC,
		"GPU %d has %s free, and the pool leaves %s of it to the job; remove steps that are finished, or lower --gpu-reserve",
		pressure->gpu, tfs_size_text(unused).text,
		tfs_size_text(pressure->gpu_reserve).text);
}
