/* Stands in for cuda/ in a build without CUDA's headers: there are no GPUs, and it says why. */
#include <errno.h>

#include "gpu/mapping.h"
#include "gpu/rdma.h"
#include "gpu/staging.h"
#include "gpu/stream.h"

static int left_out(struct tfs_why *why)
{
	return tfs_fail(
		why, -ENODEV,
		"this build left GPU support out; build again with CUDA's headers (-Dgpu_include=DIR)");
}

int tfs_gpus_open(int *count, struct tfs_why *why)
{
	*count = 0;
	return left_out(why);
}

void tfs_gpus_close(void)
{
}

int tfs_gpu_describe(int gpu, struct tfs_gpu_info *info, struct tfs_why *why)
{
	return left_out(why);
}

int tfs_gpu_enter(int gpu, struct tfs_why *why)
{
	return left_out(why);
}

void tfs_gpu_leave(void)
{
}

int tfs_gpu_unused_memory(int gpu, uint64_t *size, struct tfs_why *why)
{
	return left_out(why);
}

bool tfs_gpu_is_capturing(int gpu, void *const *streams, size_t count)
{
	return false;
}

int tfs_gpu_wait(int gpu, void *stream, struct tfs_patience patience, struct tfs_why *why)
{
	return left_out(why);
}

bool tfs_gpu_can_access(int gpu, int owner)
{
	return false;
}

int tfs_gpu_hold(int gpu, struct tfs_why *why)
{
	return left_out(why);
}

void tfs_gpu_unhold(int gpu)
{
}

void tfs_gpu_give_back(int gpu)
{
}

int tfs_gpu_borrow_stream(int gpu, void **stream, struct tfs_why *why)
{
	return left_out(why);
}

void tfs_gpu_return_stream(int gpu, void *stream)
{
}

int tfs_gpu_event_record(int gpu, void *stream, void **event, struct tfs_why *why)
{
	return left_out(why);
}

int tfs_gpu_event_query(int gpu, void *event, struct tfs_why *why)
{
	return left_out(why);
}

void tfs_gpu_event_destroy(int gpu, void *event)
{
}

int tfs_gpu_queue_copies(int gpu, void *stream, const struct tfs_gpu_copy *copies, size_t count,
			 bool is_background, struct tfs_why *why)
{
	return left_out(why);
}

int tfs_gpu_drain(int gpu, void *stream, struct tfs_why *why)
{
	return left_out(why);
}

int tfs_gpu_quiesce(int gpu, struct tfs_why *why)
{
	return left_out(why);
}

int tfs_gpu_pin(int gpu, void *at, size_t size, struct tfs_why *why)
{
	return left_out(why);
}

void tfs_gpu_unpin(int gpu, void *at)
{
}

int tfs_stage_out(const struct tfs_staged *staged, struct tfs_why *why)
{
	return left_out(why);
}

int tfs_stage_in(const struct tfs_staged *staged, struct tfs_why *why)
{
	return left_out(why);
}

void tfs_staging_trim(int gpu)
{
}

enum tfs_gpu_visibility tfs_gpu_visibility(int gpu)
{
	return TFS_VISIBLE_UNKNOWN;
}

int tfs_gpu_flush_writes(int gpu, struct tfs_why *why)
{
	return left_out(why);
}

bool tfs_gpu_has_dmabuf(int gpu)
{
	return false;
}

int tfs_gpu_export_dmabuf(struct tfs_address at, size_t size, int *fd, struct tfs_why *why)
{
	return left_out(why);
}

int tfs_gpu_alloc_pinned(int gpu, size_t size, void **pinned, struct tfs_why *why)
{
	return left_out(why);
}

void tfs_gpu_free_pinned(int gpu, void *pinned)
{
}

int tfs_gpu_copy_pinned(const struct tfs_pinned_copy *copy, struct tfs_why *why)
{
	return left_out(why);
}

/* Never used: nothing names a GPU before tfs_gpus_open() has succeeded. */
const struct tfs_mapping_ops tfs_gpu_mapping = { 0 };
