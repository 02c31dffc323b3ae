#include <errno.h>
#include <unistd.h>

#include "gpu/cuda/driver.h"

/* Short work is over within the spin; for long work, a nap adds little. */
#define SPINS 200
#define NAP_US 50

/* Polls, because cuEventSynchronize() has no deadline. */
static int await_event(CUevent event, uint64_t deadline_ms, struct tfs_why *why)
{
	CUresult result;

	for (uint64_t polls = 0; (result = tfs_cuda.cuEventQuery(event)) == CUDA_ERROR_NOT_READY;
	     polls++) {
		if (polls < SPINS)
			continue;
		if (tfs_now_ms() >= deadline_ms)
			return tfs_fail(
				why, -ETIMEDOUT,
				"the work on the CUDA stream did not finish in time; look for a stuck kernel, or raise the timeout");
		usleep(NAP_US);
	}
	return tfs_cuda_check(result, "cuEventQuery", why);
}

int tfs_gpu_wait(int gpu, void *stream, uint64_t deadline_ms, struct tfs_why *why)
{
	CUevent event;
	int err = tfs_gpu_enter(gpu, why);

	if (err)
		return err;
	err = TFS_CUDA(why, cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
	if (err)
		goto leave;
	err = TFS_CUDA(why, cuEventRecord, event, stream);
	if (!err)
		err = await_event(event, deadline_ms, why);
	tfs_cuda.cuEventDestroy_v2(event);
leave:
	tfs_gpu_leave();
	return err;
}

int tfs_gpu_queue_copy(struct tfs_address to, struct tfs_address from, size_t size, void *stream,
		       struct tfs_why *why)
{
	CUdeviceptr target = tfs_cuda_pointer(to.data), source = tfs_cuda_pointer(from.data);
	int err = tfs_gpu_enter(to.gpu == TFS_HOST ? from.gpu : to.gpu, why);

	if (err)
		return err;
	if (to.gpu == TFS_HOST)
		err = TFS_CUDA(why, cuMemcpyDtoHAsync_v2, to.data, source, size, stream);
	else if (from.gpu == TFS_HOST)
		err = TFS_CUDA(why, cuMemcpyHtoDAsync_v2, target, from.data, size, stream);
	else
		err = TFS_CUDA(why, cuMemcpyDtoDAsync_v2, target, source, size, stream);
	tfs_gpu_leave();
	return err;
}

static CUmemorytype memory_type(struct tfs_address address)
{
	return address.gpu == TFS_HOST ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
}

/* Even for one layer: within a GPU, the 2-D call may refuse pitches that the driver did not choose.
 */
int tfs_gpu_queue_box(struct tfs_pitched to, struct tfs_pitched from, struct tfs_box_size extent,
		      void *stream, struct tfs_why *why)
{
	const CUDA_MEMCPY3D copy = {
		.srcMemoryType = memory_type(from.start),
		.srcHost = from.start.data,
		.srcDevice = tfs_cuda_pointer(from.start.data),
		.srcPitch = from.pitch,
		.srcHeight = from.height,
		.dstMemoryType = memory_type(to.start),
		.dstHost = to.start.data,
		.dstDevice = tfs_cuda_pointer(to.start.data),
		.dstPitch = to.pitch,
		.dstHeight = to.height,
		.WidthInBytes = extent.width,
		.Height = extent.height,
		.Depth = extent.depth,
	};
	int err = tfs_gpu_enter(to.start.gpu == TFS_HOST ? from.start.gpu : to.start.gpu, why);

	if (err)
		return err;
	err = TFS_CUDA(why, cuMemcpy3DAsync_v2, &copy, stream);
	tfs_gpu_leave();
	return err;
}

int tfs_gpu_drain(int gpu, void *stream, struct tfs_why *why)
{
	int err = tfs_gpu_enter(gpu, why);

	if (err)
		return err;
	err = TFS_CUDA(why, cuStreamSynchronize, stream);
	tfs_gpu_leave();
	return err;
}

void tfs_gpu_quiesce(int gpu)
{
	if (tfs_gpu_enter(gpu, NULL))
		return;
	tfs_cuda.cuCtxSynchronize();
	tfs_gpu_leave();
}

int tfs_gpu_stream_create(int gpu, void **stream, struct tfs_why *why)
{
	int err = tfs_gpu_enter(gpu, why);

	if (err)
		return err;
	err = TFS_CUDA(why, cuStreamCreate, (CUstream *)stream, CU_STREAM_NON_BLOCKING);
	tfs_gpu_leave();
	return err;
}

void tfs_gpu_stream_destroy(int gpu, void *stream)
{
	if (tfs_gpu_enter(gpu, NULL))
		return;
	tfs_cuda.cuStreamDestroy_v2(stream);
	tfs_gpu_leave();
}
