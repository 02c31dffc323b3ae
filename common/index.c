/* Linear hashing: bucket n splits off from the one whose number is n without its highest bit. */
#include "common/index.h"

#include <string.h>

#include "common/slab.h"
#include "common/util.h"

/* These come from the slabs, since many an index is empty between requests. */
#define FIRST_BUCKETS 16

#define SPLITS_AHEAD 4

static size_t highest_bit(size_t number)
{
	return (size_t)1 << (63 - __builtin_clzll(number));
}

static struct tfs_index_link **bucket_of(const struct tfs_index *index, uint64_t hash)
{
	size_t half = highest_bit(index->bucket_count), number = hash & (2 * half - 1);

	return &index->buckets[number < index->bucket_count ? number : number - half];
}

static void push(struct tfs_index *index, struct tfs_index_link *link, tfs_hash_fn *hash_of)
{
	struct tfs_index_link **bucket = bucket_of(index, hash_of(link));

	link->next = *bucket;
	*bucket = link;
}

static void double_buckets(struct tfs_index *index, size_t count)
{
	struct tfs_index_link **old = index->buckets;

	index->buckets =
		tfs_realloc(count == FIRST_BUCKETS ? NULL : old, 2 * count * sizeof(void *));
	if (count != FIRST_BUCKETS)
		return;
	memcpy(index->buckets, old, count * sizeof(void *));
	tfs_slab_free(old);
}

static void add_bucket(struct tfs_index *index, tfs_hash_fn *hash_of)
{
	size_t new = index->bucket_count++, half = new ? highest_bit(new) : 0;

	if (!new)
		index->buckets = tfs_slab_alloc(FIRST_BUCKETS * sizeof(void *));
	else if (new == half &&new >= FIRST_BUCKETS)
		double_buckets(index, new);
	index->buckets[new] = NULL;

	struct tfs_index_link *link = index->buckets[new - half];

	/* Buckets split in order, and reading a bucket's first item would be a cache miss. */
	__builtin_prefetch(index->buckets[tfs_min(new - half + SPLITS_AHEAD, new)]);

	index->buckets[new - half] = NULL;
	for (struct tfs_index_link *next; link; link = next) {
		next = link->next;
		push(index, link, hash_of);
	}
}

void tfs_index_add(struct tfs_index *index, void *item, tfs_hash_fn *hash_of)
{
	if (++index->count > index->bucket_count)
		add_bucket(index, hash_of);
	push(index, item, hash_of);
}

void tfs_index_remove(struct tfs_index *index, void *item, tfs_hash_fn *hash_of)
{
	struct tfs_index_link **link = bucket_of(index, hash_of(item));

	while (*link != item)
		link = &(*link)->next;
	*link = (*link)->next;
	if (--index->count)
		return;
	if (index->bucket_count <= FIRST_BUCKETS)
		tfs_slab_free(index->buckets);
	else
		free(index->buckets);
	*index = (struct tfs_index){ 0 };
}

void *tfs_index_first(const struct tfs_index *index, uint64_t hash)
{
	return index->count ? *bucket_of(index, hash) : NULL;
}
