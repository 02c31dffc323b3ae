/* Dtypes and shapes. */
#ifndef TFS_TENSOR_DESC_H
#define TFS_TENSOR_DESC_H

#include "common/why.h"

struct tfs_shape_text {
	char text[TENSORFS_RANK_MAX * 21];
};

/* NULL and 0 for a dtype that does not exist. */
const char *tfs_dtype_name(uint32_t dtype);
uint32_t tfs_dtype_size(uint32_t dtype);
int tfs_dtype_parse(const char *name, uint32_t *dtype);

const char *tfs_transport_name(uint32_t transport);

/* The size that the dtype and shape come to, whatever desc->size says. */
int tfs_desc_measure(const struct tensorfs_desc *desc, uint64_t *size, struct tfs_why *why);

/* Checks everything in a description that came from outside. */
int tfs_desc_check(const struct tensorfs_desc *desc, struct tfs_why *why);

bool tfs_desc_same_type(const struct tensorfs_desc *a, const struct tensorfs_desc *b);

/* A plain file. */
static inline struct tensorfs_desc tfs_desc_of_bytes(uint64_t size)
{
	return (struct tensorfs_desc){ size, TENSORFS_UINT8, 1, 0, { size } };
}

/* "2,3"; a scalar's shape is empty. The parser also takes "(2, 3)", "[2,3]" and "(3,)". */
struct tfs_shape_text tfs_shape_text(const struct tensorfs_desc *desc);
int tfs_shape_parse(const char *text, struct tensorfs_desc *desc);

#endif
