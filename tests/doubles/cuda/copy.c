/* Copies and fills, each of which returns as early as the driver is allowed to. */
#include <stdlib.h>
#include <string.h>

#include "backdoor.h"
#include "call.h"
#include "context.h"
#include "stream.h"

#define MAX_PITCH INT32_MAX

static _Atomic size_t async_calls;

size_t cuda_double_async_copies(void)
{
	return async_calls;
}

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

	async_calls++;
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

	async_calls++;
	return call_end(refusal ? refusal : start(stream, transfer));
}

/* One end of a 3-D copy. */
struct pitched {
	CUmemorytype type;
	const void *host;
	CUdeviceptr device;
	size_t x, y, z, pitch, height;
};

static CUresult check_pitched(const struct pitched *end, const CUDA_MEMCPY3D *copy)
{
	if (end->type != CU_MEMORYTYPE_HOST && end->type != CU_MEMORYTYPE_DEVICE)
		return violation(CUDA_ERROR_INVALID_VALUE, "the memory type is not HOST or DEVICE");
	if (end->pitch > MAX_PITCH || end->pitch < end->x + copy->WidthInBytes)
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "a pitch is above the maximum, or too small for a row");
	if ((end->height || copy->Depth > 1) && end->height < end->y + copy->Height)
		return violation(CUDA_ERROR_INVALID_VALUE, "a height is too small for a layer");
	return CUDA_SUCCESS;
}

static struct side row_of(const struct pitched *end, size_t layer, size_t row)
{
	size_t offset = ((end->z + layer) * end->height + end->y + row) * end->pitch + end->x;

	return end->type == CU_MEMORYTYPE_HOST ? host((const char *)end->host + offset)
					       : device(end->device + offset);
}

static CUresult start_rows(const CUDA_MEMCPY3D *copy, CUstream stream)
{
	const struct pitched to = { copy->dstMemoryType, copy->dstHost,	 copy->dstDevice,
				    copy->dstXInBytes,	 copy->dstY,	 copy->dstZ,
				    copy->dstPitch,	 copy->dstHeight };
	const struct pitched from = { copy->srcMemoryType, copy->srcHost,  copy->srcDevice,
				      copy->srcXInBytes,   copy->srcY,	   copy->srcZ,
				      copy->srcPitch,	   copy->srcHeight };
	CUresult result = check_pitched(&to, copy);

	if (!result)
		result = check_pitched(&from, copy);
	if (!result && (copy->srcLOD || copy->dstLOD || copy->reserved0 || copy->reserved1))
		result = violation(CUDA_ERROR_INVALID_VALUE, "an LOD or a reserved field is set");
	for (size_t layer = 0; layer < copy->Depth; layer++)
		for (size_t row = 0; row < copy->Height && !result; row++)
			result = start(stream, (struct transfer){ row_of(&to, layer, row),
								  row_of(&from, layer, row),
								  copy->WidthInBytes });
	return result;
}

CUresult cuMemcpy3DAsync_v2(const CUDA_MEMCPY3D *copy, CUstream stream)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT);

	async_calls++;
	if (!refusal && !copy)
		return call_end(violation(CUDA_ERROR_INVALID_VALUE, "the parameters are NULL"));
	return call_end(refusal ? refusal : start_rows(copy, stream));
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

	async_calls++;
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
