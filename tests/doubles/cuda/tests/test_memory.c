/* Device and pinned memory within one process. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"

#define INVALID CUDA_ERROR_INVALID_VALUE

static void touch_device_memory(void)
{
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	use_device(0);
	_exit(*(volatile char *)(uintptr_t)new_window(0, 1));
}

static void cpu_faults_on_a_device_pointer(void)
{
	int status = child_wait(child_start(touch_device_memory));

	assert_true(WIFSIGNALED(status));
	assert_int_equal(WTERMSIG(status), SIGSEGV);
}

static void new_memory_is_junk(void)
{
	CUdeviceptr window;

	use_device(0);
	window = new_window(0, 1);
	assert_ok(cuda_double_write(0, window + 1, "x", 1));
	assert_int_equal(peek(window), JUNK_BYTE);
	assert_int_equal(peek(window + 1), 'x');
	assert_int_equal(peek(window + UNIT - 1), JUNK_BYTE);
	assert_int_equal(new_pinned(10)[9], JUNK_BYTE);
}

static void copies_span_neighbouring_mappings(void)
{
	static unsigned char sent[2 * UNIT];
	static unsigned char received[2 * UNIT];
	CUdeviceptr window;

	use_device(0);
	window = new_window(0, 6);
	for (size_t i = 0; i < sizeof(sent); i++)
		sent[i] = (unsigned char)(i % 251);
	assert_ok(cuMemcpyHtoD(window + 7, sent, sizeof(sent)));
	assert_ok(cuMemcpyDtoD(window + 3 * UNIT + 99, window + 7, sizeof(sent)));
	assert_ok(cuMemcpyDtoH(received, window + 3 * UNIT + 99, sizeof(sent)));
	assert_int_equal(memcmp(sent, received, sizeof(sent)), 0);
}

static void copies_refuse_bad_ranges(void)
{
	CUdeviceptr window;
	CUdeviceptr small;
	char byte;

	use_device(0);
	window = new_window(0, 3);
	assert_ok(cuMemUnmap(window + UNIT, UNIT));
	assert_ok(cuMemAlloc(&small, 100));
	assert_violation(cuMemsetD8(window, 0, 3 * UNIT), INVALID, "not mapped");
	assert_violation(cuMemsetD8(small, 0, 101), INVALID, "not mapped");
	assert_violation(cuMemcpyDtoD(window, window + 1, 2), INVALID, "overlap");
	assert_violation(cuMemcpyDtoH(&byte, (uintptr_t)&byte, 1), INVALID, "not mapped");
	assert_violation(cuMemcpyHtoD(small, (void *)(uintptr_t)window, 1), INVALID, "not host");
	assert_violation(cuMemcpyHtoD(small, new_pinned(10), 11), INVALID, "past the end");
}

static void create_checks_its_arguments(void)
{
	CUmemAllocationProp properties = shareable_on(0);
	CUmemGenericAllocationHandle handle;
	size_t granularity;

	setenv("CUDA_DOUBLE_ATTRIBUTES", "103=0,110=0", 1);
	assert_ok(cuInit(0));
	assert_ok(cuMemGetAllocationGranularity(&granularity, &properties,
						CU_MEM_ALLOC_GRANULARITY_MINIMUM));
	assert_int_equal(granularity, UNIT);
	assert_violation(cuMemCreate(&handle, UNIT / 2, &properties, 0), INVALID, "granularity");
	assert_violation(cuMemCreate(&handle, UNIT, &properties, 1), INVALID, "flags");
	assert_violation(cuMemCreate(&handle, UNIT, &properties, 0), CUDA_ERROR_NOT_SUPPORTED,
			 "attribute 110");
	properties.allocFlags.gpuDirectRDMACapable = 0;
	assert_violation(cuMemCreate(&handle, UNIT, &properties, 0), CUDA_ERROR_NOT_SUPPORTED,
			 "attribute 103");
	properties.type = CU_MEM_ALLOCATION_TYPE_INVALID;
	assert_violation(cuMemCreate(&handle, UNIT, &properties, 0), INVALID, "PINNED");
}

static void memory_is_in_use_until_its_last_mapping_goes(void)
{
	CUdeviceptr window;
	CUdeviceptr more;
	size_t free_bytes;
	size_t total_bytes;

	setenv("CUDA_DOUBLE_MEMORY", "4194304", 1);
	use_device(0);
	window = new_window(0, 2);
	assert_int_equal(cuMemAlloc(&more, 1), CUDA_ERROR_OUT_OF_MEMORY);
	assert_ok(cuMemUnmap(window, UNIT));
	assert_ok(cuMemGetInfo(&free_bytes, &total_bytes));
	assert_int_equal(free_bytes, UNIT);
	assert_int_equal(total_bytes, 2 * UNIT);
}

static void handles_are_mapped_and_unmapped_whole(void)
{
	CUmemGenericAllocationHandle handle;
	CUdeviceptr at;

	assert_ok(cuInit(0));
	handle = new_handle(0, 2 * UNIT);
	at = new_reservation(3 * UNIT);
	assert_violation(cuMemMap(at, UNIT, 0, handle, 0), CUDA_ERROR_NOT_SUPPORTED, "whole");
	assert_violation(cuMemMap(at, 2 * UNIT, UNIT, handle, 0), CUDA_ERROR_NOT_SUPPORTED,
			 "whole");
	assert_violation(cuMemMap(at + 4096, 2 * UNIT, 0, handle, 0), INVALID, "granularity");
	assert_violation(cuMemMap(at + 2 * UNIT, 2 * UNIT, 0, handle, 0), INVALID, "reservation");
	assert_ok(cuMemMap(at + UNIT, 2 * UNIT, 0, handle, 0));
	assert_violation(cuMemMap(at, 2 * UNIT, 0, handle, 0), INVALID, "already mapped");
	assert_violation(cuMemUnmap(at + UNIT, UNIT), INVALID, "whole mappings");
	assert_violation(cuMemAddressFree(at, 3 * UNIT), INVALID, "still holds");
	assert_ok(cuMemUnmap(at + UNIT, 2 * UNIT));
	assert_violation(cuMemAddressFree(at, UNIT), INVALID, "exactly");
	assert_ok(cuMemRelease(handle));
	assert_violation(cuMemRelease(handle), INVALID, "not a live memory handle");
}

static void access_is_what_was_granted(void)
{
	CUdeviceptr at;
	char byte;

	use_device(0);
	at = new_reservation(UNIT);
	assert_ok(cuMemMap(at, UNIT, 0, new_handle(0, UNIT), 0));
	assert_violation(cuMemcpyDtoH(&byte, at, 1), INVALID, "device 0 may not read");
	grant(at, UNIT, 0, CU_MEM_ACCESS_FLAGS_PROT_READ);
	assert_ok(cuMemcpyDtoH(&byte, at, 1));
	assert_violation(cuMemcpyHtoD(at, &byte, 1), INVALID, "device 0 may not write");
	assert_violation(cuda_double_write(0, at, &byte, 1), CUDA_ERROR_ILLEGAL_ADDRESS, "write");
	assert_int_equal(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

static void access_withdrawn_from_queued_work_is_a_fault(void)
{
	CUdeviceptr window;

	use_device(0);
	window = new_window(0, 1);
	assert_ok(cuMemsetD8(window, 1, 1));
	grant(window, UNIT, 0, CU_MEM_ACCESS_FLAGS_PROT_READ);
	assert_violation(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS, "may not write");
}

static void peers_need_a_grant_or_a_peer_copy(void)
{
	CUcontext far_context = use_device(1);
	CUcontext near_context = use_device(0);
	CUdeviceptr far = new_window(1, 1);
	CUdeviceptr near = new_window(0, 1);

	assert_ok(cuda_double_write(1, far, "ab", 2));
	assert_violation(cuMemcpyDtoD(near, far, 1), INVALID, "device 0 may not read");
	assert_ok(cuMemcpyPeerAsync(near, near_context, far, far_context, 1, NULL));
	grant(far, UNIT, 0, CU_MEM_ACCESS_FLAGS_PROT_READ);
	assert_ok(cuMemcpyAsync(near + 1, far + 1, 1, NULL));
	assert_ok(cuCtxSynchronize());
	assert_int_equal(peek(near), 'a');
	assert_int_equal(peek(near + 1), 'b');
}

static void memory_that_queued_work_uses_cannot_go(void)
{
	unsigned char *pinned;
	CUdeviceptr window;
	CUstream stream;

	use_device(0);
	window = new_window(0, 2);
	pinned = new_pinned(1);
	stream = new_stream(CU_STREAM_NON_BLOCKING);
	assert_ok(cuMemcpyDtoHAsync(pinned, window, 1, stream));
	assert_ok(cuStreamDestroy(stream));
	assert_ok(cuMemUnmap(window + UNIT, UNIT));
	assert_violation(cuMemUnmap(window, UNIT), INVALID, "cuMemcpyDtoHAsync_v2 still uses");
	assert_violation(cuMemFreeHost(pinned), INVALID, "still uses");
	assert_ok(cuCtxSynchronize());
	assert_ok(cuMemUnmap(window, UNIT));
	assert_ok(cuMemFreeHost(pinned));
}

static void registration_follows_the_host_mapping(void)
{
	int fd = memfd_create("registered", MFD_CLOEXEC);
	char *bytes;

	use_device(0);
	assert_ok(ftruncate(fd, UNIT));
	bytes = mmap(NULL, UNIT, PROT_READ, MAP_SHARED, fd, 0);
	assert_violation(cuMemHostRegister(bytes, UNIT, 0), INVALID, "READ_ONLY");
	assert_ok(cuMemHostRegister(bytes, UNIT, CU_MEMHOSTREGISTER_READ_ONLY));
	assert_int_equal(cuMemHostRegister(bytes + 1, 1, CU_MEMHOSTREGISTER_READ_ONLY),
			 CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
	assert_violation(cuMemcpyDtoH(bytes, new_window(0, 1), 1), INVALID, "READ_ONLY");
	assert_violation(cuMemFreeHost(bytes), INVALID, "pinned range");
	assert_ok(cuMemHostUnregister(bytes));

	assert_ok(cuMemHostRegister(bytes, UNIT, CU_MEMHOSTREGISTER_READ_ONLY));
	assert_ok(ftruncate(fd, 0));
	assert_violation(cuMemHostUnregister(bytes), INVALID, "truncated while registered");
	assert_ok(ftruncate(fd, UNIT));
	assert_ok(cuMemHostRegister(bytes, UNIT, CU_MEMHOSTREGISTER_READ_ONLY));
	assert_ok(munmap(bytes, UNIT / 2));
	assert_violation(cuMemHostUnregister(bytes), INVALID, "unmapped");
}

static void pointers_tell_where_they_lie(void)
{
	CUdeviceptr window;
	unsigned answer;

	use_device(0);
	window = new_window(1, 1);
	assert_ok(cuPointerGetAttribute(&answer, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, window + 5));
	assert_int_equal(answer, 1);
	assert_ok(cuPointerGetAttribute(&answer, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
					(uintptr_t)new_pinned(1)));
	assert_int_equal(answer, CU_MEMORYTYPE_HOST);
	assert_int_equal(cuPointerGetAttribute(&answer, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
					       (uintptr_t)&answer),
			 INVALID);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENARIO(cpu_faults_on_a_device_pointer),
		SCENARIO(new_memory_is_junk),
		SCENARIO(copies_span_neighbouring_mappings),
		SCENARIO(copies_refuse_bad_ranges),
		SCENARIO(create_checks_its_arguments),
		SCENARIO(memory_is_in_use_until_its_last_mapping_goes),
		SCENARIO(handles_are_mapped_and_unmapped_whole),
		SCENARIO(access_is_what_was_granted),
		SCENARIO(access_withdrawn_from_queued_work_is_a_fault),
		SCENARIO(peers_need_a_grant_or_a_peer_copy),
		SCENARIO(memory_that_queued_work_uses_cannot_go),
		SCENARIO(registration_follows_the_host_mapping),
		SCENARIO(pointers_tell_where_they_lie),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
