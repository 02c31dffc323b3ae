#include "gpu/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "gpu/cuda/driver.h"

#define BY_DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

int tfs_gpu_unused_memory(int gpu, uint64_t *size, struct tfs_why *why)
{
	size_t unused = 0, total;
	int err = tfs_gpu_enter(gpu, why);

	if (err)
		return err;
	err = TFS_CUDA(why, cuMemGetInfo_v2, &unused, &total);
	*size = unused;
	tfs_gpu_leave();
	return err;
}

static int reserve(int gpu, size_t size, void **base, struct tfs_why *why)
{
	CUdeviceptr start;
	int err = tfs_gpu_enter(gpu, why);

	if (err)
		return err;
	err = TFS_CUDA(why, cuMemAddressReserve, &start, size, TFS_SEGMENT_UNIT, 0, 0);
	if (!err)
		*base = (void *)(uintptr_t)start;
	tfs_gpu_leave();
	return err;
}

static void unreserve(struct tfs_address base, size_t size)
{
	if (tfs_gpu_enter(base.gpu, NULL))
		return;
	tfs_cuda.cuMemAddressFree(tfs_cuda_pointer(base.data), size);
	tfs_gpu_leave();
}

int tfs_cuda_grant(int gpu, void *at, size_t size, bool writable, struct tfs_why *why)
{
	CUmemAccessDesc access = {
		.location = { .type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu },
		.flags = writable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
				  : CU_MEM_ACCESS_FLAGS_PROT_READ,
	};

	return TFS_CUDA(why, cuMemSetAccess, tfs_cuda_pointer(at), size, &access, 1);
}

/* Releases the handle either way: a mapping keeps its memory alive by itself. */
static int map_handle(struct tfs_address at, size_t size, CUmemGenericAllocationHandle handle,
		      bool writable, struct tfs_why *why)
{
	int err = TFS_CUDA(why, cuMemMap, tfs_cuda_pointer(at.data), size, 0, handle, 0);

	if (!err) {
		err = tfs_cuda_grant(at.gpu, at.data, size, writable, why);
		if (err)
			tfs_cuda.cuMemUnmap(tfs_cuda_pointer(at.data), size);
	}
	tfs_cuda.cuMemRelease(handle);
	return err;
}

static int create_handle(int gpu, size_t size, CUmemGenericAllocationHandle *handle,
			 struct tfs_why *why)
{
	CUmemAllocationProp properties = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.requestedHandleTypes = BY_DESCRIPTOR,
		.location = { .type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu },
		.allocFlags.gpuDirectRDMACapable = (unsigned char)tfs_cuda_attribute(
			gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED),
	};
	size_t granularity;
	int err = TFS_CUDA(why, cuMemGetAllocationGranularity, &granularity, &properties,
			   CU_MEM_ALLOC_GRANULARITY_MINIMUM);

	if (err)
		return err;
	if (!granularity || size % granularity)
		return tfs_fail(
			why, -EINVAL,
			"this GPU maps memory in units of %zu bytes; make --gpu-memory a multiple of that",
			granularity);
	return TFS_CUDA(why, cuMemCreate, handle, size, &properties, 0);
}

static int create_in_context(struct tfs_address at, size_t size, int *fd, struct tfs_why *why)
{
	CUmemGenericAllocationHandle handle;
	int exported;
	int err = create_handle(at.gpu, size, &handle, why);

	if (err)
		return err;
	err = TFS_CUDA(why, cuMemExportToShareableHandle, &exported, handle, BY_DESCRIPTOR, 0);
	if (err) {
		tfs_cuda.cuMemRelease(handle);
		return err;
	}
	fcntl(exported, F_SETFD, FD_CLOEXEC);
	err = map_handle(at, size, handle, true, why);
	if (err)
		close(exported);
	else
		*fd = exported;
	return err;
}

static int create(struct tfs_address at, size_t size, int *fd, struct tfs_why *why)
{
	int err = tfs_gpu_enter(at.gpu, why);

	if (err)
		return err;
	err = create_in_context(at, size, fd, why);
	tfs_gpu_leave();
	return err;
}

static int import(struct tfs_address at, size_t size, int fd, bool writable, struct tfs_why *why)
{
	CUmemGenericAllocationHandle handle;
	int err = tfs_gpu_enter(at.gpu, why);

	if (err)
		return err;
	err = TFS_CUDA(why, cuMemImportFromShareableHandle, &handle, (void *)(intptr_t)fd,
		       BY_DESCRIPTOR);
	if (!err)
		err = map_handle(at, size, handle, writable, why);
	tfs_gpu_leave();
	return err;
}

/* This does not wait for GPU work. Whoever gives up a tensor has waited for the work on it. */
static void unmap(struct tfs_address at, size_t size)
{
	if (tfs_gpu_enter(at.gpu, NULL))
		return;
	tfs_cuda.cuMemUnmap(tfs_cuda_pointer(at.data), size);
	tfs_gpu_leave();
}

const struct tfs_mapping_ops tfs_gpu_mapping = { reserve, unreserve, create, import, unmap };
