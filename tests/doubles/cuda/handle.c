/* The VMM calls that make, share and release physical memory. */
#include "handle.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "call.h"
#include "space.h"

/* Newer than the oldest supported header. */
#define HANDLE_TYPE_FABRIC 8U

/* What the 64 bytes of a fabric handle hold here: where to open its memory. */
struct fabric_handle {
	char path[64];
};

struct handle {
	struct object object;
	struct backing *backing;
};

struct backing *handle_backing(CUmemGenericAllocationHandle number)
{
	const struct handle *handle = registry_find(KIND_HANDLE, number);

	if (!handle) {
		violation(CUDA_ERROR_INVALID_VALUE, "%#llx is not a live memory handle", number);
		return NULL;
	}
	return handle->backing;
}

static CUmemGenericAllocationHandle add_handle(struct backing *backing)
{
	struct handle *handle = registry_add_handle(KIND_HANDLE, sizeof(*handle), NULL);

	handle->backing = backing;
	return handle->object.range.start;
}

static CUresult check_location(const CUmemAllocationProp *properties)
{
	if (!properties || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
	    properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
		return violation(CUDA_ERROR_INVALID_VALUE, "memory must be PINNED, on a DEVICE");
	return machine_check_device(properties->location.id);
}

static CUresult check_handle_types(unsigned types)
{
	if (types & ~(HANDLE_TYPE_FABRIC | CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR))
		return violation(CUDA_ERROR_INVALID_VALUE, "Linux has no handle types %#x", types);
	if (types & HANDLE_TYPE_FABRIC) {
		CUresult result = machine_require((CUdevice_attribute)ATTRIBUTE_FABRIC);

		return result || machine.has_imex ? result : CUDA_ERROR_NOT_PERMITTED;
	}
	if (!types)
		return CUDA_SUCCESS;
	return machine_require(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
}

static CUresult check_properties(const CUmemAllocationProp *properties)
{
	CUresult result = check_location(properties);

	if (!result)
		result = machine_require(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
	if (!result && properties->allocFlags.gpuDirectRDMACapable)
		result = machine_require(
			CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
	return result ? result : check_handle_types(properties->requestedHandleTypes);
}

static CUresult get_granularity(const CUmemAllocationProp *properties,
				CUmemAllocationGranularity_flags option, size_t *granularity)
{
	if (!granularity)
		return violation_null_output();
	if (option != CU_MEM_ALLOC_GRANULARITY_MINIMUM &&
	    option != CU_MEM_ALLOC_GRANULARITY_RECOMMENDED)
		return violation(CUDA_ERROR_INVALID_VALUE, "unknown option %d", (int)option);
	*granularity = GRANULARITY;
	return check_location(properties);
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
				       CUmemAllocationGranularity_flags option)
{
	CUresult refusal = call_begin(__func__, CALL_NEEDS_INIT);

	return call_end(refusal ? refusal : get_granularity(properties, option, granularity));
}

static CUresult create(size_t size, const CUmemAllocationProp *properties, unsigned long long flags,
		       CUmemGenericAllocationHandle *handle)
{
	struct backing_traits traits = { .size = size };
	struct backing *backing;
	CUresult result;

	if (!handle)
		return violation_null_output();
	if (flags)
		return violation(CUDA_ERROR_INVALID_VALUE, "flags must be 0");
	if (!size || size % GRANULARITY)
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "size %zu is not a positive multiple of the granularity", size);
	result = check_properties(properties);
	if (result)
		return result;
	traits.exportable =
		properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
	traits.by_fabric = properties->requestedHandleTypes & HANDLE_TYPE_FABRIC;
	traits.rdma_capable = properties->allocFlags.gpuDirectRDMACapable;
	result = backing_create(properties->location.id, traits, &backing);
	if (!result)
		*handle = add_handle(backing);
	return result;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
		     const CUmemAllocationProp *properties, unsigned long long flags)
{
	CUresult refusal = call_begin(__func__, CALL_ON_DEVICE);

	return call_end(refusal ? refusal : create(size, properties, flags, handle));
}

static CUresult release(CUmemGenericAllocationHandle handle)
{
	struct backing *backing = handle_backing(handle);

	if (!backing)
		return CUDA_ERROR_INVALID_VALUE;
	backing_unref(backing);
	registry_remove(KIND_HANDLE, registry_find(KIND_HANDLE, handle));
	return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
	CUresult refusal = call_begin(__func__, CALL_ON_DEVICE | CALL_FREES);

	return call_end(refusal ? refusal : release(handle));
}

static CUresult export(CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
		       unsigned long long flags, void *shared)
{
	const struct backing *backing = handle_backing(handle);
	int *fd = shared;

	if (!backing)
		return CUDA_ERROR_INVALID_VALUE;
	if (!fd)
		return violation_null_output();
	if (flags)
		return violation(CUDA_ERROR_INVALID_VALUE, "flags must be 0");
	if (type == HANDLE_TYPE_FABRIC && backing->traits.by_fabric) {
		snprintf(shared, sizeof(struct fabric_handle), "/proc/%d/fd/%d", getpid(),
			 backing->fd);
		return CUDA_SUCCESS;
	}
	if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || !backing->traits.exportable)
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "handle type %d was not requested at creation", (int)type);
	/* The driver does not promise close-on-exec. */
	*fd = dup(backing->fd);
	return *fd < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *fd, CUmemGenericAllocationHandle handle,
				      CUmemAllocationHandleType type, unsigned long long flags)
{
	CUresult refusal = call_begin(__func__, CALL_ON_DEVICE);

	return call_end(refusal ? refusal : export(handle, type, flags, fd));
}

/* Not a violation if it fails: the exporter may have freed the memory, or died. */
static CUresult import_from_fabric(const struct fabric_handle *shared,
				   CUmemGenericAllocationHandle *handle)
{
	CUresult result = check_handle_types(HANDLE_TYPE_FABRIC);
	int fd = result ? -1 : open(shared->path, O_RDWR | O_CLOEXEC);
	struct backing *backing;

	if (fd < 0)
		return result ? result : CUDA_ERROR_INVALID_HANDLE;
	result = backing_import(fd, true, &backing);
	if (!result)
		*handle = add_handle(backing);
	close(fd);
	return result;
}

static CUresult import(uintptr_t fd, CUmemAllocationHandleType type,
		       CUmemGenericAllocationHandle *handle)
{
	struct backing *backing;
	CUresult result;

	if (!handle)
		return violation_null_output();
	if (type == HANDLE_TYPE_FABRIC)
		return import_from_fabric(as_pointer(fd), handle);
	if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || fd > INT_MAX)
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "takes a descriptor's value, cast to a pointer");
	result = check_handle_types(type);
	if (!result)
		result = backing_import((int)fd, false, &backing);
	if (!result)
		*handle = add_handle(backing);
	return result;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *fd,
					CUmemAllocationHandleType type)
{
	CUresult refusal = call_begin(__func__, CALL_ON_DEVICE);

	return call_end(refusal ? refusal : import((uintptr_t)fd, type, handle));
}
