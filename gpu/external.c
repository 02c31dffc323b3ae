#include "gpu/external.h"

#include "common/alloc.h"

void tfs_external_init(struct tfs_external *external, struct tfs_lender *lender,
		       struct tfs_pool *pool, uint64_t size)
{
	*external = (struct tfs_external){
		.block = { .pool = pool, .size = size, .refs = 1, .is_external = true },
		.lender = lender,
		.whole = external,
	};
}

struct tfs_external *tfs_external_of(const struct tfs_block *block)
{
	return tfs_container_of(tfs_block_whole(block), struct tfs_external, block);
}

struct tfs_block *tfs_external_open(struct tfs_block *block, const struct tfs_layout *part)
{
	struct tfs_external *whole = tfs_external_of(block);

	if (whole->is_closed)
		return NULL;
	whole->readers++;
	tfs_block_ref(block);
	if (!part || (!part->rank && part->run == block->size))
		return block;

	struct tfs_external *opened = tfs_alloc(sizeof(*opened));

	tfs_external_init(opened, whole->lender, block->pool, tfs_layout_size(part));
	opened->whole = whole;
	opened->part = tfs_memdup(part, sizeof(*part));
	return &opened->block;
}

void tfs_external_close(struct tfs_block *block)
{
	struct tfs_external *whole = tfs_external_of(block)->whole;

	if (!--whole->readers)
		whole->lender->ops->on_last_reader(whole);
	tfs_block_unref(block);
}

bool tfs_external_is_valid(const struct tfs_block *block)
{
	return tfs_lender_of(block)->ops->is_valid(tfs_external_of(block)->whole);
}

void tfs_external_destroy(struct tfs_block *block)
{
	struct tfs_external *external = tfs_external_of(block);

	if (external == external->whole) {
		external->lender->ops->destroy(external);
		return;
	}
	tfs_block_unref(&external->whole->block);
	free(external->part);
	free(external);
}

void tfs_move_start(struct tfs_move *move)
{
	move->lender = tfs_lender_of(move->external ? move->external : move->blocks[0]);
	move->lender->ops->start(move);
}

bool tfs_move_cancel(struct tfs_move *move)
{
	if (!move->lender)
		return false;
	move->lender->ops->cancel(move);
	move->lender = NULL;
	return true;
}
