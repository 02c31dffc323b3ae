/* Reaches a tensor's bytes piece by piece: in place on the host, and through a buffer on a GPU. */
#ifndef TFS_TOOLS_CLI_FILES_STAGING_H
#define TFS_TOOLS_CLI_FILES_STAGING_H

#include <tensorfs/tensorfs.h>

#include "common/why.h"

/* The most that one piece may be. A multiple of every dtype's size. */
#define TFS_PIECE_SIZE (4 * TFS_MIB)

/* Zeroed, it is ready. */
struct tfs_staging_buffer {
	void *buffer;
	bool has_driver;
};

struct tfs_piece {
	const struct tensorfs_tensor *tensor;
	uint64_t offset;
	size_t size; /* 0 after the last */
};

static inline struct tfs_piece tfs_piece_after(struct tfs_piece piece)
{
	piece.offset += piece.size;
	piece.size = tfs_min(piece.tensor->desc.size - piece.offset, TFS_PIECE_SIZE);
	return piece;
}

static inline struct tfs_piece tfs_piece_first(const struct tensorfs_tensor *tensor)
{
	return tfs_piece_after((struct tfs_piece){ tensor });
}

void tfs_staging_buffer_finish(struct tfs_staging_buffer *staging);

/* The bytes last until the next call with this staging buffer. */
int tfs_staging_buffer_read(struct tfs_staging_buffer *staging, struct tfs_piece piece,
			    const void **bytes, struct tfs_why *why);

/* To write a piece, put its bytes where the first says, and then call the second. */
void *tfs_staging_buffer_space(struct tfs_staging_buffer *staging, struct tfs_piece piece);
int tfs_staging_buffer_deliver(struct tfs_staging_buffer *staging, struct tfs_piece piece,
			       struct tfs_why *why);

/* A VIEW batch for reading on the host. After a failure too, the caller releases the items. */
int tfs_view_for_reading(struct tensorfs *fs, const char *step, struct tensorfs_item *items,
			 size_t count, struct tensorfs_options options, struct tfs_why *why);

#endif
