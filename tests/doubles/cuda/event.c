#include "call.h"
#include "capture.h"
#include "context.h"
#include "stream.h"

#define EVENT_FLAGS (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS)

struct event {
	struct object object;
	/* Zero until the first record, so a new event counts as complete. */
	struct mark recorded;
	bool queried;
	bool is_captured;
};

static struct event *find_event(CUevent handle)
{
	struct event *event = registry_find(KIND_EVENT, (uintptr_t)handle);

	if (!event)
		violation(CUDA_ERROR_INVALID_HANDLE, "%p is not a live event", (void *)handle);
	return event;
}

static CUresult begin_event_call(const char *name, unsigned traits, CUevent handle,
				 struct event **event)
{
	CUresult refusal = call_begin(name, traits);

	if (refusal)
		return refusal;
	*event = find_event(handle);
	if (*event && (*event)->is_captured && (traits & CALL_WAITS))
		return capture_refuse_event();
	return *event ? object_check_alive(&(*event)->object) : CUDA_ERROR_INVALID_HANDLE;
}

static CUresult create(unsigned flags, CUevent *handle)
{
	const struct event *event;

	if (!handle)
		return violation_null_output();
	if (flags & ~EVENT_FLAGS)
		return violation(CUDA_ERROR_INVALID_VALUE, "unknown flags %#x", flags);
	if ((flags & CU_EVENT_INTERPROCESS) && !(flags & CU_EVENT_DISABLE_TIMING))
		return violation(CUDA_ERROR_INVALID_VALUE, "INTERPROCESS needs DISABLE_TIMING");
	event = registry_add_handle(KIND_EVENT, sizeof(*event), context_current());
	*handle = as_pointer(event->object.range.start);
	return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT);

	return call_end(refusal ? refusal : create(flags, event));
}

CUresult cuEventDestroy_v2(CUevent handle)
{
	struct event *event = NULL;
	CUresult result = begin_event_call(__func__, CALL_IN_CONTEXT | CALL_FREES, handle, &event);

	if (event)
		registry_remove(KIND_EVENT, &event->object);
	return call_end(result);
}

static CUresult record(struct event *event, CUstream stream)
{
	struct queue *queue;
	CUresult result = stream_queue(stream, &queue);

	if (result)
		return result;
	if (queue->object.context != event->object.context)
		return violation(CUDA_ERROR_INVALID_HANDLE,
				 "the event and the stream belong to different contexts");
	event->recorded = queue_append(queue, &(struct work){ .kind = WORK_BARRIER });
	event->queried = false;
	event->is_captured = queue->capture;
	return CUDA_SUCCESS;
}

static CUresult record_context(struct event *event, CUcontext handle)
{
	struct context *context;
	CUresult result = context_find(handle, &context);

	if (!result && context != event->object.context)
		result = violation(CUDA_ERROR_INVALID_HANDLE, "the event is another context's");
	if (!result)
		result = capture_check_context(context);
	if (result)
		return result;
	event->recorded = queue_end_of_context(context);
	event->queried = event->is_captured = false;
	return CUDA_SUCCESS;
}

#if CUDA_VERSION < 12050
CUresult cuCtxRecordEvent(CUcontext context, CUevent handle);
#endif

CUresult cuCtxRecordEvent(CUcontext context, CUevent handle)
{
	struct event *event;
	CUresult refusal = begin_event_call(__func__, CALL_IN_CONTEXT, handle, &event);

	return call_end(refusal ? refusal : record_context(event, context));
}

CUresult cuEventRecord(CUevent handle, CUstream stream)
{
	struct event *event;
	CUresult refusal = begin_event_call(__func__, CALL_IN_CONTEXT, handle, &event);

	return call_end(refusal ? refusal : record(event, stream));
}

static CUresult query(struct event *event)
{
	bool first = !event->queried;

	event->queried = true;
	if (first && !queue_reached(event->recorded))
		return CUDA_ERROR_NOT_READY;
	return queue_poll(event->recorded);
}

/* Of the event calls, only this one is not documented to need a context. */
CUresult cuEventQuery(CUevent handle)
{
	struct event *event;
	CUresult refusal = begin_event_call(__func__, CALL_ON_DEVICE | CALL_WAITS, handle, &event);

	return call_end(refusal ? refusal : query(event));
}

CUresult cuEventSynchronize(CUevent handle)
{
	struct event *event;
	CUresult refusal = begin_event_call(__func__, CALL_IN_CONTEXT | CALL_WAITS, handle, &event);

	return call_end(refusal ? refusal : queue_wait(event->recorded));
}

static CUresult order_after(const struct event *event, CUstream stream, unsigned flags)
{
	struct queue *queue;
	CUresult result;

	if (flags)
		return violation(CUDA_ERROR_INVALID_VALUE, "flags must be 0");
	result = stream_queue(stream, &queue);
	if (!result)
		queue_append(queue, &(struct work){ WORK_BARRIER, .after = event->recorded });
	return result;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent handle, unsigned flags)
{
	struct event *event;
	CUresult refusal = begin_event_call(__func__, CALL_IN_CONTEXT, handle, &event);

	return call_end(refusal ? refusal : order_after(event, stream, flags));
}
