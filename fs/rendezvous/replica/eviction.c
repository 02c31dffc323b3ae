/* Chooses what leaves a memory space, and what leaves a step that is at its quota. */
#include <errno.h>

#include "common/text.h"
#include "fs/rendezvous/replica/copy.h"

/* The share of a quota that is left free, while other nodes have room. */
#define QUOTA_MARGIN 16

/*
 * For a while after a value's owner becomes unreachable, a spare copy may be the last one, and the
 * home may be about to ask this node to keep it. Its first whole placement stays until then.
 */
static bool may_be_asked_for(const struct tfs_placement *placement)
{
	const struct tfs_copy *copy = placement->copy;
	const struct tfs_core *core = copy->step->core;

	return !copy->is_cached && tfs_core_now(core) < core->unsettled_until_ms &&
	       !tfs_copy_is_kept(copy) && !tfs_peer_is_reachable(core, tfs_copy_owner(copy)) &&
	       tfs_copy_find_whole(copy, TENSORFS_AUTO) == placement;
}

static bool is_orphan(const struct tfs_copy *copy)
{
	return !copy->is_cached && !tfs_copy_is_kept(copy) &&
	       !tfs_peer_is_live(copy->step->core, tfs_copy_owner(copy));
}

static enum tfs_worth worth_of(const struct tfs_placement *placement)
{
	if (tfs_placement_find_lower(placement))
		return TFS_WORTH_SPARE;
	if (placement->is_kept)
		return TFS_WORTH_KEPT;
	return placement->copy->is_cached || is_orphan(placement->copy) ? TFS_WORTH_CACHED
									: TFS_WORTH_SPARE;
}

void tfs_core_ignore_leases(struct tfs_core *core, bool are_ignored)
{
	core->ignores_leases = are_ignored;
}

bool tfs_core_has_caches(const struct tfs_core *core)
{
	return core->has_caches;
}

bool tfs_victim_of(struct tfs_placement *placement, struct tfs_victim *victim)
{
	const struct tfs_copy *copy = placement->copy;

	if (!placement->block || placement->space == TFS_SPACE_EXTERNAL ||
	    copy->step->core->io->is_shared(placement->block) ||
	    (tfs_copy_is_leased(copy) && !copy->step->core->ignores_leases) ||
	    may_be_asked_for(placement))
		return false;
	*victim = (struct tfs_victim){ placement, copy->id, placement->block, worth_of(placement) };
	return true;
}

static void hand_keeping(const struct tfs_placement *from, struct tfs_placement *to)
{
	if (!from->is_kept)
		return;
	to->transport = from->transport;
	tfs_placement_set_kept(to, true);
}

void tfs_victim_drop(const struct tfs_victim *victim)
{
	struct tfs_placement *placement = victim->placement;
	struct tfs_placement *lower = tfs_placement_find_lower(placement);
	struct tfs_step *step = placement->copy->step;
	bool is_last = placement->copy->placements == placement && !placement->next;

	hand_keeping(placement, lower);
	step->usage.evictions += is_last;
	step->core->counts.evictions++;
	tfs_placement_give_up(placement);
}

/* Nobody hears of it when a publisher ends, so orphans are set aside as they come up. */
static bool visit_list(struct tfs_list *list, struct tfs_list *orphans, tfs_victim_fn *visit,
		       void *context)
{
	struct tfs_victim victim;

	tfs_list_for_each (placement, list, struct tfs_placement, link) {
		if (!tfs_victim_of(placement, &victim))
			continue;
		if (orphans && victim.worth && !placement->copy->is_cached) {
			tfs_list_remove(&placement->link);
			tfs_list_append(orphans, &placement->link);
		} else if (!visit(context, &victim)) {
			return false;
		}
	}
	return true;
}

void tfs_core_each_victim(struct tfs_core *core, uint32_t space, bool with_kept,
			  tfs_victim_fn *visit, void *context)
{
	struct tfs_space *lists = &core->spaces[space];

	if (visit_list(&lists->unkept, &lists->orphans, visit, context) &&
	    visit_list(&lists->orphans, NULL, visit, context) && with_kept)
		visit_list(&lists->kept, NULL, visit, context);
}

static bool drop_first(void *has_dropped, const struct tfs_victim *victim)
{
	tfs_victim_drop(victim);
	*(bool *)has_dropped = true;
	return false;
}

bool tfs_core_evict(struct tfs_core *core, uint32_t space)
{
	bool has_dropped = tfs_steps_clear_next(core);

	if (!has_dropped)
		tfs_core_each_victim(core, space, false, drop_first, &has_dropped);
	return has_dropped;
}

void tfs_core_drop_spare(struct tfs_core *core, uint64_t id, uint32_t space)
{
	struct tfs_placement *placement = tfs_copy_find_placement(tfs_copy_find(core, id), space);
	struct tfs_victim victim;

	if (placement && !placement->is_kept && tfs_victim_of(placement, &victim) &&
	    (!victim.worth || !placement->copy->is_cached))
		tfs_placement_give_up(placement);
}

uint64_t tfs_core_bytes(const struct tfs_core *core, uint32_t space, bool are_kept)
{
	return core->spaces[space].bytes[are_kept];
}

void tfs_core_add_placement(struct tfs_core *core, uint64_t id, struct tfs_block *block,
			    bool is_awaited)
{
	struct tfs_copy *copy = tfs_copy_find(core, id);
	uint32_t space = core->io->space_of(block);

	if (!copy || tfs_copy_find_placement(copy, space))
		return;
	tfs_placement_fill(tfs_placement_create(copy, space), block, TENSORFS_VIA_COPY);
	if (is_awaited)
		tfs_copy_lease(core, id);
}

void tfs_core_leave_disk(struct tfs_core *core, uint64_t id)
{
	const struct tfs_copy *copy = tfs_copy_find(core, id);
	struct tfs_placement *disk = tfs_copy_find_placement(copy, TFS_SPACE_DISK);
	struct tfs_placement *host = tfs_copy_find_placement(copy, TENSORFS_HOST);

	if (!disk || !host || !host->block)
		return;
	hand_keeping(disk, host);
	tfs_placement_destroy(disk);
}

bool tfs_core_drop_cached(struct tfs_core *core, uint64_t id)
{
	struct tfs_copy *copy = tfs_copy_find(core, id);

	if (!copy || tfs_copy_is_kept(copy))
		return false;
	copy->step->usage.evictions++;
	core->counts.evictions++;
	tfs_copy_give_up(copy);
	return true;
}

static uint64_t quota_of(const struct tfs_step *step)
{
	uint64_t quota = tfs_step_setting(&step->record, TFS_SETTING_QUOTA, 0);

	return quota ? quota : UINT64_MAX;
}

static uint64_t bytes_of(const struct tfs_step *step)
{
	const uint64_t *bytes = step->usage.bytes;

	return bytes[TFS_TIER_GPU] + bytes[TFS_TIER_HOST] + bytes[TFS_TIER_DISK];
}

static int explain_quota(const struct tfs_step *step, uint64_t size, struct tfs_why *why)
{
	return tfs_fail(
		why, -ENOSPC,
		"step %s has no room for %s in its quota: %s of %s is in use on node %s; remove keys, or raise the quota",
		step->name, tfs_size_text(size).text, tfs_size_text(bytes_of(step)).text,
		tfs_size_text(quota_of(step)).text, tfs_peer_name(step->core, step->core->self));
}

static bool could_fit(const struct tfs_step *step, uint64_t size)
{
	return size <= quota_of(step) && step->usage.kept_bytes <= quota_of(step) - size;
}

int tfs_core_check_quota(struct tfs_core *core, const char *name, uint64_t size,
			 struct tfs_why *why)
{
	const struct tfs_step *step = tfs_step_get(core, name);

	return could_fit(step, size) ? 0 : explain_quota(step, size, why);
}

/* Returns false if the copy has nothing to give. */
static bool shed(struct tfs_copy *copy)
{
	struct tfs_victim victim;

	for (struct tfs_placement *it = copy->placements; it; it = it->next) {
		if (tfs_victim_of(it, &victim) && victim.worth != TFS_WORTH_KEPT) {
			tfs_victim_drop(&victim);
			return true;
		}
	}
	return false;
}

/* A copy that has nothing to give goes to the back, so that later searches do not meet it again. */
int tfs_quota_make_room(struct tfs_step *step, uint64_t size, struct tfs_why *why)
{
	const struct tfs_copy *first_skipped = NULL;

	if (size && !could_fit(step, size))
		return explain_quota(step, size, why);
	while (bytes_of(step) > quota_of(step) - size) {
		struct tfs_copy *copy = tfs_list_first(&step->copies, struct tfs_copy, link);

		if (copy == first_skipped || bytes_of(step) == step->usage.kept_bytes)
			return explain_quota(step, size, why);
		if (shed(copy))
			continue;
		first_skipped = first_skipped ? first_skipped : copy;
		tfs_list_remove(&copy->link);
		tfs_list_append(&step->copies, &copy->link);
	}
	return 0;
}

bool tfs_core_has_quota(const struct tfs_core *core, uint64_t id)
{
	const struct tfs_copy *copy = tfs_copy_find(core, id);

	return copy && quota_of(copy->step) != UINT64_MAX;
}

uint64_t tfs_step_oldest_read_ms(struct tfs_step *step, uint32_t space)
{
	struct tfs_core *core = step->core;
	const struct tfs_placement *oldest =
		tfs_list_first(&core->spaces[TENSORFS_HOST].unkept, struct tfs_placement, link);
	const struct tfs_copy *copy = oldest ? oldest->copy : NULL;

	if (bytes_of(step) > quota_of(step) - quota_of(step) / QUOTA_MARGIN)
		copy = tfs_list_first(&step->copies, struct tfs_copy, link);
	else if (!core->io->is_full(core->io, space) || !core->io->is_full(core->io, TENSORFS_HOST))
		return 0;
	return tfs_max(copy ? tfs_copy_read_ms(copy) : tfs_core_now(core), 1);
}
