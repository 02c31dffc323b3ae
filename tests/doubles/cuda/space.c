#include "space.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "backdoor.h"
#include "call.h"

struct reservation *space_reserve(uint64_t size, uint64_t alignment, struct context *context)
{
	struct reservation *reservation;
	uint64_t taken_size;
	struct range range;
	void *taken;

	if (__builtin_add_overflow(size, alignment, &taken_size))
		return NULL;
	taken = mmap(NULL, taken_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1,
		     0);
	if (taken == MAP_FAILED)
		return NULL;
	range = (struct range){ round_up((uintptr_t)taken, alignment), size };
	reservation = registry_add(KIND_RESERVATION, sizeof(*reservation), range, context);
	reservation->taken = (struct range){ (uintptr_t)taken, taken_size };
	return reservation;
}

void space_unreserve(struct reservation *reservation)
{
	munmap(as_pointer(reservation->taken.start), reservation->taken.size);
	registry_remove(KIND_RESERVATION, &reservation->object);
}

struct mapping *space_map(uint64_t address, struct backing *backing, struct context *context)
{
	struct range range = { address, backing->traits.size };
	struct mapping *mapping = registry_add(KIND_MAPPING, sizeof(*mapping), range, context);

	mapping->backing = backing;
	backing->references++;
	return mapping;
}

void space_unmap(struct mapping *mapping)
{
	backing_unref(mapping->backing);
	registry_remove(KIND_MAPPING, &mapping->object);
}

CUresult space_check_mapped(struct range range)
{
	if (range_end(range) < range.start)
		return violation(CUDA_ERROR_INVALID_VALUE, "the range wraps around");
	for (uint64_t at = range.start; at < range_end(range);) {
		const struct mapping *mapping = registry_find(KIND_MAPPING, at);
		CUresult result;

		if (!mapping)
			return violation(CUDA_ERROR_INVALID_VALUE,
					 "%#" PRIx64 " is not mapped device memory (%" PRIu64
					 " bytes from %#" PRIx64 ")",
					 at, range.size, range.start);
		result = object_check_alive(&mapping->object);
		if (result)
			return result;
		at = range_end(mapping->object.range);
	}
	return CUDA_SUCCESS;
}

static CUdevice acting_device(const struct mapping *mapping, struct accessor accessor)
{
	if (accessor.device == CUDA_DOUBLE_OWNER || (accessor.is_copy && mapping->object.context))
		return mapping->backing->device;
	return accessor.device;
}

CUresult space_check_access(struct range range, struct accessor accessor, CUmemAccess_flags access)
{
	CUresult result = space_check_mapped(range);

	for (uint64_t at = range.start; !result && at < range_end(range);) {
		const struct mapping *mapping = registry_find(KIND_MAPPING, at);
		CUdevice device = acting_device(mapping, accessor);

		if (device == IN_FABRIC || (mapping->access[device] & access) != access)
			return violation(
				CUDA_ERROR_INVALID_VALUE, "device %d may not %s %#" PRIx64, device,
				access == CU_MEM_ACCESS_FLAGS_PROT_READ ? "read" : "write", at);
		at = range_end(mapping->object.range);
	}
	return result;
}
