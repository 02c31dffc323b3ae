/* Where a copy's bytes are on this node, how many they are, and when they were last read. */
#include "common/alloc.h"
#include "fs/rendezvous/replica/copy.h"

/* TFS_TIERS for a client's own memory. */
static enum tfs_tier tier_of(uint32_t space)
{
	if (space >= TFS_SPACE_EXTERNAL)
		return space == TFS_SPACE_DISK ? TFS_TIER_DISK : TFS_TIERS;
	return space == TENSORFS_HOST ? TFS_TIER_HOST : TFS_TIER_GPU;
}

struct tfs_placement *tfs_placement_create(struct tfs_copy *copy, uint32_t space)
{
	struct tfs_placement *placement =
		copy->first_placement.copy ? tfs_alloc(sizeof(*placement)) : &copy->first_placement;
	struct tfs_placement **end = &copy->placements;

	while (*end)
		end = &(*end)->next;
	*end = placement;
	placement->copy = copy;
	placement->space = (uint8_t)space;
	return placement;
}

static void move_to_end(struct tfs_placement *placement)
{
	struct tfs_space *space = &placement->copy->step->core->spaces[placement->space];

	tfs_list_remove(&placement->link);
	tfs_list_append(placement->is_kept ? &space->kept : &space->unkept, &placement->link);
}

/* `sign` is 1 or -1. */
static void account(const struct tfs_placement *placement, int sign)
{
	struct tfs_step *step = placement->copy->step;
	uint64_t change = (uint64_t)sign * step->core->io->size_of(placement->block);

	if (placement->space == TFS_SPACE_EXTERNAL)
		return;
	step->core->spaces[placement->space].bytes[placement->is_kept] += change;
	step->usage.bytes[tier_of(placement->space)] += change;
	step->usage.kept_bytes += placement->is_kept ? change : 0;
}

void tfs_placement_fill(struct tfs_placement *placement, struct tfs_block *block,
			uint32_t transport)
{
	struct tfs_core_io *io = placement->copy->step->core->io;

	placement->link = (struct tfs_list){ 0 };
	placement->block = io->ref(block);
	placement->transport = (uint8_t)transport;
	io->set_placed(block, placement, true);
	account(placement, 1);
	move_to_end(placement);
}

void tfs_placement_set_kept(struct tfs_placement *placement, bool is_kept)
{
	account(placement, -1);
	placement->copy->step->core->counts.keeps += is_kept && !tfs_copy_is_kept(placement->copy);
	placement->is_kept = is_kept;
	account(placement, 1);
	move_to_end(placement);
}

void tfs_placement_destroy(struct tfs_placement *placement)
{
	struct tfs_copy *copy = placement->copy;
	struct tfs_core_io *io = copy->step->core->io;
	struct tfs_placement **link = &copy->placements;

	while (*link && *link != placement)
		link = &(*link)->next;
	*link = placement->next;
	if (placement->block) {
		account(placement, -1);
		tfs_list_remove(&placement->link);
		io->set_placed(placement->block, placement, false);
		io->unref(placement->block);
	} else {
		placement->fetch->owner = NULL;
	}
	if (placement == &copy->first_placement)
		*placement = (struct tfs_placement){ 0 };
	else
		free(placement);
}

/* Whole, or still arriving. */
struct tfs_placement *tfs_copy_find_placement(const struct tfs_copy *copy, uint32_t space)
{
	struct tfs_placement *placement = copy ? copy->placements : NULL;

	while (placement && placement->space != space)
		placement = placement->next;
	return placement;
}

/* In `space` if it is there, else in the first pool that has it, else wherever it is. */
struct tfs_placement *tfs_copy_find_whole(const struct tfs_copy *copy, uint32_t space)
{
	struct tfs_placement *found = NULL;

	for (struct tfs_placement *it = copy ? copy->placements : NULL; it; it = it->next)
		if (it->block && (!found || it->space == space ||
				  (found->space >= TFS_SPACE_EXTERNAL && found->space != space)))
			found = it;
	return found;
}

struct tfs_placement *tfs_placement_find_lower(const struct tfs_placement *placement)
{
	for (struct tfs_placement *it = placement->copy->placements; it; it = it->next)
		if (it->block && it->space != TFS_SPACE_EXTERNAL &&
		    tier_of(it->space) > tier_of(placement->space))
			return it;
	return NULL;
}

bool tfs_copy_is_kept(const struct tfs_copy *copy)
{
	for (const struct tfs_placement *it = copy->placements; it; it = it->next)
		if (it->is_kept)
			return true;
	return false;
}

uint64_t tfs_copy_read_ms(const struct tfs_copy *copy)
{
	uint64_t now_ms = tfs_core_now(copy->step->core);

	return now_ms - tfs_min((uint32_t)now_ms - copy->read_ms, now_ms);
}

bool tfs_copy_is_leased(const struct tfs_copy *copy)
{
	return copy->leases &&
	       tfs_core_now(copy->step->core) < tfs_copy_read_ms(copy) + TFS_LEASE_MS;
}

static void touch(struct tfs_copy *copy, int change)
{
	int leases = (tfs_copy_is_leased(copy) ? copy->leases : 0) + change;

	copy->leases = leases < 0 ? 0 : (uint8_t)tfs_min((unsigned)leases, UINT8_MAX);
	copy->read_ms = (uint32_t)tfs_core_now(copy->step->core);
	tfs_list_remove(&copy->link);
	tfs_list_append(&copy->step->copies, &copy->link);
	for (struct tfs_placement *it = copy->placements; it; it = it->next)
		if (it->block)
			move_to_end(it);
}

void tfs_copy_note_read(struct tfs_copy *copy)
{
	touch(copy, -1);
}

bool tfs_copy_lease(struct tfs_core *core, uint64_t id)
{
	const struct tfs_placement *whole =
		tfs_copy_find_whole(tfs_copy_find(core, id), TENSORFS_HOST);

	if (whole)
		touch(whole->copy, 1);
	return whole;
}
