/*
 * A limit on the bytes that some transfers have under way. The parties that wait take turns, and
 * each one's reservations are granted in order.
 */
#ifndef TFS_FS_STORE_BUDGET_H
#define TFS_FS_STORE_BUDGET_H

#include "common/list.h"

/* Enough for one set to be copied while another moves, and a third is being asked for. */
#define TFS_BUDGET_MAX (48 * TFS_MIB)

struct tfs_budget {
	uint64_t limit, used;
	uint64_t last_party;
	struct tfs_list waiting;
};

struct tfs_reservation;
typedef void tfs_granted_fn(struct tfs_reservation *reservation);

/* Zeroed, it holds nothing. */
struct tfs_reservation {
	struct tfs_list link;
	struct tfs_budget *budget;
	uint64_t party, size;
	bool is_granted;
	tfs_granted_fn *granted;
};

void tfs_budget_init(struct tfs_budget *budget, uint64_t limit);

/* After so many bytes found no room. False if no smaller limit could help. */
bool tfs_budget_shrink(struct tfs_budget *budget, uint64_t failed_size);

/*
 * Runs `granted`, perhaps at once. One that is larger than the limit is granted alone. Party 0 does
 * not wait for a turn.
 */
void tfs_budget_reserve(struct tfs_reservation *reservation, struct tfs_budget *budget,
			uint64_t party, uint64_t size, tfs_granted_fn *granted);
/* Gives it back, or stops waiting. May run the `granted` of others. */
void tfs_budget_release(struct tfs_reservation *reservation);

#endif
