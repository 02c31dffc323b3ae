/*
 * GPUDirect RDMA. A dma-buf is played by a Unix socket that holds one unread message: a list of
 * extents, with the descriptor of each one's memory. Like the real thing it keeps the memory alive
 * until it is closed, and can be duplicated or passed on. Mapping it peeks at the message.
 */
#include <errno.h>
#include <stdalign.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "backdoor.h"
#include "call.h"
#include "space.h"

#define MAGIC 0x2166756261616d64ULL
/* The most descriptors that Linux passes in one message. */
#define MAX_EXTENTS 253

struct layout {
	uint64_t magic;
	uint64_t size;
	size_t count;
	/* Ranges of the memfds. */
	struct range extents[MAX_EXTENTS];
};

struct dmabuf {
	struct layout layout;
	int fds[MAX_EXTENTS];
};

struct message {
	struct msghdr header;
	struct iovec body;
	alignas(struct cmsghdr) char control[CMSG_SPACE(MAX_EXTENTS * sizeof(int))];
};

static void message_init(struct message *message, struct layout *layout, size_t fd_count)
{
	memset(message, 0, sizeof(*message));
	message->body = (struct iovec){ layout, sizeof(*layout) };
	message->header.msg_iov = &message->body;
	message->header.msg_iovlen = 1;
	message->header.msg_control = message->control;
	message->header.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
}

static CUresult pack(struct dmabuf *dmabuf, int *fd)
{
	size_t fds_size = dmabuf->layout.count * sizeof(int);
	struct message message;
	struct cmsghdr *rights = (struct cmsghdr *)message.control;
	ssize_t sent;
	int ends[2];

	message_init(&message, &dmabuf->layout, dmabuf->layout.count);
	rights->cmsg_len = CMSG_LEN(fds_size);
	rights->cmsg_level = SOL_SOCKET;
	rights->cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(rights), dmabuf->fds, fds_size);
	if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends) != 0)
		return CUDA_ERROR_OPERATING_SYSTEM;
	sent = sendmsg(ends[0], &message.header, 0);
	close(ends[0]);
	if (sent < 0) {
		close(ends[1]);
		return CUDA_ERROR_OPERATING_SYSTEM;
	}
	*fd = ends[1];
	return CUDA_SUCCESS;
}

static CUresult check_exportable(const struct backing *backing, const struct backing *first)
{
	if (backing->device != first->device ||
	    backing->traits.exportable != first->traits.exportable)
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "the range spans memory of different devices or properties");
	if (backing->traits.rdma_capable)
		return CUDA_SUCCESS;
	if (!machine.attributes[CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED])
		return CUDA_ERROR_NOT_SUPPORTED;
	return violation(CUDA_ERROR_INVALID_VALUE, "the memory is not gpuDirectRDMACapable");
}

static CUresult list_extents(struct range range, struct dmabuf *dmabuf)
{
	const struct mapping *first = registry_find(KIND_MAPPING, range.start);
	struct layout *layout = &dmabuf->layout;

	while (layout->size < range.size) {
		uint64_t at = range.start + layout->size;
		const struct mapping *mapping = registry_find(KIND_MAPPING, at);
		uint64_t offset = at - mapping->object.range.start;
		uint64_t size = smaller(range_end(mapping->object.range), range_end(range)) - at;
		CUresult result = check_exportable(mapping->backing, first->backing);

		if (result)
			return result;
		if (layout->count == MAX_EXTENTS)
			return violation(CUDA_ERROR_NOT_SUPPORTED,
					 "the double's dma-bufs span %d handles at most",
					 MAX_EXTENTS);
		/* The NIC bypasses the double, so the junk cannot wait for first use. */
		backing_bytes(mapping->backing, offset, size);
		dmabuf->fds[layout->count] = mapping->backing->fd;
		layout->extents[layout->count++] =
			(struct range){ BACKING_HEADER_SIZE + offset, size };
		layout->size += size;
	}
	return CUDA_SUCCESS;
}

static CUresult export(struct range range, CUmemRangeHandleType type, unsigned long long flags,
		       int *fd)
{
	struct dmabuf dmabuf = { .layout.magic = MAGIC };
	uint64_t page_size = (uint64_t)getpagesize();
	CUresult result;

	if (!fd)
		return violation_null_output();
	if (type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD)
		return violation(CUDA_ERROR_INVALID_VALUE, "unknown handle type %d", (int)type);
	if (!range.size || range.start % page_size || range.size % page_size)
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "address and size must be multiples of the host's page size");
	/* Not a violation: the PCIE mapping flag is legal, and may be refused. */
	if (flags)
		return CUDA_ERROR_NOT_SUPPORTED;
	result = machine_require(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED);
	if (!result)
		result = space_check_mapped(range);
	if (!result)
		result = list_extents(range, &dmabuf);
	return result ? result : pack(&dmabuf, fd);
}

CUresult cuMemGetHandleForAddressRange(void *fd, CUdeviceptr address, size_t size,
				       CUmemRangeHandleType type, unsigned long long flags)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT);
	struct range range = { address, size };

	return call_end(refusal ? refusal : export(range, type, flags, fd));
}

static CUresult flush(CUflushGPUDirectRDMAWritesTarget target,
		      CUflushGPUDirectRDMAWritesScope scope)
{
	if (target != CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX ||
	    (scope != CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER &&
	     scope != CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES))
		return violation(CUDA_ERROR_INVALID_VALUE, "unknown target or scope");
	if (!(machine.attributes[CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS] &
	      CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST))
		return violation(CUDA_ERROR_NOT_SUPPORTED, "needs bit 0 of device attribute 117");
	return CUDA_SUCCESS;
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target,
				    CUflushGPUDirectRDMAWritesScope scope)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT);

	return call_end(refusal ? refusal : flush(target, scope));
}

/* Returns how many descriptors came, which the caller must close. */
static size_t peek(int fd, struct dmabuf *dmabuf)
{
	const struct cmsghdr *rights;
	struct message message;
	size_t fds_size;

	message_init(&message, &dmabuf->layout, MAX_EXTENTS);
	if (recvmsg(fd, &message.header, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0)
		return 0;
	rights = CMSG_FIRSTHDR(&message.header);
	if (!rights || rights->cmsg_type != SCM_RIGHTS)
		return 0;
	fds_size = rights->cmsg_len - CMSG_LEN(0);
	memcpy(dmabuf->fds, CMSG_DATA(rights), fds_size);
	return fds_size / sizeof(int);
}

static int map_extents(const struct dmabuf *dmabuf, struct range wanted, char *window)
{
	uint64_t start = 0;

	for (size_t i = 0; i < dmabuf->layout.count; i++) {
		struct range extent = dmabuf->layout.extents[i];
		uint64_t from = start > wanted.start ? start : wanted.start;
		uint64_t to = smaller(start + extent.size, range_end(wanted));

		if (from < to &&
		    mmap(window + (from - wanted.start), to - from, PROT_READ | PROT_WRITE,
			 MAP_SHARED | MAP_FIXED, dmabuf->fds[i],
			 (off_t)(extent.start + from - start)) == MAP_FAILED)
			return -errno;
		start += extent.size;
	}
	return 0;
}

static int map_range(const struct dmabuf *dmabuf, struct range wanted, void **bytes)
{
	void *window;
	int err;

	if (wanted.start > dmabuf->layout.size || wanted.size > dmabuf->layout.size - wanted.start)
		return -EINVAL;
	window = mmap(NULL, wanted.size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (window == MAP_FAILED)
		return -errno;
	err = map_extents(dmabuf, wanted, window);
	if (err) {
		munmap(window, wanted.size);
		return err;
	}
	*bytes = window;
	return 0;
}

int cuda_double_map_dmabuf(int fd, size_t offset, size_t size, void **bytes)
{
	struct dmabuf dmabuf = { 0 };
	size_t count = peek(fd, &dmabuf);
	int err = -EBADF;

	if (dmabuf.layout.magic == MAGIC && dmabuf.layout.count == count)
		err = map_range(&dmabuf, (struct range){ offset, size }, bytes);
	for (size_t i = 0; i < count; i++)
		close(dmabuf.fds[i]);
	return err;
}
