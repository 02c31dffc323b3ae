#include <stdlib.h>
#include <string.h>

#include "client/connection.h"

#define BOUNCE_SIZE (4 * TFS_MIB)

static uint64_t bit_of(int gpu)
{
	return UINT64_C(1) << gpu;
}

/* Before anything is queued, because a copy behind a stuck kernel could not be taken back. */
int tfs_copier_wait(struct tfs_copier *copier, int gpu, struct tfs_why *why)
{
	if (gpu == TFS_HOST || copier->waited & bit_of(gpu))
		return 0;

	int err = tfs_gpu_wait(gpu, copier->stream, copier->deadline_ms, why);

	copier->waited |= err ? 0 : bit_of(gpu);
	return err;
}

static int copy_now(struct tfs_address to, struct tfs_address from, size_t size, void *stream,
		    struct tfs_why *why)
{
	int err = tfs_gpu_queue_copy(to, from, size, stream, why);

	return err ? err : tfs_gpu_drain(to.gpu == TFS_HOST ? from.gpu : to.gpu, stream, why);
}

/* This process's windows are not open to peer GPUs, and a stream belongs to one of the two. */
static int bounce(struct tfs_copier *copier, struct tfs_address to, struct tfs_address from,
		  size_t size, struct tfs_why *why)
{
	struct tfs_address host = { malloc(tfs_min(size, BOUNCE_SIZE)), TFS_HOST };
	int err = host.data ? 0 : tfs_fail(why, -ENOMEM, "out of memory");

	for (size_t done = 0; done < size && !err; done += BOUNCE_SIZE) {
		size_t piece = tfs_min(size - done, BOUNCE_SIZE);

		err = copy_now(host, (struct tfs_address){ (char *)from.data + done, from.gpu },
			       piece, copier->stream, why);
		if (!err)
			err = copy_now((struct tfs_address){ (char *)to.data + done, to.gpu }, host,
				       piece, NULL, why);
	}
	free(host.data);
	return err;
}

int tfs_copier_copy(struct tfs_copier *copier, struct tfs_address to, struct tfs_address from,
		    size_t size, struct tfs_why *why)
{
	int gpu = from.gpu == TFS_HOST ? to.gpu : from.gpu;
	int err = size ? tfs_copier_wait(copier, gpu, why) : 0;

	if (err || !size)
		return err;
	if (gpu == TFS_HOST) {
		memcpy(to.data, from.data, size);
		return 0;
	}
	if (to.gpu != TFS_HOST && to.gpu != gpu)
		return bounce(copier, to, from, size, why);
	copier->queued |= bit_of(gpu);
	return tfs_gpu_queue_copy(to, from, size, copier->stream, why);
}

int tfs_copier_finish(struct tfs_copier *copier, struct tfs_why *why)
{
	int first = 0;

	for (; copier->queued; copier->queued &= copier->queued - 1) {
		int err = tfs_gpu_drain(__builtin_ctzll(copier->queued), copier->stream,
					first ? NULL : why);

		first = first ? first : err;
	}
	return first;
}
