/*
 * The memory that one batch of a client lends to the node. Each of its tensors is an external
 * block, and a move of one becomes a job: a READ or WRITE note, which the client's library answers.
 */
#ifndef TFS_FS_SERVER_LOAN_H
#define TFS_FS_SERVER_LOAN_H

#include "fs/server/server.h"
#include "gpu/external.h"

struct tfs_loan {
	struct tfs_lender lender;
	struct tfs_list link;	   /* in its client */
	struct tfs_client *client; /* NULL once that has gone */
	struct tfs_store *store;
	size_t refs;
	uint64_t offset; /* of the batch */
	uint32_t token;
	struct tfs_budget budget;

	struct tfs_list moves; /* that are in no job yet */
	struct tfs_list jobs;
	struct tfs_task task;
};

/* One tensor of a loan. */
struct tfs_lent {
	struct tfs_external external;
	uint32_t index; /* of its entry */
	bool is_revoked;
	uint64_t id; /* of the value that it was published as */

	void (*on_last_reader)(void *context); /* optional */
	void *context;

	/* Of a destination without a budget, which is written behind a fetch into the pool. */
	struct tfs_move move;
	uint64_t arrived, written;
	struct tfs_block *followed; /* what that fetch fills */
};

/* loan.c */
struct tfs_loan *tfs_loan_create(struct tfs_client *client, uint64_t offset,
				 const struct tensorfs_terms *terms);
void tfs_loan_unref(struct tfs_loan *loan); /* takes NULL */
bool tfs_loan_is_valid(const struct tfs_loan *loan);
void tfs_loans_end(struct tfs_client *client);

/* An external block, with one reference. */
struct tfs_block *tfs_lend(struct tfs_loan *loan, size_t index, struct tfs_pool *pool,
			   uint64_t size);
/* Its bytes are good no longer, and it stands for no value. */
void tfs_lent_revoke(struct tfs_lent *lent);
/* Stops writing behind a fetch. Returns how many leading bytes of `block` have been written. */
uint64_t tfs_lent_stop_following(struct tfs_lent *lent, const struct tfs_block *block);

static inline struct tfs_lent *tfs_lent_of(const struct tfs_block *block)
{
	return tfs_container_of(tfs_external_of(block)->whole, struct tfs_lent, external);
}

static inline struct tfs_loan *tfs_loan_of(struct tfs_lender *lender)
{
	return tfs_container_of(lender, struct tfs_loan, lender);
}

/* job.c. The first two are for struct tfs_lender_ops. */
void tfs_job_add_move(struct tfs_move *move);
void tfs_job_cancel_move(struct tfs_move *move);
int tfs_job_on_moved(struct tfs_client *client, const struct tensorfs_note *note);
void tfs_jobs_end(struct tfs_loan *loan); /* as its client goes */

#endif
