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
	struct collective *collective; /* or NULL; its output is then the one receive */
	bool is_launched, has_announced, has_matched, has_lost_peer;
};

struct kernel *kernel_create(struct ncclComm *comm, CUstream stream);
void kernel_add(struct kernel *kernel, enum direction direction, struct operation operation,
		ncclDataType_t type);
void kernel_destroy(struct kernel *kernel);

/* Takes what send() or recv() gave, and notes a lost peer. */
bool kernel_went_through(struct kernel *kernel, ssize_t size);

/* Hands it to its communicator, which puts it on the stream only at kernel_launch(). */
void kernel_submit(struct kernel *kernel);
ncclResult_t kernel_launch(struct ncclComm *comm);
void kernels_abort(struct ncclComm *comm);

/* collective.c */
struct collective_call {
	enum {
		BROADCAST,
		ALL_GATHER,
		ALL_REDUCE
	} kind;
	const void *from;
	void *to;
	size_t count;
	ncclDataType_t type;
	int choice; /* the root, or the reduction */
};

struct collective *collective_create(const struct ncclComm *comm,
				     const struct collective_call *call);
bool collective_step(struct kernel *kernel); /* returns whether it has ended */

/* reduce.c */
size_t type_size(ncclDataType_t type); /* 0 for one that the double does not know */
void reduce(void *into, const void *from, size_t count, ncclDataType_t type, ncclRedOp_t op);

/* group.c: for the calling thread */
bool group_is_open(void);

#endif
