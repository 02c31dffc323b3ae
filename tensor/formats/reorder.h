/* From the orders that an .npy file may use to a tensor's: row-major, in the host's byte order. */
#ifndef TFS_TENSOR_FORMATS_REORDER_H
#define TFS_TENSOR_FORMATS_REORDER_H

#include <tensorfs/types.h>

#include "common/util.h"

/* Turns whole elements to the other byte order, in place. */
void tfs_reorder_bytes(uint32_t dtype, void *elements, size_t size);

/* Gives `size` row-major bytes from `offset` on, whole elements, of a column-major tensor. */
void tfs_reorder_axes(const struct tensorfs_desc *desc, const void *column_major, uint64_t offset,
		      size_t size, void *out);

#endif
