/* The operations of one group, which occupy their stream together. Everything needs the lock. */
#ifndef TFS_DOUBLES_NCCL_KERNEL_H
#define TFS_DOUBLES_NCCL_KERNEL_H

#include <stdint.h>

#include "comm.h"

enum direction {
	SENDS,
	RECEIVES
};

struct operation {
	CUdeviceptr buffer;
	size_t size;
};

/* A rank's operations of one direction, in a form that the other can compare with its own. */
struct summary {
	uint64_t count, size, digest;
};

struct flow {
	struct operation *operations;
	struct summary summary;
	size_t index, offset; /* of the next byte */
	uint64_t moved;
};

struct kernel {
	struct kernel *next;
	struct ncclComm *comm; /* NULL once that is aborted */
	CUdevice device;
	CUstream stream;
	struct flow flows[2];
	bool is_launched, has_announced, has_matched, has_lost_peer;
};

struct kernel *kernel_create(struct ncclComm *comm, CUstream stream);
void kernel_add(struct kernel *kernel, enum direction direction, struct operation operation,
		ncclDataType_t type);
void kernel_destroy(struct kernel *kernel);

/* Hands it to its communicator, which puts it on the stream only at kernel_launch(). */
void kernel_submit(struct kernel *kernel);
ncclResult_t kernel_launch(struct ncclComm *comm);
void kernels_abort(struct ncclComm *comm);

/* group.c: for the calling thread */
bool group_is_open(void);

#endif
