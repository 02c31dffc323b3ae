/* Copies and fills, each of which returns as early as the driver is allowed to. */
#include <stdlib.h>
#include <string.h>

#include "call.h"
#include "context.h"
#include "stream.h"

static struct side host(const void *pointer)
{
	return (struct side){ .kind = SIDE_HOST, .address = (uintptr_t)pointer };
}

static struct side device(CUdeviceptr address)
{
	return (struct side){ .kind = SIDE_DEVICE, .address = address };
}

static struct side fill(unsigned char byte)
{
	return (struct side){ .kind = SIDE_FILL, .fill = byte };
}

static struct side either(CUdeviceptr address)
{
	return registry_find(KIND_RESERVATION, address) ? device(address)
							: host(as_pointer(address));
}

/* The stream's device does the work. A fill is a kernel, not a copy. */
static CUresult prepare(CUstream stream, struct transfer *transfer, struct queue **queue)
{
	CUresult result = stream_queue(stream, queue);

	if (result)
		return result;
	transfer->to.accessor = (struct accessor){
		.device = (*queue)->object.context->device,
		.is_copy = transfer->from.kind != SIDE_FILL,
	};
	transfer->from.accessor = transfer->to.accessor;
	return transfer_check(transfer);
}

static struct mark append(struct queue *queue, const struct transfer *transfer)
{
	return queue_append(queue, &(struct work){ WORK_TRANSFER, .transfer = *transfer });
}

static CUresult start(CUstream stream, struct transfer transfer)
{
	struct queue *queue;
	CUresult result = prepare(stream, &transfer, &queue);

	if (!result && transfer.size)
		append(queue, &transfer);
	return result;
}

/* The driver waits for the stream, copies the source aside, and returns before the bytes land. */
static CUresult stage_pageable_source(struct queue *legacy, struct transfer transfer)
{
	CUresult result = queue_wait(queue_end(legacy));
	void *staged;

	if (result)
		return result;
	staged = malloc(transfer.size);
	if (!staged)
		return CUDA_ERROR_OUT_OF_MEMORY;
	transfer.from = host(memcpy(staged, as_pointer(transfer.from.address), transfer.size));
	queue_append(legacy,
		     &(struct work){ WORK_TRANSFER, .transfer = transfer, .staged = staged });
	return CUDA_SUCCESS;
}

static CUresult run_in_legacy_stream(struct transfer transfer)
{
	bool from_host = transfer.from.kind == SIDE_HOST;
	bool to_host = transfer.to.kind == SIDE_HOST;
	struct queue *legacy;
	CUresult result = prepare(CU_STREAM_LEGACY, &transfer, &legacy);
	struct mark mark;

	if (result || !transfer.size)
		return result;
	if (from_host && !to_host && !registry_find(KIND_PINNED, transfer.from.address))
		return stage_pageable_source(legacy, transfer);
	mark = append(legacy, &transfer);
	return from_host || to_host ? queue_wait(mark) : CUDA_SUCCESS;
}

static CUresult plain_call(const char *name, struct side to, struct side from, size_t size)
{
	CUresult refusal = call_begin(name, CALL_IN_CONTEXT);
	struct transfer transfer = { to, from, size };

	return call_end(refusal ? refusal : run_in_legacy_stream(transfer));
}

static CUresult async_call(const char *name, struct side to, struct side from, size_t size,
			   CUstream stream)
{
	CUresult refusal = call_begin(name, CALL_IN_CONTEXT);

	return call_end(refusal ? refusal : start(stream, (struct transfer){ to, from, size }));
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size)
{
	return plain_call(__func__, device(to), host(from), size);
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size)
{
	return plain_call(__func__, host(to), device(from), size);
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size)
{
	return plain_call(__func__, device(to), device(from), size);
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char byte, size_t size)
{
	return plain_call(__func__, device(to), fill(byte), size);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
	return async_call(__func__, device(to), host(from), size, stream);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
	return async_call(__func__, host(to), device(from), size, stream);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
	return async_call(__func__, device(to), device(from), size, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream)
{
	return async_call(__func__, device(to), fill(byte), size, stream);
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT);
	struct transfer transfer = { either(to), either(from), size };

	return call_end(refusal ? refusal : run_in_legacy_stream(transfer));
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT);
	struct transfer transfer = { either(to), either(from), size };

	return call_end(refusal ? refusal : start(stream, transfer));
}

static CUresult access_through(CUcontext handle, struct side *side)
{
	struct context *context;
	CUresult result = context_find(handle, &context);

	if (!result)
		side->accessor = (struct accessor){ .device = context->device };
	return result;
}

/* Each end is reached through its own context, so this copy needs no peer access. */
CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
			   CUcontext from_context, size_t size, CUstream stream)
{
	CUresult result = call_begin(__func__, CALL_IN_CONTEXT);
	struct transfer transfer = { device(to), device(from), size };
	struct queue *queue;

	if (!result)
		result = access_through(to_context, &transfer.to);
	if (!result)
		result = access_through(from_context, &transfer.from);
	if (!result)
		result = stream_queue(stream, &queue);
	if (!result)
		result = transfer_check(&transfer);
	if (!result && size)
		append(queue, &transfer);
	return call_end(result);
}
