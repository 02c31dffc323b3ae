/* What processes and threads of one machine do to each other: memory, modes, peers and capture. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "scenario.h"

static int ready[2], go_on[2];

static void hold_half_and_wait(void)
{
	char byte;

	use_device(0);
	new_handle(0, 2 * UNIT);
	assert_int_equal(write(ready[1], "", 1), 1);
	assert_int_equal(read(go_on[0], &byte, 1), 1);
}

static pid_t start_neighbour(void)
{
	char byte;

	assert_int_equal(pipe(ready) | pipe(go_on), 0);
	pid_t neighbour = child_start(hold_half_and_wait);

	assert_int_equal(read(ready[0], &byte, 1), 1);
	return neighbour;
}

static void end_neighbour(pid_t neighbour)
{
	assert_int_equal(write(go_on[1], "", 1), 1);
	assert_int_equal(child_wait(neighbour), 0);
}

static void memory_is_shared_by_all_processes_until_they_end(void)
{
	setenv("CUDA_DOUBLE_MEMORY", "8388608", 1);
	pid_t neighbour = start_neighbour();
	size_t unused, total;
	CUdeviceptr address;

	use_device(0);
	assert_ok(cuMemGetInfo(&unused, &total));
	assert_int_equal(unused, 2 * UNIT);
	assert_int_equal(cuMemAlloc(&address, 3 * UNIT), CUDA_ERROR_OUT_OF_MEMORY);
	end_neighbour(neighbour);
	assert_ok(cuMemAlloc(&address, 4 * UNIT));
}

static void exclusive_gpu_takes_one_process_at_a_time(void)
{
	setenv("CUDA_DOUBLE_ATTRIBUTES", "20=3", 1);
	pid_t neighbour = start_neighbour();
	CUcontext context;

	assert_ok(cuInit(0));
	assert_int_equal(cuDevicePrimaryCtxRetain(&context, 0), CUDA_ERROR_DEVICE_UNAVAILABLE);
	assert_ok(cuDevicePrimaryCtxRetain(&context, 1));
	end_neighbour(neighbour);
	assert_ok(cuDevicePrimaryCtxRetain(&context, 0));
}

static void gpu_that_is_no_peer_cannot_be_granted_access(void)
{
	const CUmemAccessDesc access = { { CU_MEM_LOCATION_TYPE_DEVICE, 1 },
					 CU_MEM_ACCESS_FLAGS_PROT_READ };
	int can;

	setenv("CUDA_DOUBLE_PEERS", "1", 1);
	use_device(0);
	assert_ok(cuDeviceCanAccessPeer(&can, 1, 0));
	assert_false(can);
	assert_violation(cuMemSetAccess(new_window(0, 1), UNIT, &access, 1),
			 CUDA_ERROR_INVALID_DEVICE, "no peer");
}

static CUstream begin_capture(unsigned flags)
{
	CUstream stream = new_stream(flags);

	assert_ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	return stream;
}

static void assert_spoilt(CUstream stream)
{
	CUgraph graph;

	assert_reported("capture");
	assert_int_equal(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

static void relax(void)
{
	assert_ok(cuThreadExchangeStreamCaptureMode(
		&(CUstreamCaptureMode){ CU_STREAM_CAPTURE_MODE_RELAXED }));
}

static void even_a_relaxed_thread_spoils_a_capture_by_waiting_for_it(void)
{
	use_device(0);
	relax();
	CUevent event = new_event();
	CUstream stream = begin_capture(CU_STREAM_NON_BLOCKING);

	assert_int_equal(cuCtxSynchronize(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	assert_spoilt(stream);
	stream = begin_capture(CU_STREAM_NON_BLOCKING);
	assert_ok(cuEventRecord(event, stream));
	assert_int_equal(cuEventQuery(event), CUDA_ERROR_CAPTURED_EVENT);
	assert_spoilt(stream);
	stream = begin_capture(CU_STREAM_DEFAULT);
	assert_int_equal(cuEventRecord(event, NULL), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
	assert_spoilt(stream);
}

static void *query_twice(void *event)
{
	assert_int_equal(cuEventQuery(event), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	relax();
	assert_ok(cuEventQuery(event));
	return NULL;
}

static void any_wait_on_another_thread_spoils_it_unless_that_is_relaxed(void)
{
	use_device(0);
	CUevent event = new_event();
	CUstream stream = begin_capture(CU_STREAM_NON_BLOCKING);
	pthread_t other;

	assert_int_equal(pthread_create(&other, NULL, query_twice, event), 0);
	assert_int_equal(pthread_join(other, NULL), 0);
	assert_spoilt(stream);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENARIO(memory_is_shared_by_all_processes_until_they_end),
		SCENARIO(exclusive_gpu_takes_one_process_at_a_time),
		SCENARIO(gpu_that_is_no_peer_cannot_be_granted_access),
		SCENARIO(even_a_relaxed_thread_spoils_a_capture_by_waiting_for_it),
		SCENARIO(any_wait_on_another_thread_spoils_it_unless_that_is_relaxed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
