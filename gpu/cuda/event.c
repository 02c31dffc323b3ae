/* Waiting for the work on a GPU. */
#include <errno.h>
#include <unistd.h>

#include "gpu/cuda/driver.h"
#include "gpu/stream.h"

/* Short work is over within the spin; for long work, a nap adds little. */
#define SPINS 200
#define NAP_US 50
#define POLL_EVERY_MS 100

static int check_not_capturing(CUstream stream, struct tfs_why *why)
{
	CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
	CUresult result = tfs_cuda.cuStreamIsCapturing(stream, &status);

	if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || status != CU_STREAM_CAPTURE_STATUS_NONE)
		return tfs_fail(
			why, -EBUSY,
			"a CUDA graph is being captured from the stream, and this call cannot be part of one; make it before or after, or give it another stream");
	return tfs_cuda_check(result, "cuStreamIsCapturing", why);
}

bool tfs_gpu_is_capturing(int gpu, void *const *streams, size_t count)
{
	bool is_capturing = false;

	if (!count || tfs_gpu_enter(gpu, NULL))
		return false;
	for (size_t i = 0; i < count && !is_capturing; i++)
		is_capturing = check_not_capturing(streams[i], NULL) == -EBUSY;
	tfs_gpu_leave();
	return is_capturing;
}

static int record_all(int gpu, CUevent event, struct tfs_why *why)
{
	CUresult result = tfs_cuda.cuCtxRecordEvent(tfs_cuda_context(gpu), event);
	int err = tfs_cuda_check(result, "cuCtxRecordEvent", why);

	return result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED ? -EBUSY : err;
}

/* Asks again afterwards, since another thread may have begun a capture that took the event in. */
static int record(int gpu, CUstream stream, CUevent event, struct tfs_why *why)
{
	if (stream == TFS_ALL_STREAMS)
		return record_all(gpu, event, why);

	int err = check_not_capturing(stream, why);

	if (!err)
		err = TFS_CUDA(why, cuEventRecord, event, stream);
	return err ? err : check_not_capturing(stream, why);
}

int tfs_gpu_event_record(int gpu, void *stream, void **event, struct tfs_why *why)
{
	CUevent made;

	*event = NULL;
	if (stream == TFS_ALL_STREAMS && !tfs_cuda.cuCtxRecordEvent)
		return tfs_fail(why, -ENOTSUP, "the NVIDIA driver has no event for a whole GPU");

	int err = tfs_gpu_enter(gpu, why);

	if (err)
		return err;
	err = TFS_CUDA(why, cuEventCreate, &made, CU_EVENT_DISABLE_TIMING);
	if (!err && (err = record(gpu, stream, made, why)))
		tfs_cuda.cuEventDestroy_v2(made);
	*event = err ? NULL : made;
	tfs_gpu_leave();
	return err;
}

int tfs_gpu_event_query(int gpu, void *event, struct tfs_why *why)
{
	int err = tfs_gpu_enter(gpu, why);

	if (err)
		return err;

	CUresult result = tfs_cuda.cuEventQuery(event);

	tfs_gpu_leave();
	return result == CUDA_ERROR_NOT_READY ? -EAGAIN
					      : tfs_cuda_check(result, "cuEventQuery", why);
}

void tfs_gpu_event_destroy(int gpu, void *event)
{
	if (!event || tfs_gpu_enter(gpu, NULL))
		return;
	tfs_cuda.cuEventDestroy_v2(event);
	tfs_gpu_leave();
}

/* Polls, because cuEventSynchronize() has no deadline. */
static int await_event(int gpu, void *event, struct tfs_patience patience, struct tfs_why *why)
{
	uint64_t polled_ms = tfs_now_ms();
	int err;

	for (uint64_t polls = 0; (err = tfs_gpu_event_query(gpu, event, why)) == -EAGAIN; polls++) {
		if (polls < SPINS)
			continue;
		if (tfs_now_ms() >= patience.deadline_ms)
			return tfs_fail(
				why, -ETIMEDOUT,
				"the work on the CUDA stream did not finish in time; look for a stuck kernel, or raise the timeout");
		if (patience.poll && tfs_now_ms() >= polled_ms + POLL_EVERY_MS) {
			if ((err = patience.poll(patience.context)))
				break;
			polled_ms = tfs_now_ms();
		}
		usleep(NAP_US);
	}
	return err;
}

int tfs_gpu_wait(int gpu, void *stream, struct tfs_patience patience, struct tfs_why *why)
{
	void *event;
	int err = tfs_gpu_event_record(gpu, stream, &event, why);

	if (err)
		return err == -ENOTSUP ? tfs_gpu_quiesce(gpu, why) : err;
	err = await_event(gpu, event, patience, why);
	tfs_gpu_event_destroy(gpu, event);
	return err;
}

int tfs_gpu_quiesce(int gpu, struct tfs_why *why)
{
	int err = tfs_gpu_enter(gpu, why);

	if (err)
		return err;
	err = tfs_cuda_check(tfs_cuda.cuCtxSynchronize(), "cuCtxSynchronize", why);
	tfs_gpu_leave();
	return err;
}

int tfs_gpu_drain(int gpu, void *stream, struct tfs_why *why)
{
	int err = tfs_gpu_enter(gpu, why);

	if (err)
		return err;
	err = TFS_CUDA(why, cuStreamSynchronize, stream);
	/* The memory is about to be reused, so the copies must end even if this wait could not. */
	if (err)
		tfs_gpu_quiesce(gpu, NULL);
	tfs_gpu_leave();
	return err;
}
