/* Counted bytes whose unknown tail is ignored, so that a later release can add fields. */
#ifndef TFS_CLUSTER_VIEW_COUNTED_H
#define TFS_CLUSTER_VIEW_COUNTED_H

#include "common/buf.h"

/* Returns what tfs_counted_end() needs once the fields are written. */
static inline size_t tfs_counted_begin(struct tfs_buf *buf)
{
	tfs_put_u32(buf, 0);
	return buf->size;
}

static inline void tfs_counted_end(struct tfs_buf *buf, size_t start)
{
	tfs_patch_u32(buf, start - sizeof(uint32_t), (uint32_t)(buf->size - start));
}

/* The caller passes a failure to read the fields on to `reader`. */
static inline struct tfs_reader tfs_get_counted(struct tfs_reader *reader)
{
	return tfs_reader_of(tfs_get_bytes(reader));
}

#endif
