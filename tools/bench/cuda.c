/* GPU memory straight from the driver, so that the baseline owes nothing to tensorfs. */
#include <stdio.h>

#include "tools/bench/case.h"

#if TFS_HAVE_CUDA

#include <cuda.h>

#include "common/loader.h"

/* Written only by tfs_bench_cuda_open(). */
static struct api {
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
	__typeof__(cuMemGetHandleForAddressRange) *export_range; /* or NULL */
	void (*double_only)(void);				 /* NULL in NVIDIA's driver */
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

static int load_driver(struct tfs_why *why)
{
	static const struct tfs_symbol symbols[] = {
		{ "cuInit", offsetof(struct api, init) },
		{ "cuGetErrorName", offsetof(struct api, get_error_name) },
		{ "cuDeviceGetCount", offsetof(struct api, count_devices) },
		{ "cuDeviceGet", offsetof(struct api, get_device) },
		{ "cuDevicePrimaryCtxRetain", offsetof(struct api, retain_context) },
		{ "cuDevicePrimaryCtxRelease_v2", offsetof(struct api, release_context) },
		{ "cuCtxSetCurrent", offsetof(struct api, set_context) },
		{ "cuStreamSynchronize", offsetof(struct api, synchronize) },
		{ "cuMemAlloc_v2", offsetof(struct api, allocate) },
		{ "cuMemFree_v2", offsetof(struct api, release) },
		{ "cuMemcpyDtoD_v2", offsetof(struct api, copy) },
		{ "cuMemcpyHtoD_v2", offsetof(struct api, upload) },
		{ "cuMemcpyDtoH_v2", offsetof(struct api, download) },
		{ "cuMemGetHandleForAddressRange", offsetof(struct api, export_range),
		  .is_optional = true },
		{ "cuda_double_read", offsetof(struct api, double_only), .is_optional = true },
	};

	return tfs_library_load("libcuda.so.1", symbols, TFS_COUNT(symbols), &cuda, why);
}

const struct tfs_bench_memory *tfs_bench_cuda_open(int ordinal)
{
	if (ordinal >= TENSORFS_GPUS_MAX)
		tfs_bench_fail("there is no GPU %d", ordinal);
	struct gpu *gpu = cuda.current = &cuda.gpus[ordinal];

	if (!gpu->context) {
		struct tfs_why why;

		if (load_driver(&why))
			tfs_bench_fail(
				"--device cuda needs NVIDIA's driver for CUDA 12 or later: %s",
				why.text);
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
	struct tfs_why why;
	CUresult result;

	if (load_driver(&why)) {
		snprintf(host->no_gpu, sizeof(host->no_gpu), "no NVIDIA driver: %s", why.text);
		return;
	}
	host->gpu_is_double = cuda.double_only;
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
