#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/index.h"
#include "common/slab.h"

static inline unsigned hash_key(const void *key, size_t size)
{
	uint64_t id;

	if (size != sizeof(id))
		return (unsigned)XXH3_64bits(key, size);
	memcpy(&id, key, sizeof(id));
	return (unsigned)tfs_hash_id(id);
}

/* Many tables are empty between requests, and so make and free their buckets for each. */
static void *allocate(size_t size)
{
	return size <= TFS_SLAB_RECORD_MAX ? tfs_slab_alloc(size) : tfs_alloc(size);
}

static void release(void *memory, size_t size)
{
	if (size <= TFS_SLAB_RECORD_MAX)
		tfs_slab_free(memory);
	else
		free(memory);
}

#define uthash_malloc allocate
#define uthash_free release
#define HASH_FUNCTION(key, size, hash) ((hash) = hash_key(key, size))

#include "common/table.h"

// NOLINTBEGIN(readability-function-*): the size of these is that of uthash's macros

void tfs_table_add(struct tfs_table *table, struct tfs_slot *slot, const void *key, size_t size)
{
	HASH_ADD_KEYPTR(hh, table->head, key, size, slot);

	/* Left to itself, it waits for a chain of ten, and each link is a cache miss. */
	UT_hash_table *whole = slot->hh.tbl;

	if (whole->num_items > whole->num_buckets)
		HASH_EXPAND_BUCKETS(hh, whole, unused);
}

void *tfs_table_find(const struct tfs_table *table, const void *key, size_t size)
{
	struct tfs_slot *slot;

	HASH_FIND(hh, table->head, key, size, slot);
	return slot;
}

/* With the size known, comparing keys needs no call. */
void *tfs_table_find_id(const struct tfs_table *table, uint64_t id)
{
	struct tfs_slot *slot;

	HASH_FIND(hh, table->head, &id, sizeof(id), slot);
	return slot;
}

void tfs_table_remove(struct tfs_table *table, struct tfs_slot *slot)
{
	HASH_DELETE(hh, table->head, slot);
}

// NOLINTEND(readability-function-*)

size_t tfs_table_count(const struct tfs_table *table)
{
	return HASH_COUNT(table->head);
}

void *tfs_table_first(const struct tfs_table *table)
{
	return table->head;
}

void *tfs_table_next(const void *item)
{
	return item ? ((const struct tfs_slot *)item)->hh.next : NULL;
}
