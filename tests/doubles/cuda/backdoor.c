#include "backdoor.h"

#include "call.h"
#include "stream.h"

static CUresult run_as_kernel(const char *name, CUdevice device, struct transfer transfer)
{
	CUresult result = call_begin(name, CALL_BACKDOOR | CALL_ON_DEVICE);

	if (!result && device != CUDA_DOUBLE_OWNER)
		result = machine_check_device(device);
	if (result)
		return call_end(result);
	transfer.to.accessor.device = device;
	transfer.from.accessor.device = device;
	if (transfer_check(&transfer))
		return call_end(sticky_raise(CUDA_ERROR_ILLEGAL_ADDRESS));
	transfer_run(&transfer);
	return call_end(CUDA_SUCCESS);
}

CUresult cuda_double_read(CUdevice device, void *to, CUdeviceptr from, size_t size)
{
	struct transfer transfer = { { SIDE_HOST, (uintptr_t)to }, { SIDE_DEVICE, from }, size };

	return run_as_kernel(__func__, device, transfer);
}

CUresult cuda_double_write(CUdevice device, CUdeviceptr to, const void *from, size_t size)
{
	struct transfer transfer = { { SIDE_DEVICE, to }, { SIDE_HOST, (uintptr_t)from }, size };

	return run_as_kernel(__func__, device, transfer);
}

CUresult cuda_double_enqueue(CUstream stream, bool (*poll)(void *argument), void *argument)
{
	CUresult result = call_begin(__func__, CALL_BACKDOOR | CALL_ON_DEVICE);
	struct work work = { WORK_POLLED, .poll = poll, .argument = argument };
	struct queue *queue;

	if (!result)
		result = stream_queue(stream, &queue);
	if (!result)
		queue_append(queue, &work);
	return call_end(result);
}
