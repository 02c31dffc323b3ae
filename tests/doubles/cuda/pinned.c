/* Page-locked host memory. Nothing is really locked: what matters is how copies treat it. */
#include "pinned.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backing.h"
#include "call.h"
#include "context.h"
#include "machine.h"
#include "queue.h"

#define ALLOC_FLAGS \
	(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED)
#define REGISTER_FLAGS \
	(CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_READ_ONLY)

struct pinned {
	struct object object;
	/* By cuMemHostAlloc, rather than registered. */
	bool allocated;
	bool read_only;
};

CUresult pinned_check_host_range(struct range range, bool written)
{
	const struct pinned *pinned = registry_find(KIND_PINNED, range.start);

	if (!range.start || registry_find_overlap(KIND_RESERVATION, range))
		return violation(CUDA_ERROR_INVALID_VALUE, "%p is not host memory",
				 as_pointer(range.start));
	if (!pinned && registry_find_overlap(KIND_PINNED, range))
		return violation(CUDA_ERROR_INVALID_VALUE, "the copy runs into a pinned range");
	if (!pinned)
		return CUDA_SUCCESS;
	if (range.size > range_end(pinned->object.range) - range.start)
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "the copy runs past the end of the pinned range it starts in");
	if (written && pinned->read_only)
		return violation(CUDA_ERROR_INVALID_VALUE, "the target is registered READ_ONLY");
	return object_check_alive(&pinned->object);
}

static struct pinned *add_pinned(struct range range)
{
	return registry_add(KIND_PINNED, sizeof(struct pinned), range, context_current());
}

static CUresult allocate(size_t size, unsigned flags, void **pointer)
{
	struct range range;
	void *bytes;

	if (!pointer)
		return violation_null_output();
	if (!size || (flags & ~ALLOC_FLAGS))
		return violation(CUDA_ERROR_INVALID_VALUE, "the size is 0 or a flag is unknown");
	bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (bytes == MAP_FAILED)
		return CUDA_ERROR_OUT_OF_MEMORY;
	range = (struct range){ (uintptr_t)bytes, size };
	if (registry_find_overlap(KIND_PINNED, range)) {
		munmap(bytes, size);
		return violation(CUDA_ERROR_INVALID_VALUE, "memory was unmapped while registered");
	}
	*pointer = memset(bytes, JUNK, size);
	add_pinned(range)->allocated = true;
	return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT);

	return call_end(refusal ? refusal : allocate(size, flags, pointer));
}

static bool is_mapped(struct range range, bool writable)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	uint64_t covered = range.start;
	size_t capacity = 0;
	char *line = NULL;

	/* Without /proc there is no telling, and the caller gets the benefit of the doubt. */
	if (!maps)
		return true;
	while (covered < range_end(range) && getline(&line, &capacity, maps) > 0) {
		char *rest;
		uint64_t start = strtoull(line, &rest, 16);
		uint64_t end = strtoull(rest + 1, &rest, 16);

		if (start <= covered && covered < end && rest[1] == 'r' &&
		    (!writable || rest[2] == 'w'))
			covered = end;
	}
	free(line);
	fclose(maps);
	return covered >= range_end(range);
}

static CUresult register_range(struct range range, unsigned flags)
{
	bool read_only = flags & CU_MEMHOSTREGISTER_READ_ONLY;
	CUresult result;

	if (range_end(range) <= range.start || (flags & ~REGISTER_FLAGS))
		return violation(CUDA_ERROR_INVALID_VALUE, "the size is 0 or a flag is unknown");
	result = machine_require(read_only ? CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED
					   : CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED);
	if (result)
		return result;
	/* Not a violation: a library cannot know what its caller has pinned. */
	if (registry_find_overlap(KIND_PINNED, range))
		return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
	if (!is_mapped(range, !read_only))
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "the range must be mapped, and writable unless READ_ONLY is set");
	add_pinned(range)->read_only = read_only;
	return CUDA_SUCCESS;
}

CUresult cuMemHostRegister_v2(void *pointer, size_t size, unsigned flags)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT);
	struct range range = { (uintptr_t)pointer, size };

	return call_end(refusal ? refusal : register_range(range, flags));
}

/* The kernel does the reading, so a page that a truncation took gives an error, not a signal. */
static bool page_is_gone(uint64_t address)
{
	bool gone;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) != 0)
		return false;
	gone = write(ends[1], as_pointer(address), 1) < 0 && errno == EFAULT;
	close(ends[0]);
	close(ends[1]);
	return gone;
}

static struct pinned *find_pinned(const void *pointer, bool allocated)
{
	struct pinned *pinned = registry_find(KIND_PINNED, (uintptr_t)pointer);

	if (pinned && pinned->object.range.start == (uintptr_t)pointer &&
	    pinned->allocated == allocated)
		return pinned;
	return NULL;
}

static CUresult unpin(void *pointer, bool allocated)
{
	struct pinned *pinned = find_pinned(pointer, allocated);
	CUresult result = pinned ? queue_check_unused(pinned->object.range) : CUDA_SUCCESS;
	struct range range;

	if (result)
		return result;
	/* Another thread may have freed it during the check, which can wait. */
	pinned = find_pinned(pointer, allocated);
	if (!pinned)
		return violation(allocated ? CUDA_ERROR_INVALID_VALUE
					   : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
				 "%p does not start such a pinned range", pointer);
	range = pinned->object.range;
	result = object_check_alive(&pinned->object);
	registry_remove(KIND_PINNED, &pinned->object);
	if (allocated)
		munmap(pointer, range.size);
	else if (!is_mapped(range, false) || page_is_gone(range_end(range) - 1))
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "memory was unmapped or truncated while registered");
	return result;
}

CUresult cuMemFreeHost(void *pointer)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT | CALL_FREES);

	return call_end(refusal || !pointer ? refusal : unpin(pointer, true));
}

CUresult cuMemHostUnregister(void *pointer)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT | CALL_FREES);

	return call_end(refusal ? refusal : unpin(pointer, false));
}
