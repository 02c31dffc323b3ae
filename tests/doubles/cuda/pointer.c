/* Questions about an address. */
#include <string.h>

#include "call.h"
#include "context.h"
#include "space.h"

struct description {
	CUmemorytype type;
	CUdevice device;
	CUcontext context;
	struct range range;
	bool rdma_capable;
};

static bool describe(CUdeviceptr address, struct description *description)
{
	const struct mapping *mapping = registry_find(KIND_MAPPING, address);
	const struct object *pinned = registry_find(KIND_PINNED, address);

	if (mapping) {
		const struct object *reservation = registry_find(KIND_RESERVATION, address);

		*description = (struct description){
			.type = CU_MEMORYTYPE_DEVICE,
			.device = mapping->backing->device,
			.context = (CUcontext)mapping->object.context,
			.range = reservation->range,
			.rdma_capable = mapping->backing->traits.rdma_capable,
		};
	} else if (pinned) {
		*description = (struct description){
			.type = CU_MEMORYTYPE_HOST,
			.device = pinned->context->device,
			.context = (CUcontext)pinned->context,
			.range = pinned->range,
		};
	}
	return mapping || pinned;
}

static CUresult answer_32(uint32_t value, void *output)
{
	memcpy(output, &value, sizeof(value));
	return CUDA_SUCCESS;
}

static CUresult answer_64(uint64_t value, void *output)
{
	memcpy(output, &value, sizeof(value));
	return CUDA_SUCCESS;
}

static CUresult get_attribute(CUdeviceptr address, CUpointer_attribute attribute, void *output)
{
	struct description found;

	if (!output)
		return violation_null_output();
	/* Not a violation: this is how pageable memory is recognised. */
	if (!describe(address, &found))
		return CUDA_ERROR_INVALID_VALUE;
	switch (attribute) {
	case CU_POINTER_ATTRIBUTE_CONTEXT:
		return answer_64((uintptr_t)found.context, output);
	case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
		return answer_32(found.type, output);
	case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
		return answer_64(address, output);
	case CU_POINTER_ATTRIBUTE_HOST_POINTER:
		return found.type == CU_MEMORYTYPE_HOST ? answer_64(address, output)
							: CUDA_ERROR_INVALID_VALUE;
	case CU_POINTER_ATTRIBUTE_IS_MANAGED:
		return answer_32(0, output);
	case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
		return answer_32((uint32_t)found.device, output);
	case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
		return answer_64(found.range.start, output);
	case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
		return answer_64(found.range.size, output);
	case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
		return answer_32(found.rdma_capable, output);
	default:
		return violation(CUDA_ERROR_NOT_SUPPORTED, "the double lacks pointer attribute %d",
				 (int)attribute);
	}
}

CUresult cuPointerGetAttribute(void *output, CUpointer_attribute attribute, CUdeviceptr address)
{
	CUresult refusal = call_begin(__func__, CALL_NEEDS_INIT);

	return call_end(refusal ? refusal : get_attribute(address, attribute, output));
}
