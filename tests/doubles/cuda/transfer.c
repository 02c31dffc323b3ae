#include "transfer.h"

#include <string.h>

#include "call.h"
#include "pinned.h"

/* The part of a side that is contiguous for the CPU. Without a backing, offset is an address. */
struct piece {
	const struct backing *backing;
	uint64_t offset;
	uint64_t size;
};

static struct range range_of(const struct side *side, uint64_t size)
{
	return (struct range){ side->address, side->kind == SIDE_FILL ? 0 : size };
}

static CUresult check_side(const struct side *side, uint64_t size, CUmemAccess_flags access)
{
	if (side->kind == SIDE_DEVICE)
		return space_check_access(range_of(side, size), side->accessor, access);
	if (side->kind == SIDE_HOST)
		return pinned_check_host_range(range_of(side, size),
					       access == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
	return CUDA_SUCCESS;
}

CUresult transfer_check(const struct transfer *transfer)
{
	uint64_t size = transfer->size;
	CUresult result;

	if (!size)
		return CUDA_SUCCESS;
	result = check_side(&transfer->to, size, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
	if (!result)
		result = check_side(&transfer->from, size, CU_MEM_ACCESS_FLAGS_PROT_READ);
	if (!result &&
	    ranges_overlap(range_of(&transfer->to, size), range_of(&transfer->from, size)))
		return violation(CUDA_ERROR_INVALID_VALUE, "source and target overlap");
	return result;
}

bool transfer_uses(const struct transfer *transfer, struct range range)
{
	return ranges_overlap(range_of(&transfer->to, transfer->size), range) ||
	       ranges_overlap(range_of(&transfer->from, transfer->size), range);
}

static struct piece piece_at(const struct side *side, uint64_t done)
{
	uint64_t address = side->address + done;
	const struct mapping *mapping;

	if (side->kind != SIDE_DEVICE)
		return (struct piece){ .offset = address, .size = UINT64_MAX };
	mapping = registry_find(KIND_MAPPING, address);
	return (struct piece){
		.backing = mapping->backing,
		.offset = address - mapping->object.range.start,
		.size = range_end(mapping->object.range) - address,
	};
}

static void *bytes_of(struct piece piece, uint64_t size)
{
	return piece.backing ? backing_bytes(piece.backing, piece.offset, size)
			     : as_pointer(piece.offset);
}

static void run(const struct transfer *transfer, bool unlocked)
{
	for (uint64_t done = 0; done < transfer->size;) {
		struct piece to = piece_at(&transfer->to, done);
		struct piece from = piece_at(&transfer->from, done);
		uint64_t size = smaller(transfer->size - done, smaller(to.size, from.size));

		if (unlocked)
			call_unlock();
		if (transfer->from.kind == SIDE_FILL)
			memset(bytes_of(to, size), transfer->from.fill, size);
		else
			memmove(bytes_of(to, size), bytes_of(from, size), size);
		if (unlocked)
			call_lock();
		done += size;
	}
}

void transfer_run(const struct transfer *transfer)
{
	run(transfer, false);
}

void transfer_run_unlocked(const struct transfer *transfer)
{
	run(transfer, true);
}
