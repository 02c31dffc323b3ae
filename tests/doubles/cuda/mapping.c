/* The VMM calls that reserve addresses, map memory there and grant access to it. */
#include "call.h"
#include "handle.h"
#include "queue.h"
#include "space.h"

static CUresult check_granular(struct range range, unsigned long long flags)
{
	if (flags)
		return violation(CUDA_ERROR_INVALID_VALUE, "flags must be 0");
	if (!range.size || range.start % GRANULARITY || range.size % GRANULARITY)
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "address and size must be multiples of the granularity");
	return CUDA_SUCCESS;
}

/* The hint is never followed, since the driver need not follow it. */
static CUresult reserve(struct range hint, uint64_t alignment, unsigned long long flags,
			CUdeviceptr *address)
{
	CUresult result = check_granular(hint, flags);
	const struct reservation *reservation;

	if (!result)
		result = machine_require(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
	if (result)
		return result;
	if (!address)
		return violation_null_output();
	if (alignment & (alignment - 1))
		return violation(CUDA_ERROR_INVALID_VALUE, "the alignment is not a power of two");
	reservation =
		space_reserve(hint.size, alignment > GRANULARITY ? alignment : GRANULARITY, NULL);
	if (!reservation)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*address = reservation->object.range.start;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
			     unsigned long long flags)
{
	CUresult refusal = call_begin(__func__, CALL_ON_DEVICE);
	struct range wanted = { hint, size };

	return call_end(refusal ? refusal : reserve(wanted, alignment, flags, address));
}

static struct reservation *reservation_holding(struct range range)
{
	struct reservation *reservation = registry_find(KIND_RESERVATION, range.start);

	if (!reservation || reservation->object.context ||
	    range.size > range_end(reservation->object.range) - range.start)
		return NULL;
	return reservation;
}

static CUresult unreserve(struct range range)
{
	struct reservation *reservation = reservation_holding(range);

	if (!reservation || reservation->object.range.size != range.size)
		return violation(CUDA_ERROR_INVALID_VALUE, "not exactly one reservation");
	if (!registry_find_overlap(KIND_MAPPING, range)) {
		space_unreserve(reservation);
		return CUDA_SUCCESS;
	}
	if (call_leaks_are_excused())
		return CUDA_ERROR_INVALID_VALUE;
	return violation(CUDA_ERROR_INVALID_VALUE, "the reservation still holds mappings");
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
	CUresult refusal = call_begin(__func__, CALL_ON_DEVICE | CALL_FREES);

	return call_end(refusal ? refusal : unreserve((struct range){ address, size }));
}

static CUresult map(struct range range, size_t offset, CUmemGenericAllocationHandle handle,
		    unsigned long long flags)
{
	CUresult result = check_granular(range, flags);
	struct backing *backing;

	if (result)
		return result;
	backing = handle_backing(handle);
	if (!backing)
		return CUDA_ERROR_INVALID_VALUE;
	if (offset || range.size != backing->traits.size)
		return violation(CUDA_ERROR_NOT_SUPPORTED, "a handle can only be mapped whole");
	if (!reservation_holding(range))
		return violation(CUDA_ERROR_INVALID_VALUE, "the range is not inside a reservation");
	if (registry_find_overlap(KIND_MAPPING, range))
		return violation(CUDA_ERROR_INVALID_VALUE, "the range is already mapped");
	space_map(range.start, backing, NULL);
	return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
		  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
	CUresult refusal = call_begin(__func__, CALL_ON_DEVICE);
	struct range range = { address, size };

	return call_end(refusal ? refusal : map(range, offset, handle, flags));
}

static CUresult check_whole_mappings(struct range range)
{
	const struct mapping *first = registry_find(KIND_MAPPING, range.start);
	const struct mapping *last = registry_find(KIND_MAPPING, range_end(range) - 1);

	if (!range.size || !first || !last || first->object.context ||
	    first->object.range.start != range.start ||
	    range_end(last->object.range) != range_end(range))
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "the range must be whole mappings made by cuMemMap");
	return space_check_mapped(range);
}

static CUresult unmap(struct range range)
{
	CUresult result = check_whole_mappings(range);
	struct mapping *mapping;

	if (!result)
		result = queue_check_unused(range);
	while (!result && (mapping = registry_find_overlap(KIND_MAPPING, range)))
		space_unmap(mapping);
	return result;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
	CUresult refusal = call_begin(__func__, CALL_ON_DEVICE | CALL_FREES);

	return call_end(refusal ? refusal : unmap((struct range){ address, size }));
}

static CUresult check_grant(const CUmemAccessDesc *grant)
{
	if (grant->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
		return violation(CUDA_ERROR_INVALID_VALUE, "access is granted to a DEVICE");
	if (grant->flags != CU_MEM_ACCESS_FLAGS_PROT_NONE &&
	    grant->flags != CU_MEM_ACCESS_FLAGS_PROT_READ &&
	    grant->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
		return violation(CUDA_ERROR_INVALID_VALUE, "unknown access %d", (int)grant->flags);
	return machine_check_device(grant->location.id);
}

static CUresult apply_grant(struct mapping *mapping, const CUmemAccessDesc *grant)
{
	CUdevice owner = mapping->backing->device, device = grant->location.id;

	if (owner != IN_FABRIC && !machine_are_peers(owner, device))
		return violation(CUDA_ERROR_INVALID_DEVICE, "device %d is no peer of device %d",
				 device, owner);
	mapping->access[device] = grant->flags;
	return CUDA_SUCCESS;
}

static CUresult set_access(struct range range, const CUmemAccessDesc *grants, size_t count)
{
	CUresult result = check_whole_mappings(range);

	if (!grants || !count)
		return violation(CUDA_ERROR_INVALID_VALUE, "no access is described");
	for (size_t i = 0; !result && i < count; i++)
		result = check_grant(&grants[i]);
	for (uint64_t at = range.start; !result && at < range_end(range);) {
		struct mapping *mapping = registry_find(KIND_MAPPING, at);

		for (size_t i = 0; i < count && !result; i++)
			result = apply_grant(mapping, &grants[i]);
		at = range_end(mapping->object.range);
	}
	return result;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *grants,
			size_t count)
{
	CUresult refusal = call_begin(__func__, CALL_ON_DEVICE);
	struct range range = { address, size };

	return call_end(refusal ? refusal : set_access(range, grants, count));
}
