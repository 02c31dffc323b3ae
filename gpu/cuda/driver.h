/* The CUDA driver API, loaded at run time. Valid between tfs_gpus_open() and tfs_gpus_close(). */
#ifndef TFS_GPU_CUDA_DRIVER_H
#define TFS_GPU_CUDA_DRIVER_H

#include <cuda.h>

#include "gpu/device.h"

#define TFS_ORDINALS_MAX 64

/*
 * Symbols by their exact names, all of which exist from CUDA 12.0 on. A name without its suffix is
 * an older ABI, and what cuda.h or cuGetProcAddress would choose changes between releases.
 */
#define TFS_CUDA_SYMBOLS(X)               \
	X(cuCtxPopCurrent_v2)             \
	X(cuCtxPushCurrent_v2)            \
	X(cuCtxSynchronize)               \
	X(cuDeviceCanAccessPeer)          \
	X(cuDeviceGet)                    \
	X(cuDeviceGetAttribute)           \
	X(cuDeviceGetCount)               \
	X(cuDeviceGetName)                \
	X(cuDeviceGetPCIBusId)            \
	X(cuDeviceGetUuid_v2)             \
	X(cuDevicePrimaryCtxRelease_v2)   \
	X(cuDevicePrimaryCtxRetain)       \
	X(cuDeviceTotalMem_v2)            \
	X(cuDriverGetVersion)             \
	X(cuEventCreate)                  \
	X(cuEventDestroy_v2)              \
	X(cuEventQuery)                   \
	X(cuEventRecord)                  \
	X(cuEventSynchronize)             \
	X(cuFlushGPUDirectRDMAWrites)     \
	X(cuGetErrorName)                 \
	X(cuInit)                         \
	X(cuMemAddressFree)               \
	X(cuMemAddressReserve)            \
	X(cuMemCreate)                    \
	X(cuMemExportToShareableHandle)   \
	X(cuMemFreeHost)                  \
	X(cuMemGetAllocationGranularity)  \
	X(cuMemGetHandleForAddressRange)  \
	X(cuMemGetInfo_v2)                \
	X(cuMemHostAlloc)                 \
	X(cuMemHostRegister_v2)           \
	X(cuMemHostUnregister)            \
	X(cuMemImportFromShareableHandle) \
	X(cuMemMap)                       \
	X(cuMemRelease)                   \
	X(cuMemSetAccess)                 \
	X(cuMemUnmap)                     \
	X(cuMemcpy3DAsync_v2)             \
	X(cuMemcpy3DPeerAsync)            \
	X(cuMemcpyDtoDAsync_v2)           \
	X(cuMemcpyDtoHAsync_v2)           \
	X(cuMemcpyHtoDAsync_v2)           \
	X(cuMemcpyPeerAsync)              \
	X(cuStreamCreate)                 \
	X(cuStreamDestroy_v2)             \
	X(cuStreamIsCapturing)            \
	X(cuStreamQuery)                  \
	X(cuStreamSynchronize)            \
	X(cuThreadExchangeStreamCaptureMode)

struct tfs_cuda_api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the second is a member's name
#define TFS_CUDA_MEMBER(name) __typeof__(name) *name;
	TFS_CUDA_SYMBOLS(TFS_CUDA_MEMBER)
#undef TFS_CUDA_MEMBER

	/* NULL before CUDA 12.5 and 12.8. The second has no suffix in the driver. */
	CUresult (*cuCtxRecordEvent)(CUcontext context, CUevent event);
	CUresult (*cuMemcpy3DBatchAsync_v1)(size_t count, void *operations, size_t *failed,
					    unsigned long long flags, CUstream stream);
};

extern struct tfs_cuda_api tfs_cuda;

/* Turns a result into 0 or a negative errno, with a sentence that names `call`. */
int tfs_cuda_check(CUresult result, const char *call, struct tfs_why *why);

/* Calls the driver, and has the value 0 or a negative errno. */
#define TFS_CUDA(why, call, ...) tfs_cuda_check(tfs_cuda.call(__VA_ARGS__), #call, why)

/* 0 for an attribute that the driver does not know. */
int tfs_cuda_attribute(int gpu, CUdevice_attribute attribute);

CUcontext tfs_cuda_context(int gpu); /* which the caller holds */

/* Whether `gpu` can reach all the segments of `owner` that this process has mapped. */
bool tfs_cuda_is_granted(int gpu, int owner);

static inline CUdeviceptr tfs_cuda_pointer(const void *pointer)
{
	return (uintptr_t)pointer;
}

#endif
