#include "gpu/staging.h"

#include <pthread.h>

#include "common/alloc.h"
#include "common/list.h"
#include "gpu/cuda/driver.h"

#define CHUNK_SIZE (4 * TFS_MIB)

struct stage {
	struct tfs_list link;
	int gpu;
	CUstream stream;
	void *pinned;	   /* two chunks */
	CUevent copied[2]; /* the GPU has finished with that chunk */
};

/* Pinning memory takes milliseconds, and freeing it can wait for any GPU, so stages are kept. */
static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;
static struct tfs_list idle_stages = { &idle_stages, &idle_stages }; /* idle_lock */

struct cursor {
	const struct iovec *span, *end;
	size_t offset;
};

static void stage_destroy(struct stage *stage)
{
	for (size_t i = 0; i < 2; i++)
		if (stage->copied[i])
			tfs_cuda.cuEventDestroy_v2(stage->copied[i]);
	if (stage->pinned)
		tfs_cuda.cuMemFreeHost(stage->pinned);
	if (stage->stream)
		tfs_cuda.cuStreamDestroy_v2(stage->stream);
	free(stage);
}

static int stage_create(int gpu, struct stage **out, struct tfs_why *why)
{
	struct stage *stage = tfs_alloc(sizeof(*stage));
	int err = TFS_CUDA(why, cuStreamCreate, &stage->stream, CU_STREAM_NON_BLOCKING);

	stage->gpu = gpu;
	if (!err)
		err = TFS_CUDA(why, cuMemHostAlloc, &stage->pinned, 2 * CHUNK_SIZE,
			       CU_MEMHOSTALLOC_PORTABLE);
	for (size_t i = 0; i < 2 && !err; i++)
		err = TFS_CUDA(why, cuEventCreate, &stage->copied[i], CU_EVENT_DISABLE_TIMING);
	if (err)
		stage_destroy(stage);
	else
		*out = stage;
	return err;
}

static struct stage *take_idle(int gpu)
{
	struct stage *found = NULL;

	pthread_mutex_lock(&idle_lock);
	tfs_list_for_each (stage, &idle_stages, struct stage, link)
		if (stage->gpu == gpu)
			found = stage;
	if (found)
		tfs_list_remove(&found->link);
	pthread_mutex_unlock(&idle_lock);
	return found;
}

/* Enters the GPU's context, until stage_end(). */
static int stage_begin(int gpu, struct stage **stage, struct tfs_why *why)
{
	int err = tfs_gpu_enter(gpu, why);

	if (err)
		return err;
	*stage = take_idle(gpu);
	err = *stage ? 0 : stage_create(gpu, stage, why);
	if (err)
		tfs_gpu_leave();
	return err;
}

/* Waits for the stream even after an error, and returns the first. */
static int stage_end(struct stage *stage, int err, struct tfs_why *why)
{
	int late = TFS_CUDA(err ? NULL : why, cuStreamSynchronize, stage->stream);

	tfs_gpu_leave();
	pthread_mutex_lock(&idle_lock);
	tfs_list_append(&idle_stages, &stage->link);
	pthread_mutex_unlock(&idle_lock);
	return err ? err : late;
}

void tfs_staging_trim(int gpu)
{
	struct stage *stage;

	while ((stage = take_idle(gpu))) {
		int err = tfs_gpu_enter(gpu, NULL);

		stage_destroy(stage);
		if (!err)
			tfs_gpu_leave();
	}
}

static char *chunk_of(const struct stage *stage, size_t turn)
{
	return (char *)stage->pinned + turn % 2 * CHUNK_SIZE;
}

static size_t next_chunk_size(struct cursor cursor)
{
	size_t size = 0;

	for (; cursor.span < cursor.end && size < CHUNK_SIZE; cursor.span++, cursor.offset = 0)
		size += cursor.span->iov_len - cursor.offset;
	return tfs_min(size, CHUNK_SIZE);
}

/* Queues the copies between the next `size` bytes of the spans and this turn's chunk. */
static int queue_chunk(struct stage *stage, size_t turn, struct cursor *cursor, size_t size,
		       bool inward, struct tfs_why *why)
{
	char *host = chunk_of(stage, turn);
	int err = 0;

	while (size && !err) {
		CUdeviceptr device = tfs_cuda_pointer(cursor->span->iov_base) + cursor->offset;
		size_t piece = tfs_min(size, cursor->span->iov_len - cursor->offset);

		if (piece && inward)
			err = TFS_CUDA(why, cuMemcpyHtoDAsync_v2, device, host, piece,
				       stage->stream);
		else if (piece)
			err = TFS_CUDA(why, cuMemcpyDtoHAsync_v2, host, device, piece,
				       stage->stream);
		host += piece;
		size -= piece;
		cursor->offset += piece;
		if (cursor->offset == cursor->span->iov_len)
			*cursor = (struct cursor){ cursor->span + 1, cursor->end, 0 };
	}
	return err ? err : TFS_CUDA(why, cuEventRecord, stage->copied[turn % 2], stage->stream);
}

int tfs_stage_out(const struct tfs_staged *staged, struct tfs_why *why)
{
	struct cursor cursor = { staged->spans, staged->spans + staged->count, 0 };
	size_t size = next_chunk_size(cursor);
	struct stage *stage;
	int err = stage_begin(staged->gpu, &stage, why);

	if (err)
		return err;
	err = queue_chunk(stage, 0, &cursor, size, false, why);
	for (size_t turn = 0, next_size; size && !err; turn++, size = next_size) {
		next_size = next_chunk_size(cursor);
		err = queue_chunk(stage, turn + 1, &cursor, next_size, false, why);
		if (!err)
			err = TFS_CUDA(why, cuEventSynchronize, stage->copied[turn % 2]);
		if (!err)
			err = staged->handle(staged->context, chunk_of(stage, turn), size);
	}
	return stage_end(stage, err, why);
}

int tfs_stage_in(const struct tfs_staged *staged, struct tfs_why *why)
{
	struct cursor cursor = { staged->spans, staged->spans + staged->count, 0 };
	struct stage *stage;
	int err = stage_begin(staged->gpu, &stage, why);

	if (err)
		return err;
	for (size_t turn = 0, size; !err && (size = next_chunk_size(cursor)); turn++) {
		err = TFS_CUDA(why, cuEventSynchronize, stage->copied[turn % 2]);
		if (!err)
			err = staged->handle(staged->context, chunk_of(stage, turn), size);
		if (!err)
			err = queue_chunk(stage, turn, &cursor, size, true, why);
	}
	return stage_end(stage, err, why);
}
