#include "capture.h"

#include <string.h>
#include <unistd.h>

#include "call.h"
#include "context.h"
#include "stream.h"

static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

typedef bool conflict_fn(const struct queue *capturing, const void *argument);

static bool find_conflicts(conflict_fn *conflicts, const void *argument, bool invalidates)
{
	bool found = false;

	for (struct queue *queue = registry_next(KIND_QUEUE, 0); queue;
	     queue = registry_next(KIND_QUEUE, queue->object.range.start + 1)) {
		if (!queue->capture || !conflicts(queue, argument))
			continue;
		found = true;
		if (invalidates)
			queue->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
	}
	return found;
}

static CUresult check(conflict_fn *conflicts, const void *argument, CUresult error)
{
	return find_conflicts(conflicts, argument, true)
		       ? violation(error, "it invalidates the capture of a graph")
		       : CUDA_SUCCESS;
}

static bool forbids_unsafe_calls(const struct queue *capturing, const void *unused)
{
	if (capturing->capturing_thread == gettid())
		return capturing->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
	return capturing->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
	       thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

/* NVIDIA gives no list. These wait, or change what memory there is. */
static bool is_unsafe(const char *name)
{
	static const char *const parts[] = { "Synchronize", "Query", "Alloc_v2",
					     "Host",	    "Free",  "cuMemCreate",
					     "cuMemMap",    "Unmap", "SetAccess" };

	for (size_t i = 0; i < sizeof(parts) / sizeof(parts[0]); i++)
		if (strstr(name, parts[i]) && strcmp(name, "cuLaunchHostFunc") != 0)
			return true;
	return false;
}

CUresult capture_check_call(void)
{
	if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED || !is_unsafe(call_name()))
		return CUDA_SUCCESS;
	return check(forbids_unsafe_calls, NULL, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

static bool is_same(const struct queue *capturing, const void *queue)
{
	return capturing == queue || !queue;
}

CUresult capture_check_wait(struct queue *queue)
{
	return check(is_same, queue, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult capture_refuse_event(void)
{
	find_conflicts(is_same, NULL, true);
	return violation(CUDA_ERROR_CAPTURED_EVENT, "the event was recorded inside a capture");
}

static bool is_in(const struct queue *capturing, const void *context)
{
	return capturing->object.context == context;
}

CUresult capture_check_context(const struct context *context)
{
	return check(is_in, context, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

static bool blocks_in(const struct queue *capturing, const void *context)
{
	return is_in(capturing, context) && capturing->kind == QUEUE_BLOCKING;
}

CUresult capture_check_legacy(const struct context *context)
{
	return check(blocks_in, context, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

static CUresult begin(CUstream stream, CUstreamCaptureMode mode)
{
	struct queue *queue;
	CUresult result = stream_queue(stream, &queue);

	if (result)
		return result;
	if (queue->kind == QUEUE_LEGACY || queue->capture)
		return violation(CUDA_ERROR_ILLEGAL_STATE, "it is the legacy stream, or capturing");
	queue->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
	queue->capture_mode = mode;
	queue->capturing_thread = gettid();
	return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT);

	return call_end(refusal ? refusal : begin(stream, mode));
}

static CUresult end(CUstream stream)
{
	struct queue *queue;
	CUresult result = stream_queue(stream, &queue);

	if (result)
		return result;
	if (!queue->capture)
		return violation(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
	if (queue->capture == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
		result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
	queue->capture = CU_STREAM_CAPTURE_STATUS_NONE;
	return result;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT);

	*graph = NULL;
	return call_end(refusal ? refusal : end(stream));
}

static CUresult get_status(CUstream stream, CUstreamCaptureStatus *status)
{
	struct queue *queue;

	/* Not a violation: this is how to ask whether the legacy stream may be used. */
	if ((!stream || stream == CU_STREAM_LEGACY) &&
	    find_conflicts(blocks_in, context_current(), false))
		return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;

	CUresult result = stream_queue(stream, &queue);

	if (!result)
		*status = queue->capture;
	return result;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT);

	return call_end(refusal ? refusal : get_status(stream, status));
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
	CUresult refusal = call_begin(__func__, CALL_NEEDS_INIT);
	CUstreamCaptureMode earlier = thread_mode;

	if (!refusal) {
		thread_mode = *mode;
		*mode = earlier;
	}
	return call_end(refusal);
}
