/*
 * An intrusive hash table that iterates in order of insertion: uthash, behind functions. Loop
 * thread only, since its memory comes from the slabs.
 */
#ifndef TFS_COMMON_TABLE_H
#define TFS_COMMON_TABLE_H

#include <uthash.h>

#include "common/util.h"

/* Must be the first member of what it indexes. */
struct tfs_slot {
	UT_hash_handle hh;
};

/* Zeroed, it is empty; empty, it holds no memory. */
struct tfs_table {
	struct tfs_slot *head;
};

/* The key is not copied: it must live, unchanged, while the slot is in the table. */
void tfs_table_add(struct tfs_table *table, struct tfs_slot *slot, const void *key, size_t size);
void *tfs_table_find(const struct tfs_table *table, const void *key, size_t size);
void *tfs_table_find_id(const struct tfs_table *table, uint64_t id);
void tfs_table_remove(struct tfs_table *table, struct tfs_slot *slot);
size_t tfs_table_count(const struct tfs_table *table);
void *tfs_table_first(const struct tfs_table *table);
void *tfs_table_next(const void *item); /* NULL gives NULL */

static inline void tfs_table_add_id(struct tfs_table *table, struct tfs_slot *slot,
				    const uint64_t *id)
{
	tfs_table_add(table, slot, id, sizeof(*id));
}

static inline void tfs_table_add_name(struct tfs_table *table, struct tfs_slot *slot,
				      const char *name)
{
	tfs_table_add(table, slot, name, strlen(name));
}

static inline void *tfs_table_find_name(const struct tfs_table *table, const char *name)
{
	return tfs_table_find(table, name, strlen(name));
}

/* Declares `item`. The body may remove it, but no other. */
// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are a type and a name
#define tfs_table_for_each(item, table, type)                                                \
	for (type *item = tfs_table_first(table), *item##_next = tfs_table_next(item); item; \
	     item = item##_next, item##_next = tfs_table_next(item))
// NOLINTEND(bugprone-macro-parentheses)

#endif
