/* Copies and fills, each of which returns as early as the driver is allowed to. */
#include <stdlib.h>
#include <string.h>

#include "call.h"
#include "context.h"
#include "report.h"
#include "stream.h"

#define MAX_PITCH INT32_MAX

static void count_copy(void)
{
	report_count("copy-calls", 1);
}

static void count_host_bytes(struct side side, uint64_t size)
{
	if (side.kind == SIDE_HOST)
		report_count(registry_find(KIND_PINNED, side.address) ? "pinned-bytes"
								      : "pageable-bytes",
			     size);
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

	count_copy();
	count_host_bytes(to, size);
	count_host_bytes(from, size);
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

	count_copy();
	return call_end(refusal ? refusal : start(stream, transfer));
}

/* One end of a 3-D copy. */
struct pitched {
	CUmemorytype type;
	const void *host;
	CUdeviceptr device;
	size_t x, y, z, pitch, height;
	CUcontext context; /* of a peer copy */
};

struct box {
	struct pitched to, from;
	size_t width, height, depth;
};

#define END_OF(copy, end)                                                                          \
	(struct pitched)                                                                           \
	{                                                                                          \
		(copy)->end##MemoryType, (copy)->end##Host, (copy)->end##Device,                   \
			(copy)->end##XInBytes, (copy)->end##Y, (copy)->end##Z, (copy)->end##Pitch, \
			(copy)->end##Height                                                        \
	}
#define BOX_OF(copy)                                                                        \
	(struct box)                                                                        \
	{                                                                                   \
		END_OF(copy, dst), END_OF(copy, src), (copy)->WidthInBytes, (copy)->Height, \
			(copy)->Depth                                                       \
	}

static CUresult check_pitched(const struct pitched *end, const struct box *box)
{
	if (end->type != CU_MEMORYTYPE_HOST && end->type != CU_MEMORYTYPE_DEVICE)
		return violation(CUDA_ERROR_INVALID_VALUE, "the memory type is not HOST or DEVICE");
	if ((end->pitch > MAX_PITCH && box->height * box->depth > 1) ||
	    end->pitch < end->x + box->width)
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "a pitch is above the maximum, or too small for a row");
	if ((end->height || box->depth > 1) && end->height < end->y + box->height)
		return violation(CUDA_ERROR_INVALID_VALUE, "a height is too small for a layer");
	return CUDA_SUCCESS;
}

static struct side row_of(const struct pitched *end, size_t layer, size_t row)
{
	size_t offset = ((end->z + layer) * end->height + end->y + row) * end->pitch + end->x;

	return end->type == CU_MEMORYTYPE_HOST ? host((const char *)end->host + offset)
					       : device(end->device + offset);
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
static CUresult start_between(CUcontext to_context, CUcontext from_context, CUstream stream,
			      struct transfer transfer)
{
	struct queue *queue;
	CUresult result = access_through(to_context, &transfer.to);

	if (!result)
		result = access_through(from_context, &transfer.from);
	if (!result)
		result = stream_queue(stream, &queue);
	if (!result)
		result = transfer_check(&transfer);
	if (!result && transfer.size)
		append(queue, &transfer);
	return result;
}

static CUresult check_end(const struct pitched *end, const struct box *box)
{
	enum kind kind = end->type == CU_MEMORYTYPE_HOST ? KIND_PINNED : KIND_RESERVATION;
	CUresult result = check_pitched(end, box);

	if (!result && box->depth && box->height &&
	    registry_find(kind, row_of(end, 0, 0).address) !=
		    registry_find(kind, row_of(end, box->depth - 1, box->height - 1).address))
		return violation(CUDA_ERROR_INVALID_VALUE, "the rows are not in one allocation");
	return result;
}

static CUresult start_rows(const struct box *box, CUstream stream)
{
	CUresult result = check_end(&box->to, box);

	if (!result)
		result = check_end(&box->from, box);
	count_host_bytes(row_of(&box->to, 0, 0), box->width * box->height * box->depth);
	count_host_bytes(row_of(&box->from, 0, 0), box->width * box->height * box->depth);
	for (size_t layer = 0; layer < box->depth; layer++) {
		for (size_t row = 0; row < box->height && !result; row++) {
			struct transfer transfer = { row_of(&box->to, layer, row),
						     row_of(&box->from, layer, row), box->width };

			result = box->to.context ? start_between(box->to.context, box->from.context,
								 stream, transfer)
						 : start(stream, transfer);
		}
	}
	return result;
}

CUresult cuMemcpy3DAsync_v2(const CUDA_MEMCPY3D *copy, CUstream stream)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT);

	count_copy();
	if (!refusal &&
	    (!copy || copy->srcLOD || copy->dstLOD || copy->reserved0 || copy->reserved1))
		return call_end(
			violation(CUDA_ERROR_INVALID_VALUE,
				  "the parameters are NULL, or an LOD or a reserved field is set"));
	return call_end(refusal ? refusal : start_rows(&BOX_OF(copy), stream));
}

CUresult cuMemcpy3DPeerAsync(const CUDA_MEMCPY3D_PEER *copy, CUstream stream)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT);
	struct box box = BOX_OF(copy);

	count_copy();
	box.to.context = copy->dstContext;
	box.from.context = copy->srcContext;
	if (!refusal && !box.to.context)
		refusal = violation(CUDA_ERROR_INVALID_CONTEXT, "the target has no context");
	return call_end(refusal ? refusal : start_rows(&box, stream));
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
			   CUcontext from_context, size_t size, CUstream stream)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT);
	struct transfer transfer = { device(to), device(from), size };

	count_copy();
	return call_end(refusal ? refusal
				: start_between(to_context, from_context, stream, transfer));
}

#if CUDA_VERSION >= 12080
static struct pitched pitched_of(const CUmemcpy3DOperand *operand, CUextent3D extent)
{
	CUdeviceptr address = operand->op.ptr.ptr;

	return (struct pitched){
		either(address).kind == SIDE_HOST ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
		as_pointer(address),
		address,
		.pitch = operand->op.ptr.rowLength ? operand->op.ptr.rowLength : extent.width,
		.height = operand->op.ptr.layerHeight ? operand->op.ptr.layerHeight : extent.height,
	};
}

static CUresult start_operation(const CUDA_MEMCPY3D_BATCH_OP *operation, CUstream stream)
{
	CUextent3D extent = operation->extent;
	struct box box = { pitched_of(&operation->dst, extent), pitched_of(&operation->src, extent),
			   extent.width, extent.height, extent.depth };

	if (operation->dst.type != CU_MEMCPY_OPERAND_TYPE_POINTER ||
	    operation->src.type != CU_MEMCPY_OPERAND_TYPE_POINTER || !operation->srcAccessOrder ||
	    !(extent.width && extent.height && extent.depth))
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "an operation needs pointers, an access order and an extent");
	return start_rows(&box, stream);
}

/* As in CUDA 12.8. Later headers give this name to another signature. */
#undef cuMemcpy3DBatchAsync
CUresult batch_of_12_8(size_t count, CUDA_MEMCPY3D_BATCH_OP *operations, size_t *failed,
		       unsigned long long flags, CUstream stream) __asm__("cuMemcpy3DBatchAsync");

/* A batch has no order, so the last goes first. */
CUresult batch_of_12_8(size_t count, CUDA_MEMCPY3D_BATCH_OP *operations, size_t *failed,
		       unsigned long long flags, CUstream stream)
{
	CUresult result = call_begin("cuMemcpy3DBatchAsync", CALL_IN_CONTEXT);

	count_copy();
	if (!result && (!count || flags || !stream || stream == CU_STREAM_LEGACY))
		result = violation(CUDA_ERROR_INVALID_VALUE,
				   "a batch needs operations, no flags, and not the legacy stream");
	for (*failed = count; !result && count--;)
		result = start_operation(&operations[count], stream);
	return call_end(result);
}
#endif
