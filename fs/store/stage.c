#include "fs/store/stage.h"

#include "common/alloc.h"
#include "fs/store/allocation.h"
#include "gpu/external.h"

struct copy {
	struct tfs_move move;
	struct tfs_stage *stage;
};

struct tfs_stage {
	struct tfs_store *store;
	struct tfs_transfer *transfer;
	struct tfs_reservation reservation;
	struct tfs_allocation allocation;
	uint64_t held; /* bytes of the pool */
	size_t count, unfinished;
	struct copy copies[]; /* one for each block of the transfer */
};

static void cancel_copies(struct tfs_stage *stage)
{
	for (size_t i = 0; i < stage->count; i++) {
		tfs_move_cancel(&stage->copies[i].move);
		tfs_block_unref(stage->copies[i].move.pooled);
		stage->copies[i].move.pooled = NULL;
	}
}

static void on_copied(struct tfs_move *move, int err, const char *why)
{
	struct tfs_stage *stage = tfs_container_of(move, struct copy, move)->stage;
	struct tfs_transfer *transfer = stage->transfer;

	if (!err && --stage->unfinished)
		return;
	for (size_t i = 0; i < stage->count && !err; i++) {
		tfs_block_unref(transfer->blocks[i]);
		transfer->blocks[i] = tfs_block_ref(stage->copies[i].move.pooled);
	}
	cancel_copies(stage);
	tfs_transfer_staged(transfer, err, why);
}

static void on_allocated(struct tfs_allocation *allocation, struct tfs_block *block, int err,
			 const char *why)
{
	struct tfs_stage *stage = tfs_container_of(allocation, struct tfs_stage, allocation);
	uint64_t offset = 0;

	if (err) {
		tfs_transfer_staged(stage->transfer, err, why);
		return;
	}
	stage->held = block->extent.size;
	stage->store->staged_bytes[allocation->space] += stage->held;
	for (size_t i = 0; i < stage->count; i++) {
		struct tfs_block *external = stage->transfer->blocks[i];

		stage->copies[i] =
			(struct copy){ { false, on_copied, external,
					 tfs_block_slice(block, offset, external->size) },
				       stage };
		tfs_move_start(&stage->copies[i].move);
		offset += tfs_round_up(external->size, TENSORFS_ALIGNMENT);
	}
	tfs_block_unref(block);
}

static void allocate(struct tfs_reservation *reservation)
{
	struct tfs_stage *stage = tfs_container_of(reservation, struct tfs_stage, reservation);
	struct tfs_block *block =
		tfs_allocate(&stage->allocation, stage->store, stage->transfer->pool->space,
			     reservation->size, on_allocated);

	if (block)
		on_allocated(&stage->allocation, block, 0, "");
}

struct tfs_stage *tfs_stage_start(struct tfs_transfer *transfer)
{
	struct tfs_stage *stage = tfs_alloc(sizeof(*stage) + transfer->count * sizeof(struct copy));
	uint64_t size = 0;

	stage->store = tfs_container_of(transfer->exchange, struct tfs_store, exchange);
	stage->transfer = transfer;
	stage->count = stage->unfinished = transfer->count;
	for (size_t i = 0; i < transfer->count; i++)
		size += tfs_round_up(transfer->blocks[i]->size, TENSORFS_ALIGNMENT);
	tfs_budget_reserve(&stage->reservation, &stage->store->staging[transfer->pool->space],
			   transfer->peer, size, allocate);
	return stage;
}

void tfs_stage_destroy(struct tfs_stage *stage)
{
	tfs_allocation_cancel(&stage->allocation);
	cancel_copies(stage);
	stage->store->staged_bytes[stage->allocation.space] -= stage->held;
	tfs_budget_release(&stage->reservation);
	free(stage);
}
