/*
 * A cluster of rendezvous cores in one thread, on a fake clock. Nothing happens unless the test
 * makes it: messages wait, in order for each pair of nodes, and fetches and views wait too.
 *
 * Nodes go by number. Node n is named "n<n>" and is task "worker:<n>"; node 0 is the lead.
 */
#ifndef TESTS_FS_RENDEZVOUS_SIM_H
#define TESTS_FS_RENDEZVOUS_SIM_H

#include "fs/rendezvous/eviction.h"
#include "fs/rendezvous/message.h"
#include "tests/fixtures/unit.h"

#define SIM_NODES 6 /* every simulation has room for at least this many */

/* Every core has a record of every other, which is too much memory for a sanitizer's shadow. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SIM_LARGE 250
#else
#define SIM_LARGE 1000
#endif

#define SIM_TIMEOUT_MS 60000
#define SIM_GRACE_MS 1000
#define SIM_TEXT_SIZE 256
#define SIM_STEP "7"
#define SIM_COUNTERS "8"

/* From node 1 to node 2. */
#define SIM_EDGE "/job:worker/task:1/cpu:0;*;/job:worker/task:2/cpu:0;grad;0:0"

/* The status of a call that has not completed. */
#define SIM_WAITING 1

enum sim_promise {
	SIM_COMPLETES_ONCE = 1 << 0,
	SIM_READS_WHAT_WAS_PUBLISHED = 1 << 1,
	SIM_NEVER_COMES_BACK = 1 << 2,
	SIM_NEVER_MISSES = 1 << 3,
	SIM_DELIVERS_ONCE = 1 << 4,
	SIM_HAS_ONE_WINNER = 1 << 5,
	SIM_LEAKS_NOTHING = 1 << 6,
	SIM_COUNTS_ONCE = 1 << 7,
};

/* It holds a text, padded with zeros. */
struct tfs_block {
	struct sim *sim;
	size_t refs, size;
	uint32_t space;
	char bytes[];
};

struct sim_node {
	struct tfs_slot slot;
	struct tfs_core_io io;
	struct sim *sim;
	struct tfs_core *core; /* NULL while it is down */
	uint64_t incarnation, view;
	bool is_up;
	bool is_frozen;	 /* it neither runs, sends nor receives */
	bool is_full;	 /* as its core is told */
	bool is_cut_off; /* it sees no new view */
	struct tfs_list inbox;
	struct tfs_list fetches;
	struct tfs_table owned_keys, saved_steps; /* these outlive a crash */
	size_t fetches_started;
};

/* A request and its outcome. It lives as long as the simulation. */
struct sim_call {
	struct tfs_request request;
	struct tfs_list link;
	struct sim *sim;
	char step[SIM_TEXT_SIZE], key[SIM_TEXT_SIZE];
	uint64_t started, finished; /* in ticks, which order all submissions and completions */
	uint64_t crashed;	    /* the tick at which its node did, or 0 */
	size_t node;
	bool overlaps_partition;
	uint64_t first_era, last_era;
	int status;
	char why[SIM_TEXT_SIZE];
	char value[SIM_TEXT_SIZE]; /* published or read; of a LIST, the names, each with a space */
	uint64_t id, first_holder;
	size_t holder_count;
	uint32_t transport, space;
	struct tfs_meta meta;
};

struct sim {
	struct sim_node *nodes;
	size_t size;
	uint32_t shard_count, effort_per_run;
	struct tfs_table nodes_up; /* by incarnation */
	bool *is_cut;		   /* for each pair of nodes */
	struct tfs_view view;	   /* the latest, which the nodes may not have yet */
	uint64_t now_ms, ticks, starts, messages;
	struct tfs_list calls;
	size_t blocks;
	uint64_t era;	   /* goes up with each fault that may cost a counter all its copies */
	bool is_bulky;	   /* values published meanwhile are too large to ride in messages */
	size_t least_size; /* to which the others are padded */
	bool is_congested; /* no link has room for a value */

	/*
	 * Sabotage: it may change any message between two nodes, or swallow it by returning false.
	 */
	bool (*tamper)(struct tfs_message *message);
	bool expects_breaches; /* they are noted, and do not fail the test */
	unsigned breaches;     /* of enum sim_promise */
};

/* A settled cluster of the first `count` nodes. Destroying it checks that nothing has leaked. */
struct sim *sim_create(size_t count);
struct sim *sim_create_with(size_t count, uint32_t shard_count, uint32_t effort_per_run);
void sim_destroy(struct sim *sim);

/* Runs a test on a cluster of four. */
#define sim_test(test) cmocka_unit_test_setup_teardown(test, sim_setup, sim_teardown)
int sim_setup(void **state);
int sim_teardown(void **state);

/* Single events. Each returns whether there was anything to do. */
bool sim_deliver(struct sim *sim, size_t from, size_t to);
bool sim_deliver_any(struct sim *sim, size_t to, size_t skipped); /* may overtake that many */
bool sim_land(struct sim *sim, size_t node);			  /* ends its oldest fetch */
bool sim_show_view(struct sim *sim, size_t node);
bool sim_run(struct sim *sim, size_t node); /* or rather, whether there is more */

void sim_talk(struct sim *sim);	  /* delivers all views and messages, but ends no fetch */
void sim_settle(struct sim *sim); /* and ends the fetches too */
void sim_advance(struct sim *sim, uint64_t ms);

/* These make a new view. Starting a node again ends its last incarnation. */
void sim_start(struct sim *sim, size_t node);
void sim_set_away(struct sim *sim, size_t node, bool is_away);
void sim_remove(struct sim *sim, size_t node);

/* These tell nobody. */
void sim_crash(struct sim *sim, size_t node);
void sim_report_lost_keys(struct sim *sim, size_t node);

/* Tells every other node. */
void sim_set_reachable(struct sim *sim, size_t node, bool is_reachable);

/* While it is cut, the two suspect each other, their pulls fail and their messages wait. */
void sim_set_cut(struct sim *sim, size_t a, size_t b, bool is_cut);

/* history.c */

void sim_breach(struct sim *sim, enum sim_promise promise, const char *format, ...)
	TFS_PRINTF(3, 4);

/* Once every call has had time to end. Without faults, nothing that was published may be missed. */
void sim_check_history(struct sim *sim, bool had_faults);

/* Unlinks every key that was published, and expects nothing to be left. */
void sim_check_leaks(struct sim *sim);

/* calls.c */

/* The step defaults to SIM_STEP, except in a LIST. `value` is what a PUBLISH publishes. */
struct sim_call *sim_submit(struct sim *sim, size_t node, struct tfs_request request,
			    const char *value);

/* The same, and then settles. */
struct sim_call *sim_do(struct sim *sim, size_t node, struct tfs_request request,
			const char *value);
struct sim_call *sim_ask(struct sim *sim, size_t node, enum tfs_verb verb, const char *key);
struct sim_call *sim_peek(struct sim *sim, size_t node, const char *key); /* a GET without wait */
struct sim_call *sim_put(struct sim *sim, size_t node, const char *key, const char *value);
struct sim_call *sim_add_one(struct sim *sim, size_t node, const char *key, uint32_t copies);
void sim_cancel(struct sim_call *call);

/* A plain key of SIM_STEP that lives on that node. Valid until the next call. */
const char *sim_key_at(struct sim *sim, size_t node);
bool sim_is_a_home(const struct sim *sim, size_t node);
struct tfs_core_counts sim_counts(const struct sim *sim, size_t node);

struct tfs_block *sim_block_create(struct sim *sim, uint32_t space, size_t size);
struct tfs_block *sim_block_ref(struct tfs_block *block);
void sim_block_unref(struct tfs_block *block);

/* trace.c */
void sim_trace(const char *format, ...) TFS_PRINTF(1, 2);
void sim_trace_message(size_t from, size_t to, const char *what, struct tfs_bytes bytes);

#define assert_status(call, expected) assert_int_equal((call)->status, expected)

/* What a call has read, or else why it has not. */
const char *sim_read(const struct sim_call *call);
#define assert_read(call, expected) assert_string_equal(sim_read(call), expected)

#endif
