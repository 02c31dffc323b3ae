/* Initialization, devices, contexts, injected failures and leaks. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "scenario.h"

static void only_current_symbols_are_exported(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);

	assert_non_null(library);
	assert_non_null(dlsym(library, "cuMemcpyHtoDAsync_v2"));
	assert_non_null(dlsym(library, "cuDeviceGetUuid_v2"));
	assert_null(dlsym(library, "cuMemcpyHtoDAsync"));
	assert_null(dlsym(library, "call_begin"));
}

static void most_calls_need_init(void)
{
	const char *name;
	int number;

	assert_ok(cuDriverGetVersion(&number));
	assert_ok(cuGetErrorName(CUDA_ERROR_NOT_READY, &name));
	assert_string_equal(name, "CUDA_ERROR_NOT_READY");
	assert_violation(cuDeviceGetCount(&number), CUDA_ERROR_NOT_INITIALIZED, "cuInit");
}

static void call_after_fork(void)
{
	int count;

	assert_int_equal(cuInit(0), CUDA_ERROR_NOT_INITIALIZED);
	assert_violation(cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED, "forked");
	exit(0);
}

static void forked_child_gets_no_driver_and_no_blame_for_leaks(void)
{
	use_device(0);
	assert_int_equal(child_wait(child_start(call_after_fork)), 0);
}

static void environment_describes_the_machine(void)
{
	size_t bytes;
	int number;

	setenv("CUDA_DOUBLE_DEVICES", "0", 1);
	assert_int_equal(cuInit(0), CUDA_ERROR_NO_DEVICE);
	setenv("CUDA_DOUBLE_DEVICES", "3", 1);
	setenv("CUDA_DOUBLE_MEMORY", "8388608", 1);
	setenv("CUDA_DOUBLE_ATTRIBUTES", "102:0", 1);
	assert_violation(cuInit(0), CUDA_ERROR_INVALID_VALUE, "CUDA_DOUBLE_ATTRIBUTES");
	setenv("CUDA_DOUBLE_ATTRIBUTES", "102=0,118=200", 1);
	assert_ok(cuInit(0));
	assert_ok(cuDeviceGetCount(&number));
	assert_int_equal(number, 3);
	assert_int_equal(cuDeviceGet(&number, 3), CUDA_ERROR_INVALID_DEVICE);
	assert_ok(cuDeviceTotalMem(&bytes, 2));
	assert_int_equal(bytes, 8388608);
	assert_ok(cuDeviceGetAttribute(&number, (CUdevice_attribute)118, 0));
	assert_int_equal(number, 200);
	assert_violation(cuMemAddressReserve(&(CUdeviceptr){ 0 }, UNIT, 0, 0, 0),
			 CUDA_ERROR_NOT_SUPPORTED, "attribute 102");
}

static void visible_devices_are_renumbered_but_keep_their_identity(void)
{
	char bus[16];
	CUuuid uuid;
	int count;

	setenv("CUDA_DOUBLE_DEVICES", "4", 1);
	setenv("CUDA_VISIBLE_DEVICES", "2,GPU-10,9,1", 1);
	assert_ok(cuInit(0));
	assert_ok(cuDeviceGetCount(&count));
	assert_int_equal(count, 2);
	assert_ok(cuDeviceGetUuid_v2(&uuid, 0));
	assert_int_equal(uuid.bytes[0], 0x12);
	assert_ok(cuDeviceGetPCIBusId(bus, sizeof(bus), 1));
	assert_string_equal(bus, "0000:10:00.0");
	assert_violation(cuDeviceGetUuid_v2(&uuid, 2), CUDA_ERROR_INVALID_DEVICE, "no device 2");
}

static void *synchronize_without_context(void *unused)
{
	assert_violation(cuCtxSynchronize(), CUDA_ERROR_INVALID_CONTEXT, "no current context");
	return NULL;
}

static void each_thread_must_make_a_context_current(void)
{
	CUcontext context;
	pthread_t thread;

	assert_ok(cuInit(0));
	assert_ok(cuDevicePrimaryCtxRetain(&context, 0));
	synchronize_without_context(NULL);
	assert_ok(cuCtxSetCurrent(context));
	assert_ok(cuCtxSynchronize());
	assert_ok(pthread_create(&thread, NULL, synchronize_without_context, NULL));
	pthread_join(thread, NULL);
}

static void contexts_form_a_stack(void)
{
	CUcontext first = use_device(0);
	CUcontext second = use_device(1);
	CUcontext found;
	CUdevice device;

	assert_ok(cuCtxPushCurrent(first));
	assert_ok(cuCtxGetDevice(&device));
	assert_int_equal(device, 0);
	assert_ok(cuCtxPopCurrent(&found));
	assert_ptr_equal(found, first);
	assert_ok(cuCtxGetCurrent(&found));
	assert_ptr_equal(found, second);
	assert_ok(cuCtxPopCurrent(NULL));
	assert_violation(cuCtxPopCurrent(NULL), CUDA_ERROR_INVALID_CONTEXT, "no context to pop");
}

static void last_release_ends_what_the_context_held(void)
{
	CUstream stream;

	use_device(0);
	stream = new_stream(0);
	assert_ok(cuDevicePrimaryCtxRelease(0));
	assert_violation(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED, "last release");
	assert_violation(cuDevicePrimaryCtxRelease(0), CUDA_ERROR_INVALID_CONTEXT, "not retained");
	use_device(0);
	assert_violation(cuStreamQuery(stream), CUDA_ERROR_CONTEXT_IS_DESTROYED, "cuStreamCreate");
}

static void call_fails_while_its_file_exists(void)
{
	char order[32];

	order_failure("cuInit", "999");
	assert_int_equal(cuInit(0), CUDA_ERROR_UNKNOWN);
	order_failure("cuInit", "2 2\n");
	assert_ok(cuInit(0));
	assert_ok(cuInit(0));
	assert_int_equal(cuInit(0), CUDA_ERROR_OUT_OF_MEMORY);
	assert_int_equal(cuInit(0), CUDA_ERROR_OUT_OF_MEMORY);
	snprintf(order, sizeof(order), "2 0 %d", getppid());
	order_failure("cuInit", order);
	assert_ok(cuInit(0));
	snprintf(order, sizeof(order), "2 0 %d", getpid());
	order_failure("cuInit", order);
	assert_int_equal(cuInit(0), CUDA_ERROR_OUT_OF_MEMORY);
	order_failure("cuInit", NULL);
	assert_ok(cuInit(0));
}

static void fail_one_synchronize(const char *error)
{
	order_failure("cuCtxSynchronize", error);
	assert_int_equal(cuCtxSynchronize(), strtol(error, NULL, 10));
	order_failure("cuCtxSynchronize", NULL);
}

static void sticky_errors_outlast_their_cause(void)
{
	CUcontext context;
	CUstream stream;

	use_device(0);
	fail_one_synchronize("710");
	assert_int_equal(cuStreamCreate(&stream, 0), CUDA_ERROR_ASSERT);
	assert_ok(cuDevicePrimaryCtxRelease(0));
	use_device(0);
	fail_one_synchronize("719");
	assert_int_equal(cuStreamCreate(&stream, 0), CUDA_ERROR_LAUNCH_FAILED);
	assert_ok(cuDevicePrimaryCtxRelease(0));
	assert_int_equal(cuDevicePrimaryCtxRetain(&context, 0), CUDA_ERROR_LAUNCH_FAILED);
}

static void failed_wait_excuses_the_work_before_it(void)
{
	CUdeviceptr window;

	use_device(0);
	window = new_window(0, 2);
	assert_ok(cuMemsetD8(window, 1, 1));
	fail_one_synchronize("999");
	assert_ok(cuMemsetD8(window + UNIT, 1, 1));
	assert_ok(cuMemUnmap(window, UNIT));
	assert_violation(cuMemUnmap(window + UNIT, UNIT), CUDA_ERROR_INVALID_VALUE, "still uses");
}

static void leak_everything(void)
{
	use_device(0);
	new_handle(0, UNIT);
	new_window(0, 2);
	new_pinned(1);
	new_stream(0);
	new_event();
	exit(0);
}

static void every_kind_of_leak_is_reported(void)
{
	static const char *const leaks[] = {
		"memory handles: 1", "mappings: 2", "reservations: 1",	  "pinned host ranges: 1",
		"streams: 1",	     "events: 1",   "context retains: 1",
	};

	for (size_t i = 0; i < sizeof(leaks) / sizeof(leaks[0]); i++) {
		assert_int_equal(child_wait(child_start(leak_everything)), 0);
		assert_reported(leaks[i]);
	}
}

static void tidy_process_reports_nothing(void)
{
	CUdeviceptr address;

	use_device(0);
	address = new_window(0, 2);
	assert_ok(cuMemUnmap(address, 2 * UNIT));
	assert_ok(cuMemAddressFree(address, 2 * UNIT));
	assert_ok(cuMemAlloc(&address, 100));
	assert_ok(cuMemsetD8(address, 0, 100));
	assert_ok(cuMemFree(address));
	assert_ok(cuMemFreeHost(new_pinned(1)));
	assert_ok(cuStreamDestroy(new_stream(0)));
	assert_ok(cuEventDestroy(new_event()));
	assert_ok(cuDevicePrimaryCtxRelease(0));
	exit(0);
}

static void failed_release_excuses_leaks(void)
{
	assert_ok(cuInit(0));
	order_failure("cuMemRelease", "999");
	assert_int_equal(cuMemRelease(new_handle(0, UNIT)), CUDA_ERROR_UNKNOWN);
	exit(0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENARIO(only_current_symbols_are_exported),
		SCENARIO(most_calls_need_init),
		SCENARIO(forked_child_gets_no_driver_and_no_blame_for_leaks),
		SCENARIO(environment_describes_the_machine),
		SCENARIO(visible_devices_are_renumbered_but_keep_their_identity),
		SCENARIO(each_thread_must_make_a_context_current),
		SCENARIO(contexts_form_a_stack),
		SCENARIO(last_release_ends_what_the_context_held),
		SCENARIO(call_fails_while_its_file_exists),
		SCENARIO(sticky_errors_outlast_their_cause),
		SCENARIO(failed_wait_excuses_the_work_before_it),
		SCENARIO(every_kind_of_leak_is_reported),
		SCENARIO(tidy_process_reports_nothing),
		SCENARIO(failed_release_excuses_leaks),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
