/* The numbers that a tensor's bytes stand for, in every dtype. */
#ifndef TFS_TENSOR_FORMATS_ELEMENT_H
#define TFS_TENSOR_FORMATS_ELEMENT_H

#include <tensorfs/types.h>

#include "common/util.h"

bool tfs_dtype_is_integer(uint32_t dtype); /* bool included */
bool tfs_dtype_is_complex(uint32_t dtype);

/* How many numbers an element holds: two if it is complex or packed, and otherwise one. */
unsigned tfs_dtype_parts(uint32_t dtype);

/*
 * Writes count * tfs_dtype_parts() numbers. A long double holds each exactly, 64-bit integers too.
 * The elements need no alignment.
 */
void tfs_elements_decode(uint32_t dtype, const void *elements, size_t count, long double *numbers);

#endif
