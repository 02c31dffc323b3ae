/*
 * Which holder a reader should pull from. Readers of a large tensor form a tree in which each node
 * feeds two, and may do so while it is still receiving, so the owner sends at most twice its size.
 */
#include "fs/rendezvous/directory/binding.h"

#define FAN_OUT 2

static struct tfs_holder *source_of(const struct tfs_value *value, const struct tfs_holder *holder)
{
	return holder->source && holder->source <= value->holder_count
		       ? &tfs_holders(value)[holder->source - 1]
		       : NULL;
}

/*
 * Whether the holder's chain of sources is reachable and ends at a whole copy. A chain through the
 * reader would be a cycle.
 */
static bool is_fed(const struct tfs_value *value, const struct tfs_holder *holder, uint64_t reader)
{
	const struct tfs_core *core = value->binding->step->core;

	for (uint32_t hops = 0; holder && hops < value->holder_count; hops++) {
		if (holder->node == reader || !tfs_peer_is_reachable(core, holder->node))
			return false;
		if (holder->is_whole)
			return true;
		holder = source_of(value, holder);
	}
	return false;
}

/* Lower is better: one that has fed fewer than its share, then the nearest, then a whole one. */
static uint64_t cost_of(const struct tfs_core *core, const struct tfs_holder *holder,
			uint64_t reader)
{
	return (uint64_t)(holder->fed / FAN_OUT) << 32 |
	       (uint64_t)tfs_peer_distance(core, holder->node, reader) << 1 | !holder->is_whole;
}

static void assign(struct tfs_value *value, struct tfs_holder *reader)
{
	const struct tfs_core *core = value->binding->step->core;
	struct tfs_holder *best = NULL;
	uint64_t best_cost = UINT64_MAX;

	if (reader->is_whole || is_fed(value, source_of(value, reader), reader->node))
		return;
	tfs_source_release(value, reader);
	for (struct tfs_holder *it = tfs_holders(value);
	     it < tfs_holders(value) + value->holder_count; it++) {
		uint64_t cost = cost_of(core, it, reader->node);

		if (cost < best_cost && (it->is_whole || value->is_relayable) &&
		    is_fed(value, it, reader->node)) {
			best = it;
			best_cost = cost;
		}
	}
	if (best) {
		best->fed += best->fed < UINT16_MAX;
		reader->source = (uint16_t)(best - tfs_holders(value) + 1);
	}
}

uint64_t tfs_source_assign(struct tfs_value *value, struct tfs_holder *reader)
{
	assign(value, reader);
	return source_of(value, reader) ? source_of(value, reader)->node : 0;
}

void tfs_source_release(struct tfs_value *value, struct tfs_holder *reader)
{
	struct tfs_holder *source = source_of(value, reader);

	if (source && source->fed && !reader->is_whole)
		source->fed--;
	reader->source = 0;
}

bool tfs_source_is_crowded(const struct tfs_value *value, uint64_t reader)
{
	if (!value->is_relayable)
		return false;
	for (uint32_t i = 0; i < value->holder_count; i++)
		if (tfs_holders(value)[i].node != reader && tfs_holders(value)[i].source &&
		    !tfs_holders(value)[i].is_whole)
			return true;
	tfs_list_for_each (parked, &value->binding->pending->parked, struct tfs_parked, link)
		if (parked->type == TFS_MSG_WANT && parked->ticket.node != reader &&
		    !value->binding->is_edge)
			return true;
	return false;
}
