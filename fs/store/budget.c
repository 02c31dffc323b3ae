#include "fs/store/budget.h"

void tfs_budget_init(struct tfs_budget *budget, uint64_t limit)
{
	*budget = (struct tfs_budget){ .limit = limit };
	tfs_list_init(&budget->waiting);
}

static void grant_what_fits(struct tfs_budget *budget)
{
	struct tfs_reservation *next;

	while ((next = tfs_list_first(&budget->waiting, struct tfs_reservation, link)) &&
	       (!budget->used || budget->used + next->size <= budget->limit)) {
		tfs_list_remove(&next->link);
		budget->used += next->size;
		next->is_granted = true;
		next->granted(next);
	}
}

void tfs_budget_reserve(struct tfs_reservation *reservation, struct tfs_budget *budget,
			uint64_t size, tfs_granted_fn *granted)
{
	*reservation =
		(struct tfs_reservation){ .budget = budget, .size = size, .granted = granted };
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
