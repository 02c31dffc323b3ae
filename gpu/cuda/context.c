/* Each GPU's primary context, for as long as it is needed, and the streams that are kept in it. */
#include <assert.h>
#include <pthread.h>

#include "gpu/cuda/driver.h"
#include "gpu/stream.h"

#define IDLE_STREAMS_MAX 16
#define NESTING_MAX 8

/* Making or ending a context takes a good part of a second, so each has a lock of its own. */
static struct context {
	pthread_mutex_t lock;
	CUcontext handle;			 /* lock, or a hold */
	unsigned holds;				 /* lock */
	bool is_kept;				 /* lock: it has not been given back */
	CUstream idle_streams[IDLE_STREAMS_MAX]; /* lock */
	size_t idle_count;			 /* lock */
} contexts[TFS_ORDINALS_MAX];

static _Thread_local struct entry {
	int gpu;
	CUstreamCaptureMode callers_mode;
} entries[NESTING_MAX];
static _Thread_local size_t depth;

static int create(struct context *context, int gpu, struct tfs_why *why)
{
	CUdevice device;
	CUcontext handle;
	int err = TFS_CUDA(why, cuDeviceGet, &device, gpu);

	if (!err)
		err = TFS_CUDA(why, cuDevicePrimaryCtxRetain, &handle, device);
	context->handle = err ? NULL : handle;
	context->is_kept = !err;
	return err;
}

static void destroy_streams(struct context *context)
{
	CUcontext popped;

	if (context->idle_count && !tfs_cuda.cuCtxPushCurrent_v2(context->handle)) {
		while (context->idle_count)
			tfs_cuda.cuStreamDestroy_v2(context->idle_streams[--context->idle_count]);
		tfs_cuda.cuCtxPopCurrent_v2(&popped);
	}
	context->idle_count = 0;
}

static void release_if_unused(struct context *context, int gpu)
{
	CUdevice device;

	if (!context->handle || context->holds || context->is_kept)
		return;
	destroy_streams(context);
	if (!TFS_CUDA(NULL, cuDeviceGet, &device, gpu))
		tfs_cuda.cuDevicePrimaryCtxRelease_v2(device);
	context->handle = NULL;
}

int tfs_gpu_hold(int gpu, struct tfs_why *why)
{
	struct context *context = &contexts[gpu];

	pthread_mutex_lock(&context->lock);

	int err = context->handle ? 0 : create(context, gpu, why);

	context->holds += !err;
	pthread_mutex_unlock(&context->lock);
	return err;
}

void tfs_gpu_unhold(int gpu)
{
	struct context *context = &contexts[gpu];

	pthread_mutex_lock(&context->lock);
	context->holds--;
	release_if_unused(context, gpu);
	pthread_mutex_unlock(&context->lock);
}

void tfs_gpu_give_back(int gpu)
{
	struct context *context = &contexts[gpu];

	pthread_mutex_lock(&context->lock);
	context->is_kept = false;
	release_if_unused(context, gpu);
	pthread_mutex_unlock(&context->lock);
}

CUcontext tfs_cuda_context(int gpu)
{
	return contexts[gpu].handle;
}

/*
 * By default, while any thread captures a graph, a wait or an allocation on any other thread fails
 * and spoils the capture. Nothing that tensorfs does belongs in a graph, so it opts out of that.
 */
int tfs_gpu_enter(int gpu, struct tfs_why *why)
{
	int err = tfs_gpu_hold(gpu, why);

	if (err)
		return err;
	err = TFS_CUDA(why, cuCtxPushCurrent_v2, contexts[gpu].handle);
	if (err) {
		tfs_gpu_unhold(gpu);
		return err;
	}
	assert(depth < NESTING_MAX);
	entries[depth] = (struct entry){ gpu, CU_STREAM_CAPTURE_MODE_RELAXED };
	tfs_cuda.cuThreadExchangeStreamCaptureMode(&entries[depth++].callers_mode);
	return 0;
}

void tfs_gpu_leave(void)
{
	struct entry *entry = &entries[--depth];
	CUcontext popped;

	tfs_cuda.cuThreadExchangeStreamCaptureMode(&entry->callers_mode);
	tfs_cuda.cuCtxPopCurrent_v2(&popped);
	tfs_gpu_unhold(entry->gpu);
}

int tfs_gpu_borrow_stream(int gpu, void **stream, struct tfs_why *why)
{
	struct context *context = &contexts[gpu];
	int err = tfs_gpu_enter(gpu, why);

	if (err)
		return err;
	pthread_mutex_lock(&context->lock);
	*stream = context->idle_count ? context->idle_streams[--context->idle_count] : NULL;
	pthread_mutex_unlock(&context->lock);
	if (!*stream)
		err = TFS_CUDA(why, cuStreamCreate, (CUstream *)stream, CU_STREAM_NON_BLOCKING);
	if (err)
		*stream = NULL;
	else
		tfs_gpu_hold(gpu, NULL); /* cannot fail, since it is held */
	tfs_gpu_leave();
	return err;
}

void tfs_gpu_return_stream(int gpu, void *stream)
{
	struct context *context = &contexts[gpu];

	pthread_mutex_lock(&context->lock);

	bool has_room = context->idle_count < IDLE_STREAMS_MAX;

	if (has_room)
		context->idle_streams[context->idle_count++] = stream;
	pthread_mutex_unlock(&context->lock);
	if (!has_room && !tfs_gpu_enter(gpu, NULL)) {
		tfs_cuda.cuStreamDestroy_v2(stream);
		tfs_gpu_leave();
	}
	tfs_gpu_unhold(gpu);
}
