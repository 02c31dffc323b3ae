#include "scenario.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHILD_LIMIT_S 60

static char folder[PATH_MAX];

static const char *in_folder(const char *prefix, const char *name)
{
	static char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s%s", folder, prefix, name);
	return path;
}

static const char *claim_report(void)
{
	static char text[4096];
	int fd = open(in_folder("", "report"), O_RDONLY | O_CLOEXEC);

	memset(text, 0, sizeof(text));
	if (fd >= 0) {
		assert_true(read(fd, text, sizeof(text) - 1) > 0);
		close(fd);
		unlink(in_folder("", "report"));
	}
	return text;
}

void assert_reported(const char *text)
{
	const char *report = claim_report();

	if (!strstr(report, text))
		fail_msg("the report lacks \"%s\": \"%s\"", text, report);
}

pid_t child_start(void (*play)(void))
{
	pid_t child;

	fflush(NULL);
	child = fork();
	assert_true(child >= 0);
	if (child)
		return child;
	/* Otherwise cmocka would catch a failure here and go on to run the other tests. */
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	signal(SIGSEGV, SIG_DFL);
	signal(SIGBUS, SIG_DFL);
	alarm(CHILD_LIMIT_S);
	play();
	_exit(0);
}

int child_wait(pid_t child)
{
	int status;

	assert_int_equal(waitpid(child, &status, 0), child);
	return status;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	return remove(path);
}

void scenario_run(void **state)
{
	const struct scenario *scenario = *state;
	const char *temporary = getenv("TMPDIR");
	const char *unclaimed;
	int status;

	snprintf(folder, sizeof(folder), "%s/cuda-double-XXXXXX", temporary ? temporary : "/tmp");
	assert_non_null(mkdtemp(folder));
	setenv("CUDA_DOUBLE_DIR", folder, 1);
	unsetenv("CUDA_DOUBLE_ATTRIBUTES");
	unsetenv("CUDA_DOUBLE_DEVICES");
	unsetenv("CUDA_DOUBLE_MEMORY");
	unsetenv("CUDA_VISIBLE_DEVICES");
	status = child_wait(child_start(scenario->play));
	unclaimed = claim_report();
	nftw(folder, remove_entry, 2, FTW_DEPTH | FTW_PHYS);
	assert_int_equal(status, 0);
	assert_string_equal(unclaimed, "");
}

void order_failure(const char *symbol, const char *order)
{
	const char *path = in_folder("fail.", symbol);
	int fd;

	if (!order) {
		assert_int_equal(unlink(path), 0);
		return;
	}
	fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	assert_int_equal(write(fd, order, strlen(order)), strlen(order));
	close(fd);
}

CUcontext use_device(CUdevice device)
{
	CUcontext context;

	assert_ok(cuInit(0));
	assert_ok(cuDevicePrimaryCtxRetain(&context, device));
	assert_ok(cuCtxSetCurrent(context));
	return context;
}

CUmemAllocationProp shareable_on(CUdevice device)
{
	return (CUmemAllocationProp){
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
		.location = { CU_MEM_LOCATION_TYPE_DEVICE, device },
		.allocFlags.gpuDirectRDMACapable = 1,
	};
}

CUmemGenericAllocationHandle new_handle(CUdevice device, size_t size)
{
	CUmemAllocationProp properties = shareable_on(device);
	CUmemGenericAllocationHandle handle;

	assert_ok(cuMemCreate(&handle, size, &properties, 0));
	return handle;
}

CUdeviceptr new_reservation(size_t size)
{
	CUdeviceptr address;

	assert_ok(cuMemAddressReserve(&address, size, 0, 0, 0));
	return address;
}

void grant(CUdeviceptr address, size_t size, CUdevice device, CUmemAccess_flags access)
{
	CUmemAccessDesc description = { { CU_MEM_LOCATION_TYPE_DEVICE, device }, access };

	assert_ok(cuMemSetAccess(address, size, &description, 1));
}

CUdeviceptr new_window(CUdevice device, size_t units)
{
	CUdeviceptr window = new_reservation(units * UNIT);

	for (size_t i = 0; i < units; i++) {
		CUmemGenericAllocationHandle handle = new_handle(device, UNIT);

		assert_ok(cuMemMap(window + i * UNIT, UNIT, 0, handle, 0));
		assert_ok(cuMemRelease(handle));
	}
	grant(window, units * UNIT, device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
	return window;
}

CUstream new_stream(unsigned flags)
{
	CUstream stream;

	assert_ok(cuStreamCreate(&stream, flags));
	return stream;
}

CUevent new_event(void)
{
	CUevent event;

	assert_ok(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
	return event;
}

unsigned char *new_pinned(size_t size)
{
	void *bytes;

	assert_ok(cuMemHostAlloc(&bytes, size, 0));
	return bytes;
}

unsigned char peek(CUdeviceptr address)
{
	unsigned char byte;

	assert_ok(cuda_double_read(CUDA_DOUBLE_OWNER, &byte, address, 1));
	return byte;
}
