/*
 * Notices that a memory space is running short, while a pool has something to give back.
 *
 * It polls. The kernel's notifications need a writable cgroup, which a pod does not have, or come
 * only once reclaim has begun, which with no swap and no page cache is the moment of the OOM kill.
 * The pause between two looks is the time that a job would need to use up the headroom.
 */
#ifndef TFS_GPU_PRESSURE_H
#define TFS_GPU_PRESSURE_H

#include "common/workers.h"
#include "gpu/device.h"

struct tfs_pressure;
typedef void tfs_pressure_fn(struct tfs_pressure *pressure, uint64_t shortfall);

/*
 * Loop thread only. The members above `is_wanted` are the caller's to set; the rest start zeroed.
 */
struct tfs_pressure {
	struct tfs_loop *loop;
	struct tfs_workers *worker;
	int gpu;
	uint64_t gpu_reserve; /* a GPU is short when it has less than this free */
	tfs_pressure_fn *relieve;

	bool is_wanted, is_looking;
	struct tfs_timer timer;
	struct tfs_job job;
	int64_t headroom;
};

void tfs_pressure_watch(struct tfs_pressure *pressure, bool is_wanted);

/* Once the worker has been destroyed. */
void tfs_pressure_finish(struct tfs_pressure *pressure);

/* For workers. Gives -ENOSPC if taking `size` bytes would leave a GPU less than its reserve. */
int tfs_pressure_check_reserve(const struct tfs_pressure *pressure, uint64_t size,
			       struct tfs_why *why);

#endif
