/*
 * TRIM: drops the spare copies, retires the segments that are then empty, and ends once the daemon
 * and its clients have unmapped them. A GPU's memory is free only when the last of them has.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/alloc.h"
#include "fs/server/entry.h"

#define EVICTIONS_PER_TURN 1024
#define POLL_MS 1

struct trim {
	uint64_t deadline_ms, size;
	uint64_t retired[TFS_SPACES_MAX]; /* each pool's count, just after this trimmed it */
	uint64_t unmaps_sent;		  /* to the caller, by then */
};

static bool covers(const struct tfs_entry *entry, uint32_t space)
{
	return tfs_entry_store(entry)->memory.pools[space] &&
	       (entry->space == TENSORFS_AUTO || entry->space == space);
}

static bool is_unmapped(const struct tfs_entry *entry)
{
	const struct trim *trim = entry->state;

	for (uint32_t space = TENSORFS_HOST; space < TFS_SPACES_MAX; space++)
		if (covers(entry, space) &&
		    tfs_entry_store(entry)->memory.pools[space]->unmapped_count <
			    trim->retired[space])
			return false;
	tfs_table_for_each (client, &entry->call->server->clients, struct tfs_client)
		if (tfs_windows_are_syncing(client))
			return false;
	return entry->call->client->unmaps_done >= trim->unmaps_sent;
}

static void await_unmapping(struct tfs_timer *timer)
{
	struct tfs_entry *entry = tfs_container_of(timer, struct tfs_entry, timer);
	const struct trim *trim = entry->state;
	char text[24];

	if (is_unmapped(entry)) {
		size_t length = (size_t)snprintf(text, sizeof(text), "%" PRIu64, trim->size);

		tfs_entry_answer(entry, &(struct tfs_outcome){ .why = "" },
				 (struct tfs_bytes){ text, length });
	} else if (tfs_now_ms() >= trim->deadline_ms) {
		tfs_entry_end(entry, -ETIMEDOUT,
			      "the memory was not unmapped in time; it goes back once it has been");
	} else {
		tfs_loop_after(tfs_entry_store(entry)->loop, timer, POLL_MS, await_unmapping);
	}
}

static void retire_segments(struct tfs_entry *entry)
{
	struct trim *trim = entry->state;

	for (uint32_t space = TENSORFS_HOST; space < TFS_SPACES_MAX; space++) {
		struct tfs_pool *pool = tfs_entry_store(entry)->memory.pools[space];

		if (covers(entry, space)) {
			trim->size += tfs_pool_trim(pool, UINT64_MAX);
			trim->retired[space] = pool->retired_count;
		}
	}
	tfs_table_for_each (client, &entry->call->server->clients, struct tfs_client)
		tfs_windows_sync(client);
	trim->unmaps_sent = entry->call->client->unmaps_sent;
	await_unmapping(&entry->timer);
}

static void evict_spares(struct tfs_timer *timer)
{
	struct tfs_entry *entry = tfs_container_of(timer, struct tfs_entry, timer);
	struct tfs_store *store = tfs_entry_store(entry);
	unsigned left = EVICTIONS_PER_TURN;

	for (uint32_t space = TENSORFS_HOST; space < TFS_SPACES_MAX; space++)
		while (left && covers(entry, space) && tfs_store_evict(store, space))
			left--;
	if (left)
		retire_segments(entry);
	else
		tfs_loop_after(store->loop, timer, POLL_MS, evict_spares);
}

int tfs_entry_trim(struct tfs_entry *entry, const struct tensorfs_entry *fields,
		   struct tfs_why *why)
{
	const struct tfs_store *store = tfs_entry_store(entry);
	struct trim trim = { .deadline_ms = entry->call->deadline_ms };
	int err = tfs_entry_choose_space(entry, fields->space, why);

	if (err)
		return err;
	if (!trim.deadline_ms)
		trim.deadline_ms = tfs_now_ms() + store->config->timeout_ms;
	entry->state = tfs_memdup(&trim, sizeof(trim));
	tfs_loop_after(store->loop, &entry->timer, POLL_MS, evict_spares);
	return 0;
}
