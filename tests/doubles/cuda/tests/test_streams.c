/* When work happens, and in what order. */
#include <pthread.h>
#include <semaphore.h>

#include "scenario.h"

#define NOT_READY CUDA_ERROR_NOT_READY
#define THREADS 4

struct rig {
	CUcontext context;
	CUdeviceptr memory;
	CUstream stream;
	CUstream other;
	CUevent event;
};

static struct rig new_rig(void)
{
	struct rig rig = { .context = use_device(0) };

	rig.memory = new_window(0, 1);
	rig.stream = new_stream(CU_STREAM_NON_BLOCKING);
	rig.other = new_stream(CU_STREAM_NON_BLOCKING);
	rig.event = new_event();
	return rig;
}

static void async_copy_reads_its_source_late(void)
{
	struct rig rig = new_rig();
	unsigned char *source = new_pinned(1);

	*source = 1;
	assert_ok(cuMemcpyHtoDAsync(rig.memory, source, 1, rig.stream));
	*source = 2;
	assert_ok(cuStreamSynchronize(rig.other));
	assert_ok(cuStreamSynchronize(NULL));
	assert_int_equal(peek(rig.memory), JUNK_BYTE);
	assert_ok(cuStreamSynchronize(rig.stream));
	assert_int_equal(peek(rig.memory), 2);
}

static void box_copy_follows_its_pitches_and_refuses_bad_ones(void)
{
	struct rig rig = new_rig();
	const CUDA_MEMCPY3D sound = { .srcMemoryType = CU_MEMORYTYPE_HOST,
				      .srcHost = "abcdefgh",
				      .srcPitch = 2,
				      .srcHeight = 2,
				      .dstMemoryType = CU_MEMORYTYPE_DEVICE,
				      .dstDevice = rig.memory,
				      .dstPitch = 10,
				      .dstHeight = 3,
				      .WidthInBytes = 2,
				      .Height = 2,
				      .Depth = 2 };
	CUDA_MEMCPY3D narrow = sound, wide = sound, low = sound;

	narrow.dstPitch = 1;
	wide.dstPitch = (size_t)1 << 31;
	low.srcHeight = 0;
	assert_violation(cuMemcpy3DAsync(&narrow, rig.stream), CUDA_ERROR_INVALID_VALUE, "pitch");
	assert_violation(cuMemcpy3DAsync(&wide, rig.stream), CUDA_ERROR_INVALID_VALUE, "pitch");
	assert_violation(cuMemcpy3DAsync(&low, rig.stream), CUDA_ERROR_INVALID_VALUE, "height");
	assert_ok(cuMemcpy3DAsync(&sound, rig.stream));
	assert_int_equal(peek(rig.memory + 41), JUNK_BYTE);
	assert_ok(cuStreamSynchronize(rig.stream));
	assert_int_equal(peek(rig.memory + 41), 'h');
	assert_int_equal(peek(rig.memory + 20), JUNK_BYTE);
}

static void first_stream_query_finds_work_unfinished(void)
{
	struct rig rig = new_rig();

	assert_ok(cuStreamQuery(rig.stream));
	assert_ok(cuMemsetD8Async(rig.memory, 1, 1, rig.stream));
	assert_int_equal(cuStreamQuery(rig.stream), NOT_READY);
	assert_int_equal(peek(rig.memory), JUNK_BYTE);
	assert_ok(cuMemsetD8Async(rig.memory, 2, 1, rig.stream));
	assert_int_equal(cuStreamQuery(rig.stream), NOT_READY);
	assert_int_equal(peek(rig.memory), 1);
	assert_ok(cuStreamQuery(rig.stream));
	assert_int_equal(peek(rig.memory), 2);
}

static void event_covers_only_the_work_before_it(void)
{
	struct rig rig = new_rig();

	assert_ok(cuEventQuery(rig.event));
	assert_ok(cuMemsetD8Async(rig.memory, 1, 1, rig.stream));
	assert_ok(cuEventRecord(rig.event, rig.stream));
	assert_ok(cuMemsetD8Async(rig.memory, 2, 1, rig.stream));
	assert_int_equal(cuEventQuery(rig.event), NOT_READY);
	assert_ok(cuEventQuery(rig.event));
	assert_int_equal(peek(rig.memory), 1);
	assert_ok(cuEventRecord(rig.event, rig.stream));
	assert_int_equal(cuEventQuery(rig.event), NOT_READY);
	assert_ok(cuEventSynchronize(rig.event));
	assert_int_equal(peek(rig.memory), 2);
}

static void stream_waits_for_the_record_made_before_the_wait(void)
{
	struct rig rig = new_rig();

	assert_ok(cuMemsetD8Async(rig.memory, 1, 1, rig.stream));
	assert_ok(cuEventRecord(rig.event, rig.stream));
	assert_ok(cuStreamWaitEvent(rig.other, rig.event, 0));
	assert_ok(cuMemsetD8Async(rig.memory, 2, 1, rig.stream));
	assert_ok(cuEventRecord(rig.event, rig.stream));
	assert_ok(cuEventDestroy(rig.event));
	assert_ok(cuMemcpyDtoDAsync(rig.memory + 1, rig.memory, 1, rig.other));
	assert_ok(cuStreamSynchronize(rig.other));
	assert_int_equal(peek(rig.memory + 1), 1);
}

static void plain_calls_return_early_where_they_may(void)
{
	struct rig rig = new_rig();
	unsigned char byte = 1;

	assert_ok(cuMemcpyHtoD(rig.memory, &byte, 1));
	byte = 9;
	assert_ok(cuMemcpyDtoD(rig.memory + 1, rig.memory, 1));
	assert_ok(cuMemsetD8(rig.memory + 2, 3, 1));
	for (size_t i = 0; i < 3; i++)
		assert_int_equal(peek(rig.memory + i), JUNK_BYTE);
	assert_ok(cuMemcpyDtoH(&byte, rig.memory + 1, 1));
	assert_int_equal(byte, 1);
	assert_int_equal(peek(rig.memory + 2), 3);
}

static void plain_copy_from_pinned_memory_finishes_first(void)
{
	struct rig rig = new_rig();
	unsigned char *source = new_pinned(1);

	*source = 1;
	assert_ok(cuMemcpyHtoD(rig.memory, source, 1));
	assert_int_equal(peek(rig.memory), 1);
}

static void only_blocking_streams_meet_the_legacy_stream(void)
{
	struct rig rig = new_rig();
	CUstream blocking = new_stream(0);

	assert_ok(cuMemsetD8(rig.memory, 1, 1));
	assert_ok(cuMemcpyDtoDAsync(rig.memory + 1, rig.memory, 1, rig.stream));
	assert_ok(cuMemcpyDtoDAsync(rig.memory + 2, rig.memory, 1, blocking));
	assert_ok(cuStreamSynchronize(rig.stream));
	assert_ok(cuStreamSynchronize(blocking));
	assert_int_equal(peek(rig.memory + 1), JUNK_BYTE);
	assert_int_equal(peek(rig.memory + 2), 1);
	assert_ok(cuMemsetD8Async(rig.memory, 2, 1, CU_STREAM_PER_THREAD));
	assert_ok(cuStreamSynchronize(CU_STREAM_LEGACY));
	assert_int_equal(peek(rig.memory), 2);
}

static void wait_for_gate(void *gate)
{
	sem_wait(gate);
}

static void host_function_holds_its_stream_but_not_a_query(void)
{
	struct rig rig = new_rig();
	sem_t gate;

	sem_init(&gate, 0, 0);
	assert_ok(cuLaunchHostFunc(rig.stream, wait_for_gate, &gate));
	assert_ok(cuMemsetD8Async(rig.memory, 1, 1, rig.stream));
	for (int i = 0; i < 10; i++)
		assert_int_equal(cuStreamQuery(rig.stream), NOT_READY);
	assert_int_equal(peek(rig.memory), JUNK_BYTE);
	sem_post(&gate);
	assert_ok(cuStreamSynchronize(rig.stream));
	assert_int_equal(peek(rig.memory), 1);
}

static void call_the_driver(void *result)
{
	*(CUresult *)result = cuInit(0);
}

static void host_function_may_not_call_the_driver(void)
{
	CUresult result = CUDA_SUCCESS;

	use_device(0);
	assert_ok(cuLaunchHostFunc(NULL, call_the_driver, &result));
	assert_ok(cuCtxSynchronize());
	assert_violation(result, CUDA_ERROR_NOT_PERMITTED, "host function");
}

static void stale_and_foreign_handles_are_refused(void)
{
	struct rig rig = new_rig();

	use_device(1);
	assert_violation(cuEventRecord(rig.event, NULL), CUDA_ERROR_INVALID_HANDLE, "different");
	assert_ok(cuStreamDestroy(rig.stream));
	assert_violation(cuStreamQuery(rig.stream), CUDA_ERROR_INVALID_HANDLE, "live stream");
	assert_ok(cuEventDestroy(rig.event));
	assert_violation(cuEventQuery(rig.event), CUDA_ERROR_INVALID_HANDLE, "live event");
	assert_violation(cuEventCreate(&rig.event, CU_EVENT_INTERPROCESS), CUDA_ERROR_INVALID_VALUE,
			 "DISABLE_TIMING");
}

static bool flag_is_raised(void *rig)
{
	return peek(((struct rig *)rig)->memory) == 1;
}

static bool raise_flag(void *rig)
{
	return cuda_double_write(0, ((struct rig *)rig)->memory, "\1", 1) == CUDA_SUCCESS;
}

static void polled_operation_holds_its_stream_until_another_frees_it(void)
{
	struct rig rig = new_rig();

	assert_ok(cuda_double_enqueue(rig.stream, flag_is_raised, &rig));
	assert_ok(cuMemsetD8Async(rig.memory + 1, 2, 1, rig.stream));
	for (int i = 0; i < 10; i++)
		assert_int_equal(cuStreamQuery(rig.stream), NOT_READY);
	assert_int_equal(peek(rig.memory + 1), JUNK_BYTE);
	assert_ok(cuda_double_enqueue(rig.other, raise_flag, &rig));
	assert_ok(cuStreamSynchronize(rig.stream));
	assert_int_equal(peek(rig.memory + 1), 2);
}

static void *churn(void *argument)
{
	const struct rig *rig = argument;

	assert_ok(cuCtxSetCurrent(rig->context));
	for (unsigned char round = 0; round < 200; round++) {
		CUstream own = new_stream(0);
		CUdeviceptr memory;
		unsigned char byte;

		assert_ok(cuMemAlloc(&memory, 4096));
		assert_ok(cuMemsetD8Async(memory, round, 4096, own));
		assert_ok(cuStreamDestroy(own));
		assert_ok(cuMemsetD8Async(rig->memory, round, 4096, rig->stream));
		assert_ok(cuMemcpyDtoH(&byte, memory + 4095, 1));
		assert_int_equal(byte, round);
		assert_ok(cuCtxSynchronize());
		assert_ok(cuMemFree(memory));
	}
	return NULL;
}

static void threads_share_streams_safely(void)
{
	struct rig rig = new_rig();
	pthread_t threads[THREADS];

	for (size_t i = 0; i < THREADS; i++)
		assert_ok(pthread_create(&threads[i], NULL, churn, &rig));
	for (size_t i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENARIO(async_copy_reads_its_source_late),
		SCENARIO(box_copy_follows_its_pitches_and_refuses_bad_ones),
		SCENARIO(first_stream_query_finds_work_unfinished),
		SCENARIO(event_covers_only_the_work_before_it),
		SCENARIO(stream_waits_for_the_record_made_before_the_wait),
		SCENARIO(plain_calls_return_early_where_they_may),
		SCENARIO(plain_copy_from_pinned_memory_finishes_first),
		SCENARIO(only_blocking_streams_meet_the_legacy_stream),
		SCENARIO(host_function_holds_its_stream_but_not_a_query),
		SCENARIO(host_function_may_not_call_the_driver),
		SCENARIO(stale_and_foreign_handles_are_refused),
		SCENARIO(polled_operation_holds_its_stream_until_another_frees_it),
		SCENARIO(threads_share_streams_safely),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
