#include "fs/store/budget.h"

#include <tensorfs/types.h>

void tfs_budget_init(struct tfs_budget *budget, uint64_t limit)
{
	*budget = (struct tfs_budget){ .limit = limit };
	tfs_list_init(&budget->waiting);
}

bool tfs_budget_shrink(struct tfs_budget *budget, uint64_t failed_size)
{
	bool can_help = budget->limit > TENSORFS_BUDGET_MIN || budget->used > TENSORFS_BUDGET_MIN ||
			failed_size > TENSORFS_BUDGET_MIN / 2;

	budget->limit = tfs_max(tfs_min(budget->limit, budget->used / 2), TENSORFS_BUDGET_MIN);
	return can_help;
}

/* The first of the party whose number follows the last one's, in a circle. */
static struct tfs_reservation *next_in_turn(const struct tfs_budget *budget)
{
	struct tfs_reservation *next = NULL;

	tfs_list_for_each (it, &budget->waiting, struct tfs_reservation, link) {
		if (!next ||
		    it->party - budget->last_party - 1 < next->party - budget->last_party - 1)
			next = it;
		if (!next->party)
			break;
	}
	return next;
}

static void grant_what_fits(struct tfs_budget *budget)
{
	struct tfs_reservation *next;

	while ((next = next_in_turn(budget)) &&
	       (!budget->used || budget->used + next->size <= budget->limit)) {
		tfs_list_remove(&next->link);
		budget->used += next->size;
		budget->last_party = next->party;
		next->is_granted = true;
		next->granted(next);
	}
}

void tfs_budget_reserve(struct tfs_reservation *reservation, struct tfs_budget *budget,
			uint64_t party, uint64_t size, tfs_granted_fn *granted)
{
	*reservation = (struct tfs_reservation){
		.budget = budget, .party = party, .size = size, .granted = granted
	};
	tfs_list_append(&budget->waiting, &reservation->link);
	grant_what_fits(budget);
}

void tfs_budget_release(struct tfs_reservation *reservation)
{
	struct tfs_budget *budget = reservation->budget;

	if (!budget)
		return;
	tfs_list_remove(&reservation->link);
	budget->used -= reservation->is_granted ? reservation->size : 0;
	reservation->budget = NULL;
	grant_what_fits(budget);
}
