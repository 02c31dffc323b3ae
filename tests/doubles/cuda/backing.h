/*
 * The bytes behind device memory: a memfd, so that it crosses processes as a descriptor. It is
 * mapped at an address that the caller never learns, which is why device pointers fault.
 */
#ifndef TFS_DOUBLES_CUDA_BACKING_H
#define TFS_DOUBLES_CUDA_BACKING_H

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

#define JUNK 0xdb

/* The file opens with a sparse header of this size; the memory's bytes follow. */
#define BACKING_HEADER_SIZE (2ULL << 20)

/* In place of a device: the memory was imported by a fabric handle. */
#define IN_FABRIC (-2)

struct backing_traits {
	uint64_t size;
	bool exportable, by_fabric;
	bool rdma_capable;
};

struct backing {
	struct backing_traits traits;
	CUdevice device;
	int fd;
	struct claim *claim;
	unsigned references;
	struct backing_header *header;
};

CUresult backing_create(CUdevice device, struct backing_traits traits, struct backing **backing);
/* The caller keeps fd. */
CUresult backing_import(int fd, bool by_fabric, struct backing **backing);
void backing_unref(struct backing *backing);

/* Where the CPU finds that range, with junk in whatever nobody has written. Needs no lock. */
unsigned char *backing_bytes(const struct backing *backing, uint64_t offset, uint64_t size);

#endif
