/* The device address space: reservations, the mappings in them, and who may touch those. */
#ifndef TFS_DOUBLES_CUDA_SPACE_H
#define TFS_DOUBLES_CUDA_SPACE_H

#include "backing.h"
#include "machine.h"
#include "registry.h"

#define GRANULARITY (2ULL << 20)

/* Both belong to a context if cuMemAlloc made them, and to none if the VMM calls did. */
struct reservation {
	struct object object;
	/* The host addresses taken, with room to align and to keep reservations apart. */
	struct range taken;
};

struct mapping {
	struct object object;
	struct backing *backing;
	CUmemAccess_flags access[MAX_DEVICES];
};

/* Who touches device memory. */
struct accessor {
	/* May be CUDA_DOUBLE_OWNER. */
	CUdevice device;
	/* Copies reach any device's cuMemAlloc memory; kernels reach only their own device's. */
	bool is_copy;
};

/* Returns NULL if the host has no such room. */
struct reservation *space_reserve(uint64_t size, uint64_t alignment, struct context *context);
void space_unreserve(struct reservation *reservation);

/* Takes a reference to the backing. No device has access yet. */
struct mapping *space_map(uint64_t address, struct backing *backing, struct context *context);
void space_unmap(struct mapping *mapping);

/* These report a violation unless all of the range is mapped, and accessible so. */
CUresult space_check_mapped(struct range range);
CUresult space_check_access(struct range range, struct accessor accessor, CUmemAccess_flags access);

#endif
