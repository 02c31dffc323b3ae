/*
 * The difference between two tensors of one size. Any thread; both directions use the cores.
 *
 * The tensor is cut into blocks. A delta starts with a table that gives, for each, the u32 size of
 * its encoding and the u64 XXH3 of its new bytes. The encodings follow in order. One that is as
 * long as its block is the block. Any other is, for each element that changed, the number of
 * unchanged elements before it (seven bits to a byte, lowest first), and then its new bytes.
 */
#ifndef TFS_FS_STORE_DELTA_H
#define TFS_FS_STORE_DELTA_H

#include "common/buf.h"

#define TFS_DELTA_BLOCK (256 * TFS_KIB) /* stays in the cache between its two passes */

struct tfs_delta_ends {
	const uint8_t *old;
	uint8_t *new;
	uint64_t size;
	uint32_t width; /* of an element: 1, 2, 4 or 8, and a divisor of `size` */
};

struct tfs_delta {
	uint64_t size; /* of all of it, as written */
	size_t count;
	struct tfs_delta_block {
		struct tfs_buf encoding; /* empty too for a block that goes whole */
		bool is_whole;
		uint64_t hash;
	} blocks[];
};

/* The width for a tensor's dtype. */
uint32_t tfs_delta_width(uint32_t dtype);

/* NULL if it would be more than half as large as the tensor. */
struct tfs_delta *tfs_delta_create(const struct tfs_delta_ends *ends);
void tfs_delta_write(const struct tfs_delta *delta, const struct tfs_delta_ends *ends, void *out);
void tfs_delta_destroy(struct tfs_delta *delta); /* takes NULL */

/* Fills `new`. False if the bytes are no delta, or the result is not what their maker had. */
bool tfs_delta_apply(struct tfs_bytes delta, const struct tfs_delta_ends *ends);

#endif
