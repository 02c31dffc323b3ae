/*
 * The bytes of small values that came to their home inside a PUBLISH. If no reader is waiting, the
 * home keeps them for one that comes later, so that they need not cross the network again. It is no
 * holder of such a value: the oldest bytes are dropped without a word, and readers then pull.
 */
#include "common/alloc.h"
#include "fs/rendezvous/directory/binding.h"

#define STASH_MAX (4 * TFS_MIB)

struct stashed {
	struct tfs_index_link slot;
	struct tfs_list link; /* oldest first */
	struct tfs_value *value;
	size_t size;
	uint8_t bytes[];
};

static uint64_t hash_of(const void *stashed)
{
	return tfs_hash_id(((const struct stashed *)stashed)->value->id);
}

static struct tfs_stash *stash_of(const struct tfs_value *value)
{
	return &value->binding->step->core->stash;
}

static struct stashed *find(const struct tfs_value *value)
{
	struct stashed *stashed = tfs_index_first(&stash_of(value)->index, tfs_hash_id(value->id));

	while (stashed->value != value)
		stashed = tfs_index_next(stashed);
	return stashed;
}

void tfs_stash_drop(struct tfs_value *value)
{
	if (!value->is_stashed)
		return;

	struct tfs_stash *stash = stash_of(value);
	struct stashed *stashed = find(value);

	value->is_stashed = false;
	stash->size -= sizeof(*stashed) + stashed->size;
	tfs_index_remove(&stash->index, stashed, hash_of);
	tfs_list_remove(&stashed->link);
	free(stashed);
}

void tfs_stash_add(struct tfs_value *value, struct tfs_bytes bytes)
{
	struct tfs_stash *stash = stash_of(value);
	struct stashed *stashed = tfs_realloc(NULL, sizeof(*stashed) + bytes.size);

	stashed->value = value;
	stashed->size = bytes.size;
	memcpy(stashed->bytes, bytes.data, bytes.size);
	value->is_stashed = true;
	stash->size += sizeof(*stashed) + stashed->size;
	tfs_index_add(&stash->index, stashed, hash_of);
	tfs_list_append(&stash->values, &stashed->link);
	while (stash->size > STASH_MAX)
		tfs_stash_drop(tfs_list_first(&stash->values, struct stashed, link)->value);
}

struct tfs_bytes tfs_stash_bytes(const struct tfs_value *value)
{
	const struct stashed *stashed = find(value);

	return (struct tfs_bytes){ stashed->bytes, stashed->size };
}
