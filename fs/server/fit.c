#include "fs/server/fit.h"

#include <errno.h>

#include "common/alloc.h"
#include "common/text.h"

struct counted {
	struct tfs_slot slot;
	uint64_t id;
};

bool tfs_fit_is_wanted(const struct tfs_call *call)
{
	const uint32_t others = TENSORFS_SKIP_MISSING | TENSORFS_SKIP_EXISTING | TENSORFS_CHANGED;
	uint32_t flags = call->terms.flags;

	if (!(flags & TENSORFS_MUST_FIT) || flags & others || call->count < 2 || call->loan)
		return false;
	return call->op == TENSORFS_OP_ALLOC ||
	       (call->op == TENSORFS_OP_VIEW && flags & TENSORFS_MATCH);
}

/* A value that several entries read, as through symlinks, may take its room only once. */
static bool is_new(struct tfs_table *counted, uint64_t id)
{
	if (tfs_table_find_id(counted, id))
		return false;

	struct counted *value = tfs_alloc(sizeof(*value));

	value->id = id;
	tfs_table_add_id(counted, &value->slot, &value->id);
	return true;
}

static void add_up(const struct tfs_call *call, bool are_found, uint64_t needs[TFS_SPACES_MAX])
{
	struct tfs_table counted = { 0 };

	for (size_t i = 0; i < call->count; i++) {
		const struct tensorfs_entry *entry = &call->entries[i];
		uint32_t space = __atomic_load_n(&entry->space, __ATOMIC_RELAXED);
		uint64_t size = entry->desc.size;
		bool is_carried = size <= entry->data_length - entry->head_length;

		if (entry->status || space >= TFS_SPACES_MAX || is_carried ||
		    (are_found && !is_new(&counted, entry->id)))
			continue;
		if (!space && call->op == TENSORFS_OP_ALLOC)
			space = TENSORFS_HOST;
		if (__builtin_add_overflow(needs[space], tfs_round_up(size, TENSORFS_ALIGNMENT),
					   &needs[space]))
			needs[space] = UINT64_MAX;
	}
	tfs_table_for_each (value, &counted, struct counted) {
		tfs_table_remove(&counted, &value->slot);
		free(value);
	}
}

static int refuse(const struct tfs_call *call, const struct tfs_pool *pool, uint64_t size,
		  struct tfs_why *why)
{
	bool is_host = pool->gpu == TFS_HOST;

	return tfs_fail(
		why, -ENOSPC,
		"step %s, on node %s: the %s pool has no room for a batch of %s, since it has %s in all; %s, or raise %s",
		call->terms.step, call->server->store->cluster->config->name,
		is_host ? "host" : tfs_space_text(pool->space).text, tfs_size_text(size).text,
		tfs_size_text(pool->capacity).text,
		call->op == TENSORFS_OP_VIEW ? "read with a budget" : "share it, put less at once",
		is_host ? "--host-memory" : "--gpu-memory");
}

int tfs_fit_check(const struct tfs_call *call, bool are_found, struct tfs_why *why)
{
	uint64_t needs[TFS_SPACES_MAX] = { 0 };
	struct tfs_pool *pool;

	add_up(call, are_found, needs);
	for (uint32_t space = TENSORFS_HOST; space < TFS_SPACES_MAX; space++)
		if (needs[space] &&
		    !tfs_memory_find(&call->server->store->memory, space, &pool, NULL) &&
		    needs[space] > pool->capacity)
			return refuse(call, pool, needs[space], why);
	return 0;
}
