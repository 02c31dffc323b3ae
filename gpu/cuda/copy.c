/* Choosing the driver's call for a set of copies. */
#include <stdlib.h>

#include "gpu/cuda/driver.h"
#include "gpu/stream.h"

/* Fewer copies than this gain little from a batch, except that only it can ask for no kernel. */
#define BATCH_MIN 4

static CUmemorytype type_of(struct tfs_address address)
{
	return address.gpu == TFS_HOST ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
}

/* CUDA_MEMCPY3D and CUDA_MEMCPY3D_PEER have these members in common. */
#define BOX_MEMBERS(copy)                                                                       \
	.srcMemoryType = type_of((copy)->from.start), .srcHost = (copy)->from.start.data,       \
	.srcDevice = tfs_cuda_pointer((copy)->from.start.data), .srcPitch = (copy)->from.pitch, \
	.srcHeight = (copy)->from.height, .dstMemoryType = type_of((copy)->to.start),           \
	.dstHost = (copy)->to.start.data, .dstDevice = tfs_cuda_pointer((copy)->to.start.data), \
	.dstPitch = (copy)->to.pitch, .dstHeight = (copy)->to.height,                           \
	.WidthInBytes = (copy)->extent.width, .Height = (copy)->extent.height,                  \
	.Depth = (copy)->extent.depth

static bool is_one_row(const struct tfs_gpu_copy *copy)
{
	return copy->extent.height * copy->extent.depth == 1;
}

static int other_end(int gpu, const struct tfs_gpu_copy *copy)
{
	return copy->to.start.gpu == gpu ? copy->from.start.gpu : copy->to.start.gpu;
}

static bool is_direct(int gpu, const struct tfs_gpu_copy *copy)
{
	int other = other_end(gpu, copy);

	return other == TFS_HOST || tfs_cuda_is_granted(gpu, other);
}

/*
 * The 3-D call even for one layer: the 2-D one may refuse pitches that the driver did not choose.
 */
static int queue_direct(const struct tfs_gpu_copy *copy, CUstream stream, struct tfs_why *why)
{
	struct tfs_address to = copy->to.start, from = copy->from.start;
	CUdeviceptr target = tfs_cuda_pointer(to.data), source = tfs_cuda_pointer(from.data);
	size_t size = copy->extent.width;

	if (!is_one_row(copy))
		return TFS_CUDA(why, cuMemcpy3DAsync_v2, &(CUDA_MEMCPY3D){ BOX_MEMBERS(copy) },
				stream);
	if (to.gpu == TFS_HOST)
		return TFS_CUDA(why, cuMemcpyDtoHAsync_v2, to.data, source, size, stream);
	if (from.gpu == TFS_HOST)
		return TFS_CUDA(why, cuMemcpyHtoDAsync_v2, target, from.data, size, stream);
	return TFS_CUDA(why, cuMemcpyDtoDAsync_v2, target, source, size, stream);
}

/* Between GPUs that are not peers. The driver finds a way, through the host if it must. */
static int queue_indirect(int gpu, const struct tfs_gpu_copy *copy, CUstream stream,
			  struct tfs_why *why)
{
	int err = tfs_gpu_hold(other_end(gpu, copy), why);

	if (err)
		return err;

	const CUDA_MEMCPY3D_PEER box = { BOX_MEMBERS(copy),
					 .srcContext = tfs_cuda_context(copy->from.start.gpu),
					 .dstContext = tfs_cuda_context(copy->to.start.gpu) };

	if (is_one_row(copy))
		err = TFS_CUDA(why, cuMemcpyPeerAsync, box.dstDevice, box.dstContext, box.srcDevice,
			       box.srcContext, box.WidthInBytes, stream);
	else
		err = TFS_CUDA(why, cuMemcpy3DPeerAsync, &box, stream);
	tfs_gpu_unhold(other_end(gpu, copy));
	return err;
}

#if CUDA_VERSION >= 12080
static CUmemcpy3DOperand operand_of(const struct tfs_pitched *end)
{
	return (CUmemcpy3DOperand){
		CU_MEMCPY_OPERAND_TYPE_POINTER,
		.op.ptr = { tfs_cuda_pointer(end->start.data), end->pitch, end->height },
	};
}

/* Whether it was queued. Copying twice does no harm, so any failure is left to the single calls. */
static bool queue_batch(int gpu, const struct tfs_gpu_copy *copies, size_t count, CUstream stream,
			bool is_background)
{
	CUDA_MEMCPY3D_BATCH_OP *batch =
		(count >= BATCH_MIN || is_background) && tfs_cuda.cuMemcpy3DBatchAsync_v1
			? calloc(count, sizeof(*batch))
			: NULL;
	size_t taken = 0, failed;

	for (; batch && taken < count && is_direct(gpu, &copies[taken]); taken++) {
		const struct tfs_gpu_copy *copy = &copies[taken];

		batch[taken] = (CUDA_MEMCPY3D_BATCH_OP){
			.src = operand_of(&copy->from),
			.dst = operand_of(&copy->to),
			.extent = { copy->extent.width, copy->extent.height, copy->extent.depth },
			.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
			.flags = is_background ? CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE : 0,
		};
	}

	bool is_queued = batch && taken == count &&
			 !tfs_cuda.cuMemcpy3DBatchAsync_v1(count, batch, &failed, 0, stream);

	free(batch);
	return is_queued;
}
#else
static bool queue_batch(int gpu, const struct tfs_gpu_copy *copies, size_t count, CUstream stream,
			bool is_background)
{
	return false;
}
#endif

int tfs_gpu_queue_copies(int gpu, void *stream, const struct tfs_gpu_copy *copies, size_t count,
			 bool is_background, struct tfs_why *why)
{
	int err = tfs_gpu_enter(gpu, why);

	if (err)
		return err;

	bool is_queued = queue_batch(gpu, copies, count, stream, is_background);

	for (size_t i = 0; !is_queued && i < count && !err; i++)
		err = is_direct(gpu, &copies[i]) ? queue_direct(&copies[i], stream, why)
						 : queue_indirect(gpu, &copies[i], stream, why);
	tfs_gpu_leave();
	return err;
}
