#include "stream.h"

#include <unistd.h>

#include "call.h"
#include "capture.h"
#include "context.h"

/* Apart from its queue, because destroying a stream does not end its work. */
struct stream {
	struct object object;
	struct queue *queue;
};

static CUresult refuse_handle(CUstream handle)
{
	violation(CUDA_ERROR_INVALID_HANDLE, "%p is not a live stream", (void *)handle);
	return CUDA_ERROR_INVALID_HANDLE;
}

CUresult stream_queue(CUstream handle, struct queue **queue)
{
	const struct stream *stream = registry_find(KIND_STREAM, (uintptr_t)handle);
	CUresult result;

	if (stream) {
		*queue = stream->queue;
		return object_check_alive(&stream->object);
	}
	if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD)
		return refuse_handle(handle);
	result = context_check_current();
	if (!result && handle != CU_STREAM_PER_THREAD)
		result = capture_check_legacy(context_current());
	if (!result)
		*queue = queue_default(context_current(),
				       handle == CU_STREAM_PER_THREAD ? gettid() : 0);
	return result;
}

static CUresult create(unsigned flags, CUstream *handle)
{
	struct stream *stream;

	if (!handle)
		return violation_null_output();
	if (flags & ~CU_STREAM_NON_BLOCKING)
		return violation(CUDA_ERROR_INVALID_VALUE, "unknown flags %#x", flags);
	stream = registry_add_handle(KIND_STREAM, sizeof(*stream), context_current());
	stream->queue =
		queue_create(context_current(), flags ? QUEUE_NON_BLOCKING : QUEUE_BLOCKING);
	*handle = as_pointer(stream->object.range.start);
	return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT);

	return call_end(refusal ? refusal : create(flags, stream));
}

static CUresult destroy(CUstream handle)
{
	struct stream *stream = registry_find(KIND_STREAM, (uintptr_t)handle);
	CUresult result;

	if (!stream)
		return refuse_handle(handle);
	result = object_check_alive(&stream->object);
	queue_abandon(stream->queue);
	registry_remove(KIND_STREAM, &stream->object);
	return result;
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT | CALL_FREES);

	return call_end(refusal ? refusal : destroy(stream));
}

/* A query runs only what the one before it asked about, so new work is first seen unfinished. */
static CUresult query(struct queue *queue)
{
	struct mark end = queue_end(queue);
	struct mark asked_before = { end.queue, queue->queried };
	CUresult result;

	queue->queried = end.serial;
	result = queue_poll(asked_before);
	return result || queue_reached(end) ? result : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamQuery(CUstream stream)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT | CALL_WAITS);
	struct queue *queue;

	if (!refusal)
		refusal = stream_queue(stream, &queue);
	if (!refusal)
		refusal = capture_check_wait(queue);
	return call_end(refusal ? refusal : query(queue));
}

CUresult cuStreamSynchronize(CUstream stream)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT | CALL_WAITS);
	struct queue *queue;

	if (!refusal)
		refusal = stream_queue(stream, &queue);
	if (!refusal)
		refusal = capture_check_wait(queue);
	return call_end(refusal ? refusal : queue_wait(queue_end(queue)));
}

static CUresult launch(CUstream stream, CUhostFn function, void *argument)
{
	struct work work = { WORK_HOST_FUNCTION, .host_function = function, .argument = argument };
	struct queue *queue;
	CUresult result;

	if (!function)
		return violation(CUDA_ERROR_INVALID_VALUE, "the function is NULL");
	result = stream_queue(stream, &queue);
	if (!result)
		queue_append(queue, &work);
	return result;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT);

	return call_end(refusal ? refusal : launch(stream, function, argument));
}
