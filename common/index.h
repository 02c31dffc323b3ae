/*
 * A hash index for what there may be millions of. Unlike a tfs_table, it costs an item 16 bytes
 * and not 70, and grows by one bucket at a time, so it never stops the loop. It keeps no order.
 */
#ifndef TFS_COMMON_INDEX_H
#define TFS_COMMON_INDEX_H

#include <stddef.h>
#include <stdint.h>

/* Must be the first member of what it indexes. */
struct tfs_index_link {
	struct tfs_index_link *next;
};

/* Its low bits must be well mixed. */
typedef uint64_t tfs_hash_fn(const void *item);

/* For ids that mostly count up: neighbours stay neighbours, and so share a cache line. */
static inline uint64_t tfs_hash_id(uint64_t id)
{
	uint64_t rest = (id >> 5) * UINT64_C(0x9e3779b97f4a7c15);

	return id + ((rest ^ rest >> 32) * UINT64_C(0xd6e8feb86659fd93) >> 32);
}

/* Zeroed, it is empty; empty, it holds no memory. */
struct tfs_index {
	struct tfs_index_link **buckets;
	size_t count, bucket_count;
};

void tfs_index_add(struct tfs_index *index, void *item, tfs_hash_fn *hash_of);
void tfs_index_remove(struct tfs_index *index, void *item, tfs_hash_fn *hash_of);

/* The items that may have this hash, in turn, and then NULL. */
void *tfs_index_first(const struct tfs_index *index, uint64_t hash);
static inline void *tfs_index_next(const void *item)
{
	return ((const struct tfs_index_link *)item)->next;
}

#endif
