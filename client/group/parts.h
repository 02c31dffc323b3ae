/*
 * A group's insides. Every collective is made of rounds, in which each rank hears from every other.
 * So whoever waits knows which rank it waits for, and messages that are consumed leave no key.
 */
#ifndef TFS_CLIENT_GROUP_PARTS_H
#define TFS_CLIENT_GROUP_PARTS_H

#include <tensorfs/group.h>

#include "client/connection.h"

#define TFS_ALL_RANKS UINT32_MAX

/* Of the rounds after the greeting. */
enum tfs_round_kind {
	TFS_ROUND_BARRIER,
	TFS_ROUND_BROADCAST,
	TFS_ROUND_ALL_GATHER,
	TFS_ROUND_NCCL_ID,
	TFS_ROUND_ALL_REDUCE, /* plus the reduction */
	TFS_ROUND_KINDS = TFS_ROUND_ALL_REDUCE + TENSORFS_MAX + 1
};

extern const char *const tfs_round_names[TFS_ROUND_KINDS];

struct tfs_round {
	const char *name; /* NULL before the first */
	uint64_t number;
	bool lends; /* its messages are shared in place */
};

/* What each rank tells the others when they first meet. */
struct tfs_greeting {
	uint64_t nonce, size;
};

struct tfs_partner {
	uint32_t rank;
	struct tfs_greeting greeting;
	struct tensorfs_tensor outgoing, incoming; /* in this round */
	bool is_asked, is_told, is_heard;	   /* in this round */
	bool is_gone;				   /* its reservation has ended */
	bool is_cut_off;			   /* its message was lost with its node */
	char key[96];
};

struct tensorfs_group {
	struct tensorfs *fs;
	uint32_t rank, size;
	struct tfs_partner *others;  /* size - 1, starting with the next rank */
	struct tensorfs_item *items; /* for one batch at a time */

	/* Reservations and tied keys, which end with this process. */
	struct tensorfs_item *ties;
	size_t tie_count;

	/*
	 * Large messages are shared in place if every rank can do that, and they are not all on one
	 * node, where it saves no copy. A collective shares in at most two rounds, and with at most
	 * `size` items in all.
	 */
	bool can_lend;
	struct tensorfs_request *loans[2];
	struct tensorfs_item *lent;
	size_t loan_count, lent_count;

	uint64_t session; /* 0 until the ranks have met */
	struct tfs_round round, last_round;
	struct tensorfs_options options; /* of the call under way */
	uint64_t started_ms, next_look_ms;
	struct tfs_communicator *communicator;

	int err; /* that broke it */
	struct tfs_why why;
	char step[TENSORFS_STEP_MAX + 1];
};

/* group.c. A collective starts with the first, and ends with the second whatever its result. */
int tfs_group_begin(struct tensorfs_group *group, const struct tensorfs_options *options);
int tfs_group_end(struct tensorfs_group *group, int err);

/* The call's options, with what is left of its timeout, for messages between ranks. */
struct tensorfs_options tfs_group_options(struct tensorfs_group *group, uint32_t flags);

/* For a long wait: the caller's poll, or -ECONNRESET when another rank is newly found gone. */
int tfs_group_poll(void *context);
int tfs_group_blame(struct tensorfs_group *group, int err);
int tfs_group_blame_departures(struct tensorfs_group *group, int err);

/*
 * round.c. Both send each other rank its `outgoing`, and fill or map its `incoming`. The second may
 * share the `outgoing` in place, so each must stay as it is until its rank is next heard.
 */
int tfs_round_copy(struct tensorfs_group *group, const char *name, uint32_t flags);
int tfs_round_map(struct tensorfs_group *group, const char *name,
		  const struct tensorfs_desc *expected);
void tfs_round_unmap(struct tensorfs_group *group);

/* Gives every other rank `own`, of which one copy will do unless all of them together are small. */
int tfs_round_share(struct tensorfs_group *group, const char *name,
		    const struct tensorfs_tensor *own, uint64_t largest);
int tfs_round_barrier(struct tensorfs_group *group, const char *name);
void tfs_rounds_end_loans(struct tensorfs_group *group, bool has_failed);
void tfs_rounds_clear(struct tensorfs_group *group); /* what a failure has left */

/* reduce.c */
typedef void tfs_reduce_fn(void *into, const void *from, size_t count);
tfs_reduce_fn *tfs_reducer(uint32_t dtype, enum tensorfs_reduction reduction); /* or NULL */

/* nccl.c */
struct tfs_collective {
	enum {
		TFS_BROADCAST,
		TFS_ALL_GATHER,
		TFS_ALL_REDUCE
	} kind;
	const char *name;
	const struct tensorfs_tensor *from;
	void *to;
	uint32_t root;
	enum tensorfs_reduction reduction;
};

bool tfs_nccl_reduces(uint32_t dtype);
int tfs_nccl_run(struct tensorfs_group *group, const struct tfs_collective *collective);
void tfs_nccl_close(struct tensorfs_group *group);

#endif
