#include "gpu/cuda/driver.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

#include "common/loader.h"

#define OLDEST_DRIVER 12000
#define MPS_ENABLED ((CUdevice_attribute)133) /* known from CUDA 12.3 on */
#define SYMBOL(name) TFS_SYMBOL(struct tfs_cuda_api, name)

struct tfs_cuda_api tfs_cuda;

static struct {
	pthread_mutex_t lock;
	bool is_loaded; /* lock */
	unsigned users; /* lock */
} driver = { .lock = PTHREAD_MUTEX_INITIALIZER };

static int errno_of(CUresult result)
{
	switch (result) {
	case CUDA_ERROR_OUT_OF_MEMORY:
		return -ENOSPC;
	case CUDA_ERROR_NO_DEVICE:
	case CUDA_ERROR_DEVICE_UNAVAILABLE:
	case CUDA_ERROR_INVALID_DEVICE:
	case CUDA_ERROR_NOT_INITIALIZED:
		return -ENODEV;
	default:
		return -EIO;
	}
}

static const char *advice_for(CUresult result)
{
	switch (result) {
	case CUDA_ERROR_OUT_OF_MEMORY:
		return "; free some GPU memory, or remove steps that are finished";
	case CUDA_ERROR_NOT_INITIALIZED:
		return "; CUDA does not survive fork, so spawn this process instead";
	case CUDA_ERROR_DEVICE_UNAVAILABLE:
		return "; the GPU is in exclusive-process mode, and another process has it";
	case CUDA_ERROR_NOT_PERMITTED:
		return "; in an NVLink fabric, both nodes need the same IMEX channel";
	case CUDA_ERROR_ECC_UNCORRECTABLE:
	case CUDA_ERROR_ILLEGAL_ADDRESS:
	case CUDA_ERROR_LAUNCH_FAILED:
		return "; this process cannot use the GPU again until it is restarted";
	default:
		return "";
	}
}

int tfs_cuda_check(CUresult result, const char *call, struct tfs_why *why)
{
	const char *name = NULL;

	if (result == CUDA_SUCCESS)
		return 0;
	tfs_cuda.cuGetErrorName(result, &name);
	return tfs_fail(why, errno_of(result), "%s failed with %s (%d)%s", call,
			name ? name : "an unknown error", (int)result, advice_for(result));
}

static int load_symbols(struct tfs_why *why)
{
	static const struct tfs_symbol symbols[] = {
		{ "cuCtxRecordEvent", offsetof(struct tfs_cuda_api, cuCtxRecordEvent),
		  .is_optional = true },
		{ "cuMemcpy3DBatchAsync", offsetof(struct tfs_cuda_api, cuMemcpy3DBatchAsync_v1),
		  .is_optional = true },
		TFS_CUDA_SYMBOLS(SYMBOL)
	};
	struct tfs_why cause;
	int err = tfs_library_load("libcuda.so.1", symbols, TFS_COUNT(symbols), &tfs_cuda, &cause);

	if (err == -ENOENT)
		return tfs_fail(why, -ENODEV, "no NVIDIA driver is installed (%s)", cause.text);
	if (err)
		return tfs_fail(why, -ENODEV, "%s; install an NVIDIA driver for CUDA 12 or later",
				cause.text);
	return 0;
}

static int load(struct tfs_why *why)
{
	int version = 0;

	if (load_symbols(why) || TFS_CUDA(why, cuDriverGetVersion, &version))
		return -ENODEV;
	if (version < OLDEST_DRIVER)
		return tfs_fail(
			why, -ENODEV,
			"the NVIDIA driver is for CUDA %d.%d; install one for CUDA 12 or later",
			version / 1000, version % 1000 / 10);
	if (TFS_CUDA(why, cuInit, 0))
		return -ENODEV;
	driver.is_loaded = true;
	return 0;
}

int tfs_gpus_open(int *count, struct tfs_why *why)
{
	pthread_mutex_lock(&driver.lock);

	int err = driver.is_loaded ? 0 : load(why);

	if (!err)
		err = TFS_CUDA(why, cuDeviceGetCount, count);
	if (!err) {
		*count = (int)tfs_min((uint64_t)*count, TFS_ORDINALS_MAX);
		driver.users++;
	}
	pthread_mutex_unlock(&driver.lock);
	return err;
}

void tfs_gpus_close(void)
{
	pthread_mutex_lock(&driver.lock);
	driver.users--;
	for (int gpu = 0; !driver.users && gpu < TFS_ORDINALS_MAX; gpu++)
		tfs_gpu_give_back(gpu);
	pthread_mutex_unlock(&driver.lock);
}

int tfs_cuda_attribute(int gpu, CUdevice_attribute attribute)
{
	CUdevice device;
	int value;

	if (TFS_CUDA(NULL, cuDeviceGet, &device, gpu) ||
	    TFS_CUDA(NULL, cuDeviceGetAttribute, &value, attribute, device))
		return 0;
	return value;
}

bool tfs_gpu_can_access(int gpu, int owner)
{
	CUdevice device, owning;
	int answer;

	return gpu == owner ||
	       (!TFS_CUDA(NULL, cuDeviceGet, &device, gpu) &&
		!TFS_CUDA(NULL, cuDeviceGet, &owning, owner) &&
		!TFS_CUDA(NULL, cuDeviceCanAccessPeer, &answer, device, owning) && answer);
}

static enum tfs_gpu_mode mode_of(int gpu)
{
	int mode = tfs_cuda_attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE);

	if (mode == CU_COMPUTEMODE_PROHIBITED)
		return TFS_GPU_PROHIBITED;
	if (tfs_cuda_attribute(gpu, MPS_ENABLED))
		return TFS_GPU_UNDER_MPS;
	return mode == CU_COMPUTEMODE_DEFAULT ? TFS_GPU_SHARED : TFS_GPU_EXCLUSIVE;
}

int tfs_gpu_describe(int gpu, struct tfs_gpu_info *info, struct tfs_why *why)
{
	CUdevice device;
	CUuuid uuid;
	size_t memory;

	*info = (struct tfs_gpu_info){ .ordinal = gpu };
	if (TFS_CUDA(why, cuDeviceGet, &device, gpu) ||
	    TFS_CUDA(why, cuDeviceGetUuid_v2, &uuid, device) ||
	    TFS_CUDA(why, cuDeviceTotalMem_v2, &memory, device) ||
	    TFS_CUDA(why, cuDeviceGetName, info->name, sizeof(info->name), device) ||
	    TFS_CUDA(why, cuDeviceGetPCIBusId, info->pci_address, sizeof(info->pci_address),
		     device))
		return -ENODEV;
	memcpy(info->uuid, uuid.bytes, sizeof(info->uuid));
	info->memory = memory;
	info->major =
		(uint8_t)tfs_cuda_attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
	info->minor =
		(uint8_t)tfs_cuda_attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
	info->mode = mode_of(gpu);
	info->is_mig = strstr(info->name, " MIG ");
	info->can_share =
		tfs_cuda_attribute(gpu, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) &&
		tfs_cuda_attribute(gpu,
				   CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
	return 0;
}
