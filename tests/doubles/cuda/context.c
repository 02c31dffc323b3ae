#include "context.h"

#include <stdio.h>

#include "call.h"
#include "capture.h"
#include "ledger.h"
#include "machine.h"
#include "queue.h"
#include "report.h"

#define MAX_DEPTH 64

static struct context contexts[MAX_DEVICES];
static _Thread_local struct context *stack[MAX_DEPTH];
static _Thread_local size_t depth;

struct context *context_current(void)
{
	return depth ? stack[depth - 1] : NULL;
}

static CUresult check_retained(const struct context *context)
{
	if (!context->retains)
		return violation(CUDA_ERROR_CONTEXT_IS_DESTROYED,
				 "the context of device %d has had its last release",
				 context->device);
	return CUDA_SUCCESS;
}

CUresult context_check_current(void)
{
	if (!depth)
		return violation(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
	return check_retained(context_current());
}

static struct context *context_of_handle(CUcontext handle)
{
	for (CUdevice device = 0; device < machine.device_count; device++) {
		if (handle == (CUcontext)&contexts[device])
			return &contexts[device];
	}
	return NULL;
}

static CUresult refuse_handle(CUcontext handle)
{
	return violation(CUDA_ERROR_INVALID_CONTEXT, "%p is not a context", (void *)handle);
}

CUresult context_find(CUcontext handle, struct context **context)
{
	*context = context_of_handle(handle);
	return *context ? check_retained(*context) : refuse_handle(handle);
}

void context_report_leaks(void)
{
	for (CUdevice device = 0; device < machine.device_count; device++) {
		char complaint[64];

		if (!contexts[device].retains)
			continue;
		snprintf(complaint, sizeof(complaint), "context retains: %u, on device %d",
			 contexts[device].retains, device);
		report("leak", complaint);
	}
}

/* Not violations: a program cannot know who else uses the GPU. */
static CUresult create(CUdevice device)
{
	int mode = machine.attributes[CU_DEVICE_ATTRIBUTE_COMPUTE_MODE];
	bool is_exclusive =
		mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS && !machine.attributes[ATTRIBUTE_MPS];

	if (mode == CU_COMPUTEMODE_PROHIBITED)
		return CUDA_ERROR_UNKNOWN;
	if (!ledger_add_context(machine.board_of_device[device], is_exclusive,
				&contexts[device].claim))
		return CUDA_ERROR_DEVICE_UNAVAILABLE;
	report_count("contexts-made", 1);
	return CUDA_SUCCESS;
}

static CUresult retain(CUdevice device, CUcontext *handle)
{
	CUresult result = machine_check_device(device);

	if (result)
		return result;
	if (!handle)
		return violation_null_output();
	if (!contexts[device].retains && (result = create(device)))
		return result;
	contexts[device].device = device;
	contexts[device].retains++;
	*handle = (CUcontext)&contexts[device];
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
	CUresult refusal = call_begin(__func__, CALL_ON_DEVICE);

	return call_end(refusal ? refusal : retain(device, context));
}

static CUresult release(CUdevice device)
{
	CUresult result = machine_check_device(device);
	struct context *context;

	if (result)
		return result;
	context = &contexts[device];
	if (context->retains == 1)
		queue_wait_for_context(context);
	if (!context->retains)
		return violation(CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
	if (--context->retains == 0) {
		context->generation++;
		ledger_release(context->claim);
		report_count("contexts-ended", 1);
		sticky_clear_for_new_context();
	}
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
	CUresult refusal = call_begin(__func__, CALL_NEEDS_INIT | CALL_FREES);

	return call_end(refusal ? refusal : release(device));
}

static CUresult push(CUcontext handle)
{
	struct context *context = context_of_handle(handle);

	if (!context)
		return refuse_handle(handle);
	if (depth == MAX_DEPTH)
		return violation(CUDA_ERROR_OUT_OF_MEMORY, "contexts are pushed and never popped");
	stack[depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
	CUresult refusal = call_begin(__func__, CALL_NEEDS_INIT);

	return call_end(refusal ? refusal : push(context));
}

static CUresult pop(CUcontext *handle)
{
	if (!depth)
		return violation(CUDA_ERROR_INVALID_CONTEXT, "there is no context to pop");
	depth--;
	if (handle)
		*handle = (CUcontext)stack[depth];
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
	CUresult refusal = call_begin(__func__, CALL_NEEDS_INIT);

	return call_end(refusal ? refusal : pop(context));
}

static CUresult replace_top(CUcontext handle)
{
	if (handle && !context_of_handle(handle))
		return refuse_handle(handle);
	if (depth)
		depth--;
	return handle ? push(handle) : CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
	CUresult refusal = call_begin(__func__, CALL_NEEDS_INIT);

	return call_end(refusal ? refusal : replace_top(context));
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
	CUresult refusal = call_begin(__func__, CALL_NEEDS_INIT);

	if (refusal || !context)
		return call_end(refusal ? refusal : violation_null_output());
	*context = (CUcontext)context_current();
	return call_end(CUDA_SUCCESS);
}

static CUresult get_device(CUdevice *device)
{
	if (!device)
		return violation_null_output();
	/* Not a violation: this is a usual way to ask whether there is a context. */
	if (!depth)
		return CUDA_ERROR_INVALID_CONTEXT;
	*device = context_current()->device;
	return check_retained(context_current());
}

CUresult cuCtxGetDevice(CUdevice *device)
{
	CUresult refusal = call_begin(__func__, CALL_NEEDS_INIT);

	return call_end(refusal ? refusal : get_device(device));
}

CUresult cuCtxSynchronize(void)
{
	CUresult refusal = call_begin(__func__, CALL_IN_CONTEXT | CALL_WAITS);

	if (!refusal)
		refusal = capture_check_context(context_current());
	return call_end(refusal ? refusal : queue_wait_for_context(context_current()));
}
