/* GPU memory straight from the driver, so that the baseline owes nothing to tensorfs. */
#include <stdio.h>

#include "tools/bench/case.h"

#if TFS_HAVE_CUDA

#include <cuda.h>
#include <dlfcn.h>

/* Written only by tfs_bench_cuda_open(). */
static struct {
	void *library;
	struct gpu {
		CUdevice device;
		CUcontext context;
	} gpus[TENSORFS_GPUS_MAX], *current;
	CUresult (*init)(unsigned int flags);
	CUresult (*get_error_name)(CUresult result, const char **name);
	CUresult (*count_devices)(int *count);
	CUresult (*get_device)(CUdevice *device, int ordinal);
	CUresult (*retain_context)(CUcontext *context, CUdevice device);
	CUresult (*release_context)(CUdevice device);
	CUresult (*set_context)(CUcontext context);
	CUresult (*synchronize)(CUstream stream);
	CUresult (*allocate)(CUdeviceptr *data, size_t size);
	CUresult (*release)(CUdeviceptr data);
	CUresult (*copy)(CUdeviceptr to, CUdeviceptr from, size_t size);
	CUresult (*upload)(CUdeviceptr to, const void *host, size_t size);
	CUresult (*download)(void *host, CUdeviceptr from, size_t size);
	__typeof__(cuMemGetHandleForAddressRange) *export_range;
} cuda;

static void require(CUresult result, const char *action)
{
	const char *name = NULL;

	if (result == CUDA_SUCCESS)
		return;
	cuda.get_error_name(result, &name);
	tfs_bench_fail("cannot %s: %s", action, name ? name : "unknown CUDA error");
}

static void enter_context(void)
{
	require(cuda.set_context(cuda.current->context), "use the GPU");
}

/* Copies to a device may return before they are done. */
static void finish_copy(CUresult started)
{
	require(started, "copy GPU memory");
	require(cuda.synchronize(NULL), "finish a GPU copy");
}

static void *cuda_allocate(size_t size)
{
	CUdeviceptr data;

	enter_context();
	require(cuda.allocate(&data, size), "allocate GPU memory");
	return (void *)data;
}

static void cuda_release(void *data)
{
	enter_context();
	require(cuda.release((CUdeviceptr)data), "free GPU memory");
}

static void cuda_copy(void *to, const void *from, size_t size)
{
	enter_context();
	finish_copy(cuda.copy((CUdeviceptr)to, (CUdeviceptr)from, size));
}

static void cuda_upload(void *to, const void *host, size_t size)
{
	enter_context();
	finish_copy(cuda.upload((CUdeviceptr)to, host, size));
}

static void cuda_download(void *host, const void *from, size_t size)
{
	enter_context();
	require(cuda.download(host, (CUdeviceptr)from, size), "read GPU memory");
}

static void cuda_close(void)
{
	for (const struct gpu *gpu = cuda.gpus; gpu < cuda.gpus + TFS_COUNT(cuda.gpus); gpu++)
		if (gpu->context)
			require(cuda.release_context(gpu->device), "release the GPU");
}

static const struct tfs_bench_memory cuda_memory = {
	.copy_name = "device-copy",
	.allocate = cuda_allocate,
	.release = cuda_release,
	.copy = cuda_copy,
	.upload = cuda_upload,
	.download = cuda_download,
	.close = cuda_close,
};

static void *find_symbol(const char *name)
{
	void *symbol = dlsym(cuda.library, name);

	if (!symbol)
		tfs_bench_fail("the CUDA driver lacks %s; it must be for CUDA 12 or later", name);
	return symbol;
}

static void load_driver(void)
{
	cuda.library = dlopen("libcuda.so.1", RTLD_NOW);
	if (!cuda.library)
		tfs_bench_fail("--device cuda needs NVIDIA's driver: %s", dlerror());
	cuda.init = find_symbol("cuInit");
	cuda.get_error_name = find_symbol("cuGetErrorName");
	cuda.count_devices = find_symbol("cuDeviceGetCount");
	cuda.export_range = dlsym(cuda.library, "cuMemGetHandleForAddressRange");
	cuda.get_device = find_symbol("cuDeviceGet");
	cuda.retain_context = find_symbol("cuDevicePrimaryCtxRetain");
	cuda.release_context = find_symbol("cuDevicePrimaryCtxRelease_v2");
	cuda.set_context = find_symbol("cuCtxSetCurrent");
	cuda.synchronize = find_symbol("cuStreamSynchronize");
	cuda.allocate = find_symbol("cuMemAlloc_v2");
	cuda.release = find_symbol("cuMemFree_v2");
	cuda.copy = find_symbol("cuMemcpyDtoD_v2");
	cuda.upload = find_symbol("cuMemcpyHtoD_v2");
	cuda.download = find_symbol("cuMemcpyDtoH_v2");
}

const struct tfs_bench_memory *tfs_bench_cuda_open(int ordinal)
{
	if (ordinal >= TENSORFS_GPUS_MAX)
		tfs_bench_fail("there is no GPU %d", ordinal);
	struct gpu *gpu = cuda.current = &cuda.gpus[ordinal];

	if (!gpu->context) {
		load_driver();
		require(cuda.init(0), "start CUDA");
		require(cuda.get_device(&gpu->device, ordinal), "find that GPU");
		require(cuda.retain_context(&gpu->context, gpu->device), "open that GPU");
	}
	enter_context();
	return &cuda_memory;
}

void tfs_bench_cuda_finish(void)
{
	enter_context();
	require(cuda.synchronize(NULL), "finish the GPU's work");
}

int tfs_bench_cuda_export(void *data, size_t size)
{
	int fd = -1;

	enter_context();
	if (!cuda.export_range ||
	    cuda.export_range(&fd, (CUdeviceptr)data, size, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0))
		return -1;
	return fd;
}

void tfs_bench_cuda_probe(struct tfs_bench_host *host)
{
	const char *name = NULL;
	CUresult result;

	if (!dlopen("libcuda.so.1", RTLD_NOW)) {
		snprintf(host->no_gpu, sizeof(host->no_gpu), "no NVIDIA driver: %s", dlerror());
		return;
	}
	load_driver();
	host->gpu_is_double = dlsym(cuda.library, "cuda_double_read");
	result = cuda.init(0);
	if (result == CUDA_SUCCESS)
		result = cuda.count_devices(&host->gpu_count);
	if (result == CUDA_SUCCESS && host->gpu_count > 0)
		return;
	cuda.get_error_name(result == CUDA_SUCCESS ? CUDA_ERROR_NO_DEVICE : result, &name);
	snprintf(host->no_gpu, sizeof(host->no_gpu), "CUDA does not start: %s",
		 name ? name : "unknown error");
}

#else

const struct tfs_bench_memory *tfs_bench_cuda_open(int ordinal)
{
	tfs_bench_fail("this build left GPU support out");
}

int tfs_bench_cuda_export(void *data, size_t size)
{
	return -1;
}

void tfs_bench_cuda_probe(struct tfs_bench_host *host)
{
	snprintf(host->no_gpu, sizeof(host->no_gpu), "this build left GPU support out");
}

#endif
