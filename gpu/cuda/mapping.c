#include "gpu/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

#include "gpu/cuda/driver.h"

#define BY_DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

/* By number, since cuda.h has them only from 12.3 on. */
#define BY_FABRIC ((CUmemAllocationHandleType)8)
#define FABRIC_SUPPORTED ((CUdevice_attribute)128)

/* For each GPU, a bit for itself and for each GPU that its segments are open to. 0 until needed. */
static _Atomic uint64_t grantees[TFS_ORDINALS_MAX];

/* A driver offers fabric handles, and then refuses them where the process has no IMEX channel. */
static atomic_bool is_fabric_refused;

static uint64_t bit_of(int gpu)
{
	return UINT64_C(1) << gpu;
}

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

/* This does not wait for GPU work. Whoever gives up a tensor has waited for the work on it. */
static void unmap(struct tfs_address at, size_t size)
{
	if (tfs_gpu_enter(at.gpu, NULL))
		return;
	tfs_cuda.cuMemUnmap(tfs_cuda_pointer(at.data), size);
	tfs_gpu_leave();
}

static uint64_t grantees_of(int owner)
{
	uint64_t known = grantees[owner], found = bit_of(owner);
	int count = 0;

	if (known)
		return known;
	tfs_cuda.cuDeviceGetCount(&count);
	for (int gpu = 0; gpu < count && gpu < TFS_ORDINALS_MAX; gpu++)
		found |= tfs_gpu_can_access(gpu, owner) ? bit_of(gpu) : 0;
	return atomic_compare_exchange_strong(&grantees[owner], &known, found) ? found : known;
}

bool tfs_cuda_is_granted(int gpu, int owner)
{
	return gpu == owner || grantees[owner] & bit_of(gpu);
}

static int grant(uint64_t gpus, void *at, size_t size, bool writable, struct tfs_why *why)
{
	CUmemAccessDesc accesses[TFS_ORDINALS_MAX];
	size_t count = 0;

	for (; gpus; gpus &= gpus - 1)
		accesses[count++] = (CUmemAccessDesc){
			.location = { .type = CU_MEM_LOCATION_TYPE_DEVICE,
				      .id = __builtin_ctzll(gpus) },
			.flags = writable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
					  : CU_MEM_ACCESS_FLAGS_PROT_READ,
		};
	return TFS_CUDA(why, cuMemSetAccess, tfs_cuda_pointer(at), size, accesses, count);
}

/*
 * A framework copies between GPUs with a kernel on either one, and its enabling of peer access does
 * not cover such memory. Even a peer with no context yet may run one, so all are granted. A GPU can
 * have only so many peers, though, and its own access matters more.
 */
static int grant_with_peers(struct tfs_address at, size_t size, bool writable, struct tfs_why *why)
{
	uint64_t all = grantees_of(at.gpu), own = bit_of(at.gpu);
	int err = grant(all, at.data, size, writable, why);

	if (err && err != -ENOSPC && all != own &&
	    !(err = grant(own, at.data, size, writable, why)))
		grantees[at.gpu] = own;
	return err;
}

enum access {
	READ_ALONE, /* by the GPU of the address, and by none of its peers */
	READ,
	WRITE
};

/* A mapping keeps its memory alive by itself, so the handle can be released afterwards. */
static int map(struct tfs_address at, size_t size, CUmemGenericAllocationHandle handle,
	       enum access access, struct tfs_why *why)
{
	int err = TFS_CUDA(why, cuMemMap, tfs_cuda_pointer(at.data), size, 0, handle, 0);

	if (err)
		return err;
	err = access == READ_ALONE ? grant(bit_of(at.gpu), at.data, size, false, why)
				   : grant_with_peers(at, size, access == WRITE, why);
	if (err)
		unmap(at, size);
	return err;
}

static int check_granularity(const CUmemAllocationProp *properties, size_t size,
			     struct tfs_why *why)
{
	size_t granularity;
	int err = TFS_CUDA(why, cuMemGetAllocationGranularity, &granularity, properties,
			   CU_MEM_ALLOC_GRANULARITY_MINIMUM);

	if (err || (granularity && size % granularity == 0))
		return err;
	return tfs_fail(
		why, -EINVAL,
		"this GPU maps memory in units of %zu bytes; make --gpu-memory a multiple of that",
		granularity);
}

static int create_handle(int gpu, size_t size, CUmemGenericAllocationHandle *handle,
			 bool *is_for_fabric, struct tfs_why *why)
{
	CUmemAllocationProp plain = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.requestedHandleTypes = BY_DESCRIPTOR,
		.location = { .type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu },
		.allocFlags.gpuDirectRDMACapable = (unsigned char)tfs_cuda_attribute(
			gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED),
	};
	CUmemAllocationProp for_fabric = plain;
	bool tries_fabric = !is_fabric_refused && tfs_cuda_attribute(gpu, FABRIC_SUPPORTED);
	int err = check_granularity(&plain, size, why);

	for_fabric.requestedHandleTypes |= BY_FABRIC;
	*is_for_fabric =
		!err && tries_fabric && !tfs_cuda.cuMemCreate(handle, size, &for_fabric, 0);
	if (err || *is_for_fabric)
		return err;
	err = TFS_CUDA(why, cuMemCreate, handle, size, &plain, 0);
	if (!err && tries_fabric)
		is_fabric_refused = true;
	return err;
}

static int export_and_map(struct tfs_address at, size_t size, CUmemGenericAllocationHandle handle,
			  struct tfs_export *export, struct tfs_why *why)
{
	int err =
		TFS_CUDA(why, cuMemExportToShareableHandle, &export->fd, handle, BY_DESCRIPTOR, 0);

	if (err)
		return err;
	fcntl(export->fd, F_SETFD, FD_CLOEXEC);
	export->has_fabric_handle =
		export->has_fabric_handle &&
		!tfs_cuda.cuMemExportToShareableHandle(export->fabric_handle, handle, BY_FABRIC, 0);
	err = map(at, size, handle, WRITE, why);
	if (err)
		close(export->fd);
	return err;
}

static int create(struct tfs_address at, size_t size, struct tfs_export *export,
		  struct tfs_why *why)
{
	CUmemGenericAllocationHandle handle;
	int err = tfs_gpu_enter(at.gpu, why);

	if (err)
		return err;
	err = create_handle(at.gpu, size, &handle, &export->has_fabric_handle, why);
	if (!err) {
		err = export_and_map(at, size, handle, export, why);
		tfs_cuda.cuMemRelease(handle);
	}
	tfs_gpu_leave();
	return err;
}

static int map_import(struct tfs_address view, void *fill, size_t size,
		      CUmemGenericAllocationHandle handle, struct tfs_why *why)
{
	int err = map(view, size, handle, fill ? READ : READ_ALONE, why);

	if (!err && fill &&
	    (err = map((struct tfs_address){ fill, view.gpu }, size, handle, WRITE, why)))
		unmap(view, size);
	return err;
}

static int import(struct tfs_address view, void *fill, size_t size, const struct tfs_export *export,
		  struct tfs_why *why)
{
	bool by_fabric = export->fd < 0;
	void *shared = by_fabric ? (void *)export->fabric_handle : (void *)(intptr_t) export->fd;
	CUmemGenericAllocationHandle handle;
	int err = tfs_gpu_enter(view.gpu, why);

	if (err)
		return err;
	err = TFS_CUDA(why, cuMemImportFromShareableHandle, &handle, shared,
		       by_fabric ? BY_FABRIC : BY_DESCRIPTOR);
	if (!err) {
		err = map_import(view, fill, size, handle, why);
		tfs_cuda.cuMemRelease(handle);
	}
	tfs_gpu_leave();
	return err;
}

const struct tfs_mapping_ops tfs_gpu_mapping = { reserve, unreserve, create, import, unmap };

int tfs_gpu_pin(int gpu, void *at, size_t size, struct tfs_why *why)
{
	int err = tfs_gpu_enter(gpu, why);

	if (err)
		return err;
	err = TFS_CUDA(why, cuMemHostRegister_v2, at, size, 0);
	if (!err)
		err = tfs_gpu_hold(gpu, why);
	tfs_gpu_leave();
	return err;
}

void tfs_gpu_unpin(int gpu, void *at)
{
	if (!tfs_gpu_enter(gpu, NULL)) {
		tfs_cuda.cuMemHostUnregister(at);
		tfs_gpu_leave();
	}
	tfs_gpu_unhold(gpu);
}
