/* The limit on the memory that the records of keys take, as copies and at their home. */
#include <errno.h>

#include "common/text.h"
#include "fs/rendezvous/core.h"

/* Between a read's searches for a spare copy, once one has found them all in use. */
#define SEARCH_PAUSE_MS 100

/* About what a step's record takes, in the core and in the store. */
#define STEP_MEMORY 768

static bool is_full(const struct tfs_core *core)
{
	return core->config.key_memory && core->counts.key_memory >= core->config.key_memory;
}

static bool make_room(struct tfs_core *core)
{
	for (uint32_t space = TENSORFS_HOST; is_full(core) && space < TFS_COUNT(core->spaces);)
		if (!tfs_core_evict(core, space))
			space++;
	return !is_full(core);
}

int tfs_room_check(struct tfs_core *core, struct tfs_why *why)
{
	if (make_room(core))
		return 0;
	return tfs_fail(
		why, -ENOSPC,
		"node %s has no room for another key: their records take all of its %s; remove steps that are finished, or raise --key-memory",
		tfs_peer_name(core, core->self), tfs_size_text(core->config.key_memory).text);
}

void tfs_room_make_for_read(struct tfs_core *core)
{
	if (is_full(core) && tfs_core_now(core) >= core->next_search_ms && !make_room(core))
		core->next_search_ms = tfs_core_now(core) + SEARCH_PAUSE_MS;
}

int tfs_room_check_step(const struct tfs_step *step, struct tfs_why *why)
{
	struct tfs_core *core = step->core;
	size_t count = tfs_table_count(&core->steps);

	if (!core->config.key_memory || count <= core->config.key_memory / STEP_MEMORY ||
	    step->record.is_made || step->binding_index.count || !tfs_list_is_empty(&step->copies))
		return 0;
	return tfs_fail(
		why, -ENOSPC,
		"node %s has no room for another step: it remembers %zu, each for up to ten minutes after its removal; use fewer steps, or raise --key-memory",
		tfs_peer_name(core, core->self), count - 1);
}
