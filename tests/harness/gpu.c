#include "tests/harness/gpu.h"

#include <cuda.h>
#include <dlfcn.h>
#include <fnmatch.h>
#include <stdatomic.h>

#include "tests/harness/harness.h"

#define DRIVER_SYMBOLS(X)               \
	X(cuCtxSetCurrent)              \
	X(cuCtxSynchronize)             \
	X(cuDeviceGet)                  \
	X(cuDeviceGetCount)             \
	X(cuDevicePrimaryCtxRelease_v2) \
	X(cuDevicePrimaryCtxRetain)     \
	X(cuInit)                       \
	X(cuLaunchHostFunc)             \
	X(cuMemAlloc_v2)                \
	X(cuMemFreeHost)                \
	X(cuMemFree_v2)                 \
	X(cuMemGetInfo_v2)              \
	X(cuMemHostAlloc)               \
	X(cuMemcpyDtoDAsync_v2)         \
	X(cuMemcpyDtoH_v2)              \
	X(cuMemcpyHtoDAsync_v2)         \
	X(cuMemcpyHtoD_v2)              \
	X(cuStreamBeginCapture_v2)      \
	X(cuStreamCreate)               \
	X(cuStreamDestroy_v2)           \
	X(cuStreamEndCapture)           \
	X(cuStreamSynchronize)

#define assert_cuda(call) assert_int_equal(call, CUDA_SUCCESS)

struct gpu {
	CUdevice device;
	CUcontext context;
};

static struct {
#define MEMBER(name) __typeof__(name) *(name);
	DRIVER_SYMBOLS(MEMBER)
#undef MEMBER
} cuda;

static struct gpu gpus[16];

static bool wants_real_driver(void)
{
	const char *choice = getenv("TENSORFS_TEST_GPU");

	return choice && same_text(choice, "real");
}

bool gpu_is_double(void)
{
	return !wants_real_driver();
}

void gpu_choose_driver(char **argv)
{
	const char *path = getenv("LD_LIBRARY_PATH");
	const char *kept = "";
	bool dropped = false;

	if (!wants_real_driver() || !path)
		return;
	char *rest = format("%s", path);

	for (const char *folder; (folder = strsep(&rest, ":"));) {
		if (fnmatch("*/tests/doubles", folder, 0) == 0)
			dropped = true;
		else
			kept = format("%s%s%s", kept, *kept ? ":" : "", folder);
	}
	if (dropped) {
		setenv("LD_LIBRARY_PATH", kept, 1);
		must(execv("/proc/self/exe", argv));
	}
}

static void *find_symbol(void *library, const char *name)
{
	void *address = dlsym(library, name);

	if (!address)
		fail_because("the driver lacks %s", name);
	return address;
}

/* False only on a host without a real driver or GPU. */
static bool start_driver(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);
	bool is_double = library && dlsym(library, "cuda_double_read");

	if (is_double == wants_real_driver())
		fail_because("the CUDA double must be on LD_LIBRARY_PATH if, and only if, "
			     "TENSORFS_TEST_GPU is not \"real\"");
	if (!library)
		return false;
#define LOAD(name) cuda.name = find_symbol(library, #name);
	DRIVER_SYMBOLS(LOAD)
#undef LOAD
	return cuda.cuInit(0) == CUDA_SUCCESS;
}

static int count_gpus(void *unused)
{
	int count = 0;

	if (start_driver())
		assert_cuda(cuda.cuDeviceGetCount(&count));
	return count;
}

int gpu_count(void)
{
	int found = child_wait(child_fork(count_gpus, NULL));

	assert_true(found < SIGNALLED(0));
	return found;
}

void gpu_require(int count)
{
	int found = gpu_count();

	if (found < count)
		skip_because("this needs %d GPUs, and the driver shows %d", count, found);
}

void gpu_require_double(const char *purpose)
{
	if (wants_real_driver())
		skip_because("only the double can %s", purpose);
	gpu_require(2);
}

static void release_context(void *argument)
{
	const struct gpu *gpu = argument;

	assert_cuda(cuda.cuDevicePrimaryCtxRelease_v2(gpu->device));
}

static void enter(uint32_t device)
{
	if (device < GPU0 || device - GPU0 >= COUNT_OF(gpus))
		fail_because("device %u is not one of the first 16 GPUs", device);
	struct gpu *gpu = &gpus[device - GPU0];

	if (!gpu->context) {
		if (!start_driver())
			fail_because("CUDA does not start");
		assert_cuda(cuda.cuDeviceGet(&gpu->device, (int)(device - GPU0)));
		assert_cuda(cuda.cuDevicePrimaryCtxRetain(&gpu->context, gpu->device));
		defer(release_context, gpu);
	}
	assert_cuda(cuda.cuCtxSetCurrent(gpu->context));
}

static CUdeviceptr pointer_of(const struct tensorfs_tensor *tensor)
{
	return (uintptr_t)tensor->data;
}

static void free_device_memory(void *argument)
{
	const struct tensorfs_tensor *tensor = argument;

	enter(tensor->device);
	assert_cuda(cuda.cuCtxSynchronize());
	assert_cuda(cuda.cuMemFree_v2(pointer_of(tensor)));
}

struct tensorfs_tensor gpu_bytes(uint32_t device, size_t size)
{
	struct tensorfs_tensor *tensor = scratch(sizeof(*tensor));
	CUdeviceptr pointer = 0;

	enter(device);
	assert_cuda(cuda.cuMemAlloc_v2(&pointer, size));
	*tensor = host_bytes((void *)(uintptr_t)pointer, size);
	tensor->device = device;
	defer(free_device_memory, tensor);
	return *tensor;
}

void gpu_write(const struct tensorfs_tensor *tensor, const void *bytes)
{
	size_t size = tensor->desc.size;

	enter(tensor->device);
	if (size)
		assert_cuda(cuda.cuMemcpyHtoD_v2(pointer_of(tensor), bytes, size));
	assert_cuda(cuda.cuCtxSynchronize());
}

void gpu_fill(const struct tensorfs_tensor *tensor, unsigned seed)
{
	gpu_write(tensor, pattern_make(tensor->desc.size, seed));
}

void gpu_put_pattern(struct tensorfs *fs, const char *key, uint32_t device, size_t size,
		     unsigned seed)
{
	struct tensorfs_tensor tensor = alloc_bytes(fs, size, device);

	assert_int_equal(tensor.device, device);
	gpu_fill(&tensor, seed);
	assert_ok(tensorfs_publish(fs, "1", key, NULL, &tensor));
}

const void *gpu_read(const struct tensorfs_tensor *tensor)
{
	size_t size = tensor->desc.size;
	void *copy = scratch(size);

	enter(tensor->device);
	if (size)
		assert_cuda(cuda.cuMemcpyDtoH_v2(copy, pointer_of(tensor), size));
	return copy;
}

void check_gpu_pattern(struct place place, const struct tensorfs_tensor *tensor, size_t size,
		       unsigned seed)
{
	assert_int_equal(tensor->desc.size, size);
	check_pattern(place, gpu_read(tensor), size, seed, 0);
}

void gpu_stream_wait(void *stream)
{
	enter(GPU0);
	assert_cuda(cuda.cuStreamSynchronize(stream));
}

static void destroy_stream(void *stream)
{
	gpu_stream_wait(stream);
	assert_cuda(cuda.cuStreamDestroy_v2(stream));
}

void *gpu_stream(void)
{
	CUstream stream = NULL;

	enter(GPU0);
	assert_cuda(cuda.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
	defer(destroy_stream, stream);
	return stream;
}

static void free_pinned(void *pinned)
{
	enter(GPU0);
	assert_cuda(cuda.cuCtxSynchronize());
	assert_cuda(cuda.cuMemFreeHost(pinned));
}

void gpu_queue_fill(const struct tensorfs_tensor *tensor, unsigned seed, void *stream)
{
	size_t size = tensor->desc.size;
	void *pinned = NULL;

	enter(GPU0);
	assert_cuda(cuda.cuMemHostAlloc(&pinned, size, 0));
	defer(free_pinned, pinned);
	pattern_fill(pinned, size, seed, 0);
	assert_cuda(cuda.cuMemcpyHtoDAsync_v2(pointer_of(tensor), pinned, size, stream));
}

void gpu_queue_copy(const struct tensorfs_tensor *to, const struct tensorfs_tensor *from,
		    void *stream)
{
	enter(GPU0);
	assert_cuda(cuda.cuMemcpyDtoDAsync_v2(pointer_of(to), pointer_of(from), from->desc.size,
					      stream));
}

static atomic_bool is_blocked;

static void wait_while_blocked(void *unused)
{
	while (is_blocked)
		usleep(1000);
}

void gpu_block(void *stream)
{
	is_blocked = true;
	enter(GPU0);
	assert_cuda(cuda.cuLaunchHostFunc(stream, wait_while_blocked, NULL));
}

void gpu_unblock(void)
{
	is_blocked = false;
}

void gpu_capture_begin(void *stream)
{
	enter(GPU0);
	assert_cuda(cuda.cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

void gpu_capture_end(void *stream)
{
	CUgraph graph;

	enter(GPU0);
	assert_cuda(cuda.cuStreamEndCapture(stream, &graph));
}

size_t gpu_free_memory(void)
{
	size_t unused = 0, total;

	enter(GPU0);
	assert_cuda(cuda.cuMemGetInfo_v2(&unused, &total));
	return unused;
}

bool gpu_is_available(uint32_t device)
{
	CUdevice ordinal = (CUdevice)(device - GPU0);
	CUcontext context;

	if (!start_driver() || cuda.cuDevicePrimaryCtxRetain(&context, ordinal))
		return false;
	assert_cuda(cuda.cuDevicePrimaryCtxRelease_v2(ordinal));
	return true;
}

void gpu_counts_reset(void)
{
	write_text(outside("counts"), "");
}

uint64_t gpu_counted(pid_t pid, const char *name)
{
	const char *start = format("%d %s ", pid, name);
	FILE *counts = fopen(outside("counts"), "re");
	uint64_t total = 0;
	char line[128];

	assert_non_null(counts);
	while (fgets(line, sizeof(line), counts))
		if (!strncmp(line, start, strlen(start)))
			total += strtoull(line + strlen(start), NULL, 10);
	fclose(counts);
	return total;
}

void gpu_kernel_copy(uint32_t device, const struct tensorfs_tensor *to,
		     const struct tensorfs_tensor *from)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW), *bytes = scratch(from->desc.size);
	CUresult (*load)(CUdevice, void *, CUdeviceptr, size_t) =
		find_symbol(library, "cuda_double_read");
	CUresult (*store)(CUdevice, CUdeviceptr, const void *, size_t) =
		find_symbol(library, "cuda_double_write");

	assert_cuda(load((CUdevice)(device - GPU0), bytes, pointer_of(from), from->desc.size));
	assert_cuda(store((CUdevice)(device - GPU0), pointer_of(to), bytes, from->desc.size));
}

static const char *failure_file(const char *symbol)
{
	return outside(format("fail.%s", symbol));
}

void gpu_break(const char *symbol, int error, pid_t pid)
{
	write_text(failure_file(symbol), format("%d 0 %d\n", error, pid));
}

void gpu_heal(const char *symbol)
{
	must(unlink(failure_file(symbol)));
}
