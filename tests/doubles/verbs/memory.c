/*
 * Registration. The real NIC gets a CPU mapping of the CUDA double's memory, at the GPU's address.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "interposer.h"
#include "tests/doubles/cuda/backdoor.h"

static struct ibv_mr *refuse(int error)
{
	errno = error;
	return NULL;
}

static bool is_too_large(size_t length)
{
	return length > number_setting("max-region", UINT64_MAX);
}

/* The kernel pins the pages, so the mapping is not needed afterwards. */
static struct ibv_mr *register_dmabuf(struct ibv_pd *pd, uint64_t offset, size_t length,
				      uint64_t iova, int fd, unsigned access)
{
	void *bytes;
	int err = cuda_double_map_dmabuf(fd, offset, length, &bytes);

	if (err)
		return refuse(-err);

	struct ibv_mr *mr = REAL(ibv_reg_mr_iova2)(pd, bytes, length, iova, access);
	int error = errno;

	munmap(bytes, length);
	return mr ? mr : refuse(error);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
				 int fd, int access)
{
	if (applies("no-dmabuf", pd->context))
		return refuse(EOPNOTSUPP);
	if (is_too_large(length))
		return refuse(EINVAL);
	record("dmabuf %s %zu\n", pd->context->device->name, length);
	return register_dmabuf(pd, offset, length, iova, fd, (unsigned)access);
}

/* -1 unless the range is on a GPU. */
static int export_range(CUdeviceptr address, size_t length)
{
	CUcontext context;
	int device, fd = -1;

	if (cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address) ||
	    cuDevicePrimaryCtxRetain(&context, device))
		return -1;
	cuCtxPushCurrent(context);
	cuMemGetHandleForAddressRange(&fd, address, length, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
	cuCtxPopCurrent(&context);
	cuDevicePrimaryCtxRelease(device);
	return fd;
}

static struct ibv_mr *register_peer_memory(struct ibv_pd *pd, void *addr, size_t length,
					   uint64_t iova, unsigned access)
{
	int fd = export_range((uintptr_t)addr, length);

	if (fd < 0)
		return refuse(EFAULT);
	record("peermem %s %zu\n", pd->context->device->name, length);

	struct ibv_mr *mr = register_dmabuf(pd, 0, length, iova, fd, access);
	int error = errno;

	close(fd);
	return mr ? mr : refuse(error);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned int access)
{
	if (applies("no-registration", pd->context))
		return refuse(EIO);
	if (is_too_large(length))
		return refuse(EINVAL);

	struct ibv_mr *mr = REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);

	if (!mr && errno == EFAULT && applies("peermem", pd->context))
		return register_peer_memory(pd, addr, length, iova, access);
	return mr;
}
