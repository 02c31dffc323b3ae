/* Memory that leaves the process, or the driver, as a descriptor. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "scenario.h"

#define INVALID CUDA_ERROR_INVALID_VALUE
#define POSIX_FD CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

static int channel[2];

static void send_fd(int fd)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = { 0 };
	struct msghdr message = { .msg_control = control, .msg_controllen = sizeof(control) };
	struct cmsghdr *rights = (struct cmsghdr *)control;

	rights->cmsg_len = CMSG_LEN(sizeof(fd));
	rights->cmsg_level = SOL_SOCKET;
	rights->cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
	assert_int_equal(sendmsg(channel[0], &message, 0), 0);
}

static int receive_fd(void)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = { 0 };
	struct msghdr message = { .msg_control = control, .msg_controllen = sizeof(control) };
	int fd;

	assert_int_equal(recvmsg(channel[1], &message, 0), 0);
	memcpy(&fd, CMSG_DATA((struct cmsghdr *)control), sizeof(fd));
	return fd;
}

static CUresult import(int fd, CUmemGenericAllocationHandle *handle)
{
	return cuMemImportFromShareableHandle(handle, (void *)(uintptr_t)fd, POSIX_FD);
}

static CUdeviceptr map_writable(CUmemGenericAllocationHandle handle, CUdevice device)
{
	CUdeviceptr address = new_reservation(UNIT);

	assert_ok(cuMemMap(address, UNIT, 0, handle, 0));
	grant(address, UNIT, device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
	return address;
}

static void export_from_second_board(void)
{
	CUmemGenericAllocationHandle handle;
	int fd;

	use_device(1);
	handle = new_handle(1, UNIT);
	assert_ok(cuda_double_write(1, map_writable(handle, 1), "x", 1));
	assert_ok(cuMemExportToShareableHandle(&fd, handle, POSIX_FD, 0));
	send_fd(fd);
}

static int fd_from_ended_exporter(void)
{
	assert_ok(socketpair(AF_UNIX, SOCK_DGRAM, 0, channel));
	assert_int_equal(child_wait(child_start(export_from_second_board)), 0);
	return receive_fd();
}

static void export_outlives_its_process_and_is_shared(void)
{
	int fd = fd_from_ended_exporter();
	CUmemGenericAllocationHandle handles[2];
	CUdeviceptr first;
	CUdeviceptr second;
	int device;

	setenv("CUDA_VISIBLE_DEVICES", "1", 1);
	use_device(0);
	assert_ok(import(fd, &handles[0]));
	assert_ok(import(fd, &handles[1]));
	close(fd);
	first = map_writable(handles[0], 0);
	second = map_writable(handles[1], 0);
	assert_ok(cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, first));
	assert_int_equal(device, 0);
	assert_int_equal(peek(first), 'x');
	assert_ok(cuda_double_write(0, first + UNIT - 1, "y", 1));
	assert_int_equal(peek(second + UNIT - 1), 'y');
}

static void memory_of_a_hidden_device_cannot_be_imported(void)
{
	int fd = fd_from_ended_exporter();
	CUmemGenericAllocationHandle handle;

	setenv("CUDA_VISIBLE_DEVICES", "0", 1);
	use_device(0);
	assert_int_equal(import(fd, &handle), CUDA_ERROR_INVALID_DEVICE);
}

static void export_and_import_check_their_arguments(void)
{
	CUmemAllocationProp properties = shareable_on(0);
	CUmemGenericAllocationHandle handle;
	int fd = memfd_create("not-exported", MFD_CLOEXEC);

	assert_ok(cuInit(0));
	assert_violation(import(fd, &handle), INVALID, "not an exported descriptor");
	assert_violation(cuMemImportFromShareableHandle(&handle, &fd, POSIX_FD), INVALID, "value");
	properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_NONE;
	assert_ok(cuMemCreate(&handle, UNIT, &properties, 0));
	assert_violation(cuMemExportToShareableHandle(&fd, handle, POSIX_FD, 0), INVALID,
			 "not requested");
}

static CUresult export_dmabuf(CUdeviceptr address, size_t size, int *fd)
{
	return cuMemGetHandleForAddressRange(fd, address, size, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD,
					     0);
}

static void dmabuf_maps_the_right_bytes_and_keeps_them_alive(void)
{
	size_t page = (size_t)getpagesize();
	CUdeviceptr window;
	unsigned char *bytes;
	void *mapped;
	int fd;

	use_device(0);
	window = new_window(0, 2);
	assert_ok(cuda_double_write(0, window + UNIT - 1, "ab", 2));
	assert_ok(export_dmabuf(window + UNIT - 2 * page, 4 * page, &fd));
	assert_ok(cuda_double_map_dmabuf(fd, page, 2 * page, &mapped));
	bytes = mapped;
	assert_memory_equal(bytes + page - 1, "ab", 2);
	assert_int_equal(bytes[0], JUNK_BYTE);
	bytes[page + 1] = 'c';
	assert_int_equal(peek(window + UNIT + 1), 'c');

	assert_ok(munmap(mapped, 2 * page));
	assert_ok(cuMemUnmap(window, 2 * UNIT));
	assert_ok(cuda_double_map_dmabuf(fd, 2 * page, 2, &mapped));
	assert_memory_equal(mapped, "bc", 2);
	assert_int_equal(cuda_double_map_dmabuf(fd, page, 4 * page, &mapped), -EINVAL);
	assert_int_equal(cuda_double_map_dmabuf(-1, 0, page, &mapped), -EBADF);
}

static void dmabuf_needs_an_aligned_mapped_uniform_range(void)
{
	CUmemAllocationProp properties = shareable_on(0);
	CUmemGenericAllocationHandle handle;
	CUdeviceptr window;
	int fd;

	use_device(0);
	window = new_window(0, 2);
	assert_violation(export_dmabuf(window + 256, UNIT, &fd), INVALID, "page size");
	assert_ok(cuMemUnmap(window + UNIT, UNIT));
	assert_violation(export_dmabuf(window, 2 * UNIT, &fd), INVALID, "not mapped");
	assert_ok(cuMemMap(window + UNIT, UNIT, 0, new_handle(1, UNIT), 0));
	assert_violation(export_dmabuf(window, 2 * UNIT, &fd), INVALID, "different devices");
	properties.allocFlags.gpuDirectRDMACapable = 0;
	assert_ok(cuMemCreate(&handle, UNIT, &properties, 0));
	assert_violation(export_dmabuf(map_writable(handle, 0), UNIT, &fd), INVALID, "RDMACapable");
}

static CUresult flush(void)
{
	return cuFlushGPUDirectRDMAWrites(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
					  CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES);
}

static void flush_needs_a_context(void)
{
	assert_ok(cuInit(0));
	assert_violation(flush(), CUDA_ERROR_INVALID_CONTEXT, "no current context");
	use_device(0);
	assert_ok(flush());
}

static void rdma_calls_need_their_attributes(void)
{
	int fd;

	setenv("CUDA_DOUBLE_ATTRIBUTES", "117=2,124=0", 1);
	use_device(0);
	assert_violation(export_dmabuf(new_window(0, 1), UNIT, &fd), CUDA_ERROR_NOT_SUPPORTED,
			 "attribute 124");
	assert_violation(flush(), CUDA_ERROR_NOT_SUPPORTED, "attribute 117");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENARIO(export_outlives_its_process_and_is_shared),
		SCENARIO(memory_of_a_hidden_device_cannot_be_imported),
		SCENARIO(export_and_import_check_their_arguments),
		SCENARIO(dmabuf_maps_the_right_bytes_and_keeps_them_alive),
		SCENARIO(dmabuf_needs_an_aligned_mapped_uniform_range),
		SCENARIO(flush_needs_a_context),
		SCENARIO(rdma_calls_need_their_attributes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
