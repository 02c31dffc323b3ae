#include "fs/server/loan.h"

#include "common/alloc.h"

static struct tfs_lent *lent_of(const struct tfs_external *external)
{
	return tfs_container_of(external, struct tfs_lent, external);
}

/* The client zeroes the token before it changes its memory, so this needs no word from it. */
bool tfs_loan_is_valid(const struct tfs_loan *loan)
{
	if (!loan->client || loan->client->is_gone)
		return false;

	const struct tensorfs_batch *batch = (void *)(loan->client->commands + loan->offset);

	return __atomic_load_n(&batch->terms.token, __ATOMIC_SEQ_CST) == loan->token;
}

static bool is_valid(const struct tfs_external *external)
{
	return !lent_of(external)->is_revoked && tfs_loan_is_valid(tfs_loan_of(external->lender));
}

static void end_write(struct tfs_lent *lent)
{
	struct tfs_move ended = lent->move;

	lent->move = (struct tfs_move){ 0 };
	tfs_block_unref(ended.pooled);
	tfs_block_unref(ended.external);
}

static void write_next(struct tfs_lent *lent);

/* After an error the client is left to copy the rest itself, and then meets that error too. */
static void on_written(struct tfs_move *move, int err, const char *why)
{
	struct tfs_lent *lent = tfs_container_of(move, struct tfs_lent, move);

	lent->written += err ? 0 : move->pooled->size;
	lent->is_revoked |= err;
	end_write(lent);
	write_next(lent);
}

/* The client copies the last bytes too, once it has the block. */
static void write_next(struct tfs_lent *lent)
{
	uint64_t size = lent->arrived - lent->written;

	if (!size || lent->move.lender || lent->is_revoked || lent->arrived == lent->followed->size)
		return;
	size = tfs_min(size, TFS_STAGED_SET_MAX);
	lent->move = (struct tfs_move){ true, on_written,
					tfs_block_slice(&lent->external.block, lent->written, size),
					tfs_block_slice(lent->followed, lent->written, size) };
	tfs_move_start(&lent->move);
}

static uint64_t forget_followed(struct tfs_lent *lent)
{
	uint64_t written = lent->written;

	tfs_move_cancel(&lent->move);
	end_write(lent);
	tfs_block_unref(lent->followed);
	lent->followed = NULL;
	lent->arrived = lent->written = 0;
	return written;
}

static void follow(struct tfs_external *external, struct tfs_block *block, uint64_t arrived)
{
	struct tfs_lent *lent = lent_of(external);

	if (lent->is_revoked)
		return;
	if (lent->followed != block) {
		forget_followed(lent);
		lent->followed = tfs_block_ref(block);
	}
	lent->arrived = tfs_max(lent->arrived, arrived);
	write_next(lent);
}

uint64_t tfs_lent_stop_following(struct tfs_lent *lent, const struct tfs_block *block)
{
	bool is_same = lent->followed == block;
	uint64_t written = forget_followed(lent);

	lent->is_revoked = true;
	return is_same ? written : 0;
}

static void on_last_reader(struct tfs_external *external)
{
	struct tfs_lent *lent = lent_of(external);

	if (lent->on_last_reader)
		lent->on_last_reader(lent->context);
}

static void destroy(struct tfs_external *external)
{
	tfs_loan_unref(tfs_loan_of(external->lender));
	free(lent_of(external));
}

static const struct tfs_lender_ops ops = {
	.start = tfs_job_add_move,
	.cancel = tfs_job_cancel_move,
	.is_valid = is_valid,
	.follow = follow,
	.on_last_reader = on_last_reader,
	.destroy = destroy,
};

struct tfs_loan *tfs_loan_create(struct tfs_client *client, uint64_t offset,
				 const struct tensorfs_terms *terms)
{
	struct tfs_loan *loan = tfs_alloc(sizeof(*loan));

	loan->lender = (struct tfs_lender){ &ops, tfs_core_new_id(client->server->store->core),
					    terms->budget ? &loan->budget : NULL };
	loan->client = client;
	loan->store = client->server->store;
	loan->refs = 1;
	loan->offset = offset;
	loan->token = terms->token;
	tfs_budget_init(&loan->budget,
			terms->budget ? tfs_min(terms->budget, TFS_BUDGET_MAX) : TFS_BUDGET_MAX);
	tfs_list_init(&loan->moves);
	tfs_list_init(&loan->jobs);
	tfs_list_append(&client->loans, &loan->link);
	return loan;
}

void tfs_loan_unref(struct tfs_loan *loan)
{
	if (!loan || --loan->refs)
		return;
	tfs_list_remove(&loan->link);
	tfs_task_cancel(&loan->task);
	free(loan);
}

void tfs_loans_end(struct tfs_client *client)
{
	struct tfs_loan *loan;

	while ((loan = tfs_list_pop(&client->loans, struct tfs_loan, link))) {
		loan->refs++;
		tfs_jobs_end(loan);
		loan->client = NULL;
		tfs_loan_unref(loan);
	}
}

struct tfs_block *tfs_lend(struct tfs_loan *loan, size_t index, struct tfs_pool *pool,
			   uint64_t size)
{
	struct tfs_lent *lent = tfs_alloc(sizeof(*lent));

	tfs_external_init(&lent->external, &loan->lender, pool, size);
	lent->index = (uint32_t)index;
	loan->refs++;
	return &lent->external.block;
}

void tfs_lent_revoke(struct tfs_lent *lent)
{
	lent->is_revoked = lent->external.is_closed = true;
	tfs_core_take_back(tfs_loan_of(lent->external.lender)->store->core, lent->id, NULL);
}
