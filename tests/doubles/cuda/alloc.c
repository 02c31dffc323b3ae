/* Plain device allocations, which belong to a context. */
#include <unistd.h>

#include "call.h"
#include "context.h"
#include "ledger.h"
#include "queue.h"
#include "space.h"

static CUresult allocate(size_t size, CUdeviceptr *address)
{
	struct backing_traits traits = { .size = size, .rdma_capable = true };
	struct context *context = context_current();
	const struct reservation *reservation;
	struct backing *backing;
	CUresult result;

	if (!address)
		return violation_null_output();
	if (!size)
		return violation(CUDA_ERROR_INVALID_VALUE, "the size is 0");
	result = backing_create(context->device, traits, &backing);
	if (result)
		return result;
	reservation = space_reserve(size, (uint64_t)getpagesize(), context);
	if (reservation) {
		*address = reservation->object.range.start;
		space_map(*address, backing, context)->access[context->device] =
			CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
	}
	backing_unref(backing);
	return reservation ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT);

	return call_end(refusal ? refusal : allocate(size, address));
}

/* Unlike cuMemUnmap, this waits for the work that uses the memory. */
static CUresult free_allocation(CUdeviceptr address)
{
	struct mapping *mapping = registry_find(KIND_MAPPING, address);
	CUresult result;

	if (!address)
		return CUDA_SUCCESS;
	if (mapping) {
		queue_wait_until_unused(mapping->object.range);
		/* Another thread may have freed it meanwhile. */
		mapping = registry_find(KIND_MAPPING, address);
	}
	if (!mapping || !mapping->object.context || mapping->object.range.start != address)
		return violation(CUDA_ERROR_INVALID_VALUE, "%#llx is not from cuMemAlloc", address);
	result = object_check_alive(&mapping->object);
	space_unmap(mapping);
	space_unreserve(registry_find(KIND_RESERVATION, address));
	return result;
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT | CALL_FREES);

	return call_end(refusal ? refusal : free_allocation(address));
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT);

	if (refusal || !free_bytes || !total_bytes)
		return call_end(refusal ? refusal : violation_null_output());
	*total_bytes = machine.bytes_per_device;
	*free_bytes = *total_bytes -
		      smaller(ledger_used_bytes(machine.board_of_device[context_current()->device]),
			      *total_bytes);
	return call_end(CUDA_SUCCESS);
}
