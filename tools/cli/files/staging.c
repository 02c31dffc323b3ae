#include "tools/cli/files/staging.h"

#include <errno.h>

#include "common/alloc.h"
#include "gpu/copier.h"
#include "tools/cli/files/place.h"

void tfs_staging_buffer_finish(struct tfs_staging_buffer *staging)
{
	if (staging->has_driver)
		tfs_gpus_close();
	free(staging->buffer);
	*staging = (struct tfs_staging_buffer){ 0 };
}

static struct tfs_address address_of(struct tfs_piece piece)
{
	uint32_t device = piece.tensor->device;

	return (struct tfs_address){ (char *)piece.tensor->data + piece.offset,
				     device == TENSORFS_HOST ? TFS_HOST
							     : (int)(device - TENSORFS_GPU(0)) };
}

void *tfs_staging_buffer_space(struct tfs_staging_buffer *staging, struct tfs_piece piece)
{
	if (piece.tensor->device == TENSORFS_HOST)
		return address_of(piece).data;
	if (!staging->buffer)
		staging->buffer = tfs_alloc(TFS_PIECE_SIZE);
	return staging->buffer;
}

static int copy(struct tfs_staging_buffer *staging, struct tfs_address to, struct tfs_address from,
		size_t size, struct tfs_why *why)
{
	int gpu = to.gpu == TFS_HOST ? from.gpu : to.gpu, count, err;

	if (gpu == TFS_HOST)
		return 0;
	if (!staging->has_driver && (err = tfs_gpus_open(&count, why)))
		return err;
	staging->has_driver = true;
	return tfs_copy_now(to, from, size, why);
}

int tfs_staging_buffer_read(struct tfs_staging_buffer *staging, struct tfs_piece piece,
			    const void **bytes, struct tfs_why *why)
{
	struct tfs_address room = { tfs_staging_buffer_space(staging, piece), TFS_HOST };

	*bytes = room.data;
	return copy(staging, room, address_of(piece), piece.size, why);
}

int tfs_staging_buffer_deliver(struct tfs_staging_buffer *staging, struct tfs_piece piece,
			       struct tfs_why *why)
{
	struct tfs_address room = { tfs_staging_buffer_space(staging, piece), TFS_HOST };

	return copy(staging, address_of(piece), room, piece.size, why);
}

/*
 * The node copies to the host, which spares this process a CUDA context on a GPU that a job may
 * have filled. What the host's pool has no room for is read where it is.
 */
int tfs_view_for_reading(struct tensorfs *fs, const char *step, struct tensorfs_item *items,
			 size_t count, struct tensorfs_options options, struct tfs_why *why)
{
	options.device = TENSORFS_HOST;

	int err = tensorfs_run(fs, TENSORFS_OP_VIEW, step, items, count, &options);

	if (err == -ENOSPC) {
		tensorfs_run(fs, TENSORFS_OP_RELEASE, NULL, items, count, NULL);
		options.device = TENSORFS_AUTO;
		err = tensorfs_run(fs, TENSORFS_OP_VIEW, step, items, count, &options);
	}
	return tfs_library_result(err, why);
}
