/* Sends and receives launch when their thread's outermost group ends, and a collective alone. */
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

static ncclResult_t check_usable(struct ncclComm *comm, ncclDataType_t type, CUstream stream)
{
	CUdevice device;

	if (comm->state == ncclInProgress)
		return comm->state = violation(ncclInvalidArgument,
					       "the communicator's last call is still in progress");
	if (comm->state)
		return violation(comm->state, "the communicator has failed, and must be aborted");
	if (!type_size(type))
		return violation(ncclInvalidArgument, "%d is not a known type", (int)type);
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
		result = check_usable(comm, type, stream);
	if (!result && (comm->hello.size != 2 || peer != !comm->hello.rank))
		result = violation(ncclInvalidArgument, "%d is not the other rank of two", peer);
	if (!result) {
		if (!group.kernel)
			group.kernel = kernel_create(comm, stream);
		comm->grouping_thread = gettid();
		kernel_add(group.kernel, direction,
			   (struct operation){ (uintptr_t)buffer, count * type_size(type) }, type);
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

static ncclResult_t check_collective(const struct ncclComm *comm,
				     const struct collective_call *call)
{
	if (group.depth)
		return violation(ncclInvalidUsage, "the double takes no collective inside a group");
	if (call->kind == BROADCAST && (call->choice < 0 || call->choice >= comm->hello.size))
		return violation(ncclInvalidArgument, "the root, %d, is not a rank", call->choice);
	if (call->kind == ALL_REDUCE && call->choice != ncclSum && call->choice != ncclMin &&
	    call->choice != ncclMax)
		return violation(ncclInvalidArgument, "%d is not a known reduction", call->choice);
	return ncclSuccess;
}

static ncclResult_t collect(const char *name, struct collective_call call, ncclComm_t comm,
			    CUstream stream)
{
	ncclResult_t result = call_begin(name);

	if (!result)
		result = comm_check(comm);
	if (!result)
		result = check_usable(comm, call.type, stream);
	if (!result)
		result = check_collective(comm, &call);
	if (result)
		return call_end(result);

	struct kernel *kernel = kernel_create(comm, stream);
	size_t count = call.count * (call.kind == ALL_GATHER ? (size_t)comm->hello.size : 1);

	kernel->collective = collective_create(comm, &call);
	kernel_add(kernel, RECEIVES,
		   (struct operation){ (uintptr_t)call.to, count * type_size(call.type) },
		   call.type);
	kernel_submit(kernel);
	return call_end(ncclInProgress);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
			   ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream)
{
	return collect(
		__func__,
		(struct collective_call){ BROADCAST, sendbuff, recvbuff, count, datatype, root },
		comm, stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
			   ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
	return collect(
		__func__,
		(struct collective_call){ ALL_GATHER, sendbuff, recvbuff, sendcount, datatype },
		comm, stream);
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
			   ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
			   cudaStream_t stream)
{
	return collect(__func__,
		       (struct collective_call){ ALL_REDUCE, sendbuff, recvbuff, count, datatype,
						 (int)op },
		       comm, stream);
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
