#include "gpu/rdma.h"

#include <errno.h>

#include "gpu/cuda/driver.h"

enum tfs_gpu_visibility tfs_gpu_visibility(int gpu)
{
	int ordering = tfs_cuda_attribute(gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING);
	int flushes =
		tfs_cuda_attribute(gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS);

	/* Readers are other processes, and may be other GPUs, so the widest scope is wanted. */
	if (ordering >= CU_GPU_DIRECT_RDMA_WRITES_ORDERING_ALL_DEVICES)
		return TFS_VISIBLE_AT_ONCE;
	return flushes & CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST ? TFS_VISIBLE_AFTER_FLUSH
								     : TFS_VISIBLE_UNKNOWN;
}

int tfs_gpu_flush_writes(int gpu, struct tfs_why *why)
{
	int err = tfs_gpu_enter(gpu, why);

	if (err)
		return err;
	err = TFS_CUDA(why, cuFlushGPUDirectRDMAWrites,
		       CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
		       CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES);
	tfs_gpu_leave();
	return err;
}

bool tfs_gpu_has_dmabuf(int gpu)
{
	return tfs_cuda_attribute(gpu, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED);
}

int tfs_gpu_export_dmabuf(struct tfs_address at, size_t size, int *fd, struct tfs_why *why)
{
	if (!tfs_gpu_has_dmabuf(at.gpu))
		return tfs_fail(why, -ENOTSUP, "the NVIDIA driver does not export it");

	int err = tfs_gpu_enter(at.gpu, why);

	if (err)
		return err;
	err = TFS_CUDA(why, cuMemGetHandleForAddressRange, fd, tfs_cuda_pointer(at.data), size,
		       CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
	tfs_gpu_leave();
	return err;
}

int tfs_gpu_alloc_pinned(int gpu, size_t size, void **pinned, struct tfs_why *why)
{
	int err = tfs_gpu_enter(gpu, why);

	if (err)
		return err;
	err = TFS_CUDA(why, cuMemHostAlloc, pinned, size, CU_MEMHOSTALLOC_PORTABLE);
	if (!err)
		err = tfs_gpu_hold(gpu, why);
	tfs_gpu_leave();
	return err;
}

void tfs_gpu_free_pinned(int gpu, void *pinned)
{
	if (!pinned)
		return;
	if (!tfs_gpu_enter(gpu, NULL)) {
		tfs_cuda.cuMemFreeHost(pinned);
		tfs_gpu_leave();
	}
	tfs_gpu_unhold(gpu);
}

static int queue_copies(const struct tfs_pinned_copy *copy, struct tfs_why *why)
{
	char *host = copy->pinned;
	int err = 0;

	for (size_t i = 0; i < copy->count && !err; i++) {
		CUdeviceptr device = tfs_cuda_pointer(copy->spans[i].iov_base);
		size_t size = copy->spans[i].iov_len;

		if (copy->is_inward)
			err = TFS_CUDA(why, cuMemcpyHtoDAsync_v2, device, host, size,
				       CU_STREAM_PER_THREAD);
		else
			err = TFS_CUDA(why, cuMemcpyDtoHAsync_v2, host, device, size,
				       CU_STREAM_PER_THREAD);
		host += size;
	}
	return err;
}

int tfs_gpu_copy_pinned(const struct tfs_pinned_copy *copy, struct tfs_why *why)
{
	int err = tfs_gpu_enter(copy->gpu, why);

	if (err)
		return err;
	err = queue_copies(copy, why);

	int late = TFS_CUDA(err ? NULL : why, cuStreamSynchronize, CU_STREAM_PER_THREAD);

	tfs_gpu_leave();
	return err ? err : late;
}
