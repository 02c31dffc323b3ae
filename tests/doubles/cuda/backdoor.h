/*
 * What the hardware can do and the driver API cannot: for other doubles that stand in for a kernel
 * or a NIC. Any thread may call these, with or without a context. They cannot be made to fail.
 */
#ifndef TFS_DOUBLES_CUDA_BACKDOOR_H
#define TFS_DOUBLES_CUDA_BACKDOOR_H

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>

/* In place of a device: whichever one the memory lies on. */
#define CUDA_DOUBLE_OWNER (-1)

/*
 * Touch device memory at once, as a kernel on device would. A range that is not wholly mapped, or
 * that the device may not access, is a violation and the sticky CUDA_ERROR_ILLEGAL_ADDRESS.
 */
CUresult cuda_double_read(CUdevice device, void *to, CUdeviceptr from, size_t size);
CUresult cuda_double_write(CUdevice device, CUdeviceptr to, const void *from, size_t size);

/*
 * Queues an operation that holds up the stream until poll returns true. Once the operation heads
 * its stream, poll runs in the threads that wait or query, one at a time, and never after a sticky
 * error. It must not block, and of this library it may call only the two functions above. Only a
 * default stream needs a current context.
 */
CUresult cuda_double_enqueue(CUstream stream, bool (*poll)(void *argument), void *argument);

/*
 * Maps size bytes of a descriptor from cuMemGetHandleForAddressRange, from offset on, for the CPU
 * to read and write. The offset is a multiple of the page size. The memory stays alive until the
 * caller unmaps it with munmap. Returns 0, -EBADF if fd is no such descriptor, -EINVAL if the range
 * lies outside it, or the negative errno of mmap.
 */
int cuda_double_map_dmabuf(int fd, size_t offset, size_t size, void **bytes);

#endif
