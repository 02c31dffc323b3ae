/* Sends and receives gather in their thread's group, which launches at its outermost end. */
#include <unistd.h>

#include "kernel.h"

/* nccl.h declares these with empty parentheses, which in C is no prototype. */
// NOLINTBEGIN(readability-redundant-declaration)
ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);
// NOLINTEND(readability-redundant-declaration)

static _Thread_local struct {
	unsigned depth;
	struct kernel *kernel;
	ncclResult_t error;
} group;

bool group_is_open(void)
{
	return group.depth;
}

/* 0 for a type that the double does not know. */
static size_t size_of(ncclDataType_t type)
{
	static const size_t sizes[] = {
		[ncclInt8] = 1,	   [ncclUint8] = 1,   [ncclInt32] = 4,
		[ncclUint32] = 4,  [ncclInt64] = 8,   [ncclUint64] = 8,
		[ncclFloat16] = 2, [ncclFloat32] = 4, [ncclFloat64] = 8,
	};

	return (unsigned)type <= ncclFloat64 ? sizes[type] : 0;
}

static ncclResult_t check_usable(struct ncclComm *comm, int peer, CUstream stream)
{
	CUdevice device;

	if (comm->state == ncclInProgress)
		return comm->state = violation(ncclInvalidArgument,
					       "the communicator's last call is still in progress");
	if (comm->state)
		return violation(comm->state, "the communicator has failed, and must be aborted");
	if (peer != !comm->hello.rank)
		return violation(ncclInvalidArgument, "%d is not the other rank", peer);
	if (cuCtxGetDevice(&device) || device != comm->device)
		return violation(ncclInvalidUsage, "the communicator's device is not current");
	if (group.kernel && (group.kernel->comm != comm || group.kernel->stream != stream))
		return violation(ncclInvalidUsage,
				 "the double takes one communicator and one stream for a group");
	return comm_check_alone(comm, "launching");
}

/* A group that fails ruins its communicator. */
static ncclResult_t end_group(ncclResult_t ordered)
{
	struct kernel *kernel = group.kernel;
	ncclResult_t result = group.error ? group.error : ordered;

	group.kernel = NULL;
	group.error = ncclSuccess;
	if (!kernel)
		return result;
	kernel->comm->grouping_thread = 0;
	if (!result) {
		kernel_submit(kernel);
		return ncclInProgress;
	}
	kernel->comm->state = result;
	kernel_destroy(kernel);
	return result;
}

static ncclResult_t post(const char *name, enum direction direction, const void *buffer,
			 size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
			 CUstream stream)
{
	ncclResult_t result = call_begin(name);

	if (!result)
		result = comm_check(comm);
	if (!result)
		result = check_usable(comm, peer, stream);
	if (!result && !size_of(type))
		result = violation(ncclInvalidArgument, "%d is not a known type", (int)type);
	if (!result) {
		if (!group.kernel)
			group.kernel = kernel_create(comm, stream);
		comm->grouping_thread = gettid();
		kernel_add(group.kernel, direction,
			   (struct operation){ (uintptr_t)buffer, count * size_of(type) }, type);
	}
	if (!group.error)
		group.error = result;
	return call_end(group.depth ? result : end_group(ncclSuccess));
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
		      ncclComm_t comm, cudaStream_t stream)
{
	return post(__func__, SENDS, sendbuff, count, datatype, peer, comm, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
		      ncclComm_t comm, cudaStream_t stream)
{
	return post(__func__, RECEIVES, recvbuff, count, datatype, peer, comm, stream);
}

ncclResult_t ncclGroupStart(void)
{
	ncclResult_t result = call_begin(__func__);

	group.depth += !result;
	return call_end(result);
}

ncclResult_t ncclGroupEnd(void)
{
	ncclResult_t ordered = call_begin(__func__);

	if (!group.depth)
		return call_end(violation(ncclInvalidUsage, "this thread has no open group"));
	return call_end(--group.depth ? ncclSuccess : end_group(ordered));
}
