#include "tensor/formats/reorder.h"

#include <string.h>

#include "tensor/desc.h"
#include "tensor/formats/element.h"

void tfs_reorder_bytes(uint32_t dtype, void *elements, size_t size)
{
	size_t width = tfs_dtype_size(dtype) / (tfs_dtype_is_complex(dtype) ? 2 : 1);

	for (uint8_t *number = elements; size; number += width, size -= width) {
		for (uint8_t *low = number, *high = number + width - 1; low < high; low++, high--) {
			uint8_t byte = *low;

			*low = *high;
			*high = byte;
		}
	}
}

/* Walks a column-major tensor in row-major order. */
struct walk {
	uint64_t index[TENSORFS_RANK_MAX];
	uint64_t strides[TENSORFS_RANK_MAX];
	uint64_t offset;
};

static struct walk walk_from(const struct tensorfs_desc *desc, uint64_t element)
{
	struct walk walk = { .strides = { tfs_dtype_size(desc->dtype) } };

	for (size_t axis = 1; axis < desc->rank; axis++)
		walk.strides[axis] = walk.strides[axis - 1] * desc->shape[axis - 1];
	for (size_t axis = desc->rank; axis--; element /= desc->shape[axis]) {
		walk.index[axis] = element % desc->shape[axis];
		walk.offset += walk.index[axis] * walk.strides[axis];
	}
	return walk;
}

static void walk_on(struct walk *walk, const struct tensorfs_desc *desc)
{
	for (size_t axis = desc->rank; axis--;) {
		walk->offset += walk->strides[axis];
		if (++walk->index[axis] < desc->shape[axis])
			return;
		walk->offset -= walk->strides[axis] * desc->shape[axis];
		walk->index[axis] = 0;
	}
}

void tfs_reorder_axes(const struct tensorfs_desc *desc, const void *column_major, uint64_t offset,
		      size_t size, void *out)
{
	size_t width = tfs_dtype_size(desc->dtype);

	if (!size)
		return;

	struct walk walk = walk_from(desc, offset / width);

	for (size_t done = 0; done < size; done += width, walk_on(&walk, desc))
		memcpy((char *)out + done, (const char *)column_major + walk.offset, width);
}
