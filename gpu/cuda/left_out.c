/* Stands in for cuda/ in a build without CUDA's headers: there are no GPUs, and it says why. */
#include <errno.h>

#include "gpu/mapping.h"
#include "gpu/rdma.h"
#include "gpu/staging.h"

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

int tfs_gpu_wait(int gpu, void *stream, uint64_t deadline_ms, struct tfs_why *why)
{
	return left_out(why);
}

int tfs_gpu_queue_copy(struct tfs_address to, struct tfs_address from, size_t size, void *stream,
		       struct tfs_why *why)
{
	return left_out(why);
}

int tfs_gpu_queue_box(struct tfs_pitched to, struct tfs_pitched from, struct tfs_box_size extent,
		      void *stream, struct tfs_why *why)
{
	return left_out(why);
}

int tfs_gpu_stream_create(int gpu, void **stream, struct tfs_why *why)
{
	return left_out(why);
}

void tfs_gpu_stream_destroy(int gpu, void *stream)
{
}

int tfs_gpu_drain(int gpu, void *stream, struct tfs_why *why)
{
	return left_out(why);
}

void tfs_gpu_quiesce(int gpu)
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

int tfs_gpu_copy_peer(struct tfs_address to, struct tfs_address from, size_t size,
		      struct iovec segments, struct tfs_why *why)
{
	return left_out(why);
}

void tfs_staging_trim(void)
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
