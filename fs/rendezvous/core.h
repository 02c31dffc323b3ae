/*
 * The core's private declarations. A node plays three roles, each with a folder. Requests reach a
 * home as messages, even when it is on the same node.
 *
 *   request/    carries each local request, as an operation, from submission to completion
 *   directory/  is the home of the keys that hash to this node: it orders their values, tracks
 *               who holds each one, and parks the requests that have to wait
 *   replica/    holds this node's copies of values, and fetches their bytes
 *
 * Around them, core.c delivers messages, peer.c follows the view, shard.c finds each key's home,
 * and step.c keeps the steps.
 *
 * A get of a large tensor that the reader does not have yet:
 *
 *   reader                             home                              holder
 *   request/  ---- WANT ------------>  parks it until there is a value,
 *                                      then counts the reader as a holder
 *             <--- REPLY: source ----
 *   replica/  <=============== the bytes, pulled by the exchange ======  replica/
 *             ---- HAVE ------------>  may name the reader as a source
 *
 * When the value is replaced or unlinked, the home sends DROP to each holder, and answers the
 * writer once every reachable one has sent FORGET.
 */
#ifndef TFS_FS_RENDEZVOUS_CORE_H
#define TFS_FS_RENDEZVOUS_CORE_H

#include "common/index.h"
#include "fs/rendezvous/deferred.h"
#include "fs/rendezvous/eviction.h"
#include "fs/rendezvous/folder.h"
#include "fs/rendezvous/inspect.h"
#include "fs/rendezvous/rendezvous.h"
#include "fs/rendezvous/shard.h"

/* Between tries of an UPDATE whose home is about to change. */
#define TFS_UPDATE_PAUSE_MS 10

/* Between tries of a change to a key that a silent member may have. */
#define TFS_DOUBT_PAUSE_MS 100

/*
 * A file is published a moment after it is closed. A home holds back lookups and listings for up to
 * this long after the close, so that they see it.
 */
#define TFS_SETTLING_MS 100

/* Of a value, in a REPLY: enough for readers to spread over, and for `holders` to be useful. */
#define TFS_HOLDERS_NAMED 64

struct tfs_peer {
	struct tfs_slot slot;
	struct tfs_core *core;
	struct tfs_member member;
	uint64_t name_hash;
	uint64_t view;	      /* the last that listed it */
	bool is_suspected;    /* this node cannot reach it */
	bool is_given_up;     /* and no view has replaced it within the grace */
	bool has_announced;   /* it has sent an ANNOUNCE in this view while suspected */
	bool has_new_role;    /* this view has made it live or away, or the lead or not */
	bool owes_steps;      /* this node waits to hear of the steps that it knows */
	uint64_t given_up_in; /* the last view in which it was */
	uint64_t last_grant;  /* the latest that this node has had from it; see on_forget() */
	struct tfs_timer grace;
	uint64_t oldest_read_ms; /* of what a cached value would displace there; 0 if it has room */

	/* Of this node's publishes with it as their home; see attach_bytes(). */
	uint64_t unawaited_bytes, last_publish_ms;
};

struct tfs_step {
	struct tfs_slot slot;
	struct tfs_core *core;
	struct tfs_step_record record;
	uint64_t changed_by; /* author of the last change, who may die while broadcasting it */
	size_t writers;
	bool is_removed;	/* it is in core->removed_steps, and another has its name */
	bool is_being_repaired; /* by this node, after a rename that may have been cut short */
	struct tfs_index binding_index;
	struct tfs_list bindings;	  /* those of one folder are neighbours */
	struct tfs_binding *last_binding; /* that was looked up, or NULL */
	struct tfs_table folders;
	struct tfs_folder top;
	struct tfs_list operations;
	struct tfs_list copies; /* least recently read first */
	struct tfs_step_usage usage;
	struct tfs_list claims;		/* those that are parked at this home */
	struct tfs_list candidate_link; /* in core->candidate_steps: it may be unused */
	char name[];
};

/* What is under way for a key at its home. */
struct tfs_pending {
	struct tfs_list link; /* in core->pendings */
	struct tfs_binding *binding;
	struct tfs_list outdated; /* values that are superseded, or being invalidated */
	struct tfs_list parked;	  /* claims first, then the rest in order of arrival */
	struct tfs_list lock_owners;
	bool has_had_locks;
	bool is_updated; /* the value was replaced by an atomic operation */
};

/* See directory/stash.c. */
struct tfs_stash {
	struct tfs_index index;
	struct tfs_list values;
	size_t size;
};

/* The placements of one memory space. Each list has the least recently read first. */
struct tfs_space {
	struct tfs_list unkept;	 /* spare and cached */
	struct tfs_list orphans; /* spare, but of a publisher that has ended, so perhaps the last */
	struct tfs_list kept;
	uint64_t bytes[2]; /* by whether they are kept */
};

struct tfs_core {
	struct tfs_core_io *io;
	struct tfs_core_config config;
	uint64_t self, view, last_id, last_sequence;
	bool is_stopped, is_fenced, is_leaving;
	struct tfs_timers timers;
	struct tfs_core_counts counts;
	struct tfs_buf scratch; /* for encoding what is used at once */

	struct tfs_table peers;			/* this node included */
	struct tfs_peer *peers_by_low_bits[64]; /* some of them: every message looks up several */
	size_t untold;				/* the peers that owe steps */
	uint64_t view_asked_for;
	uint64_t absences; /* goes up whenever others may have taken this node's place as a home */
	bool has_caches, ignores_leases;
	uint64_t unsettled_until_ms; /* homes may still be replacing the replicas that went */

	struct tfs_deferred_queue loopback; /* from this node to itself */
	struct tfs_deferred_queue ahead;    /* from a later view */

	struct tfs_deferred_queue early_listings; /* until the shards are settled */
	struct tfs_deferred_queue removals;	  /* to be answered when `removed_steps` is empty */

	struct tfs_shard *shards;
	struct tfs_shard *unsharded; /* the last: for edge keys, and operations that have no home */
	struct tfs_list asked_shards; /* that this node has yet to announce */
	struct tfs_list unasked_shards, rebuilding_shards, stale_shards;
	size_t rebuilding_count;
	size_t unreviewed, next_to_review; /* shards; see directory/review.c */
	bool forgives_refusals;
	bool has_stayed; /* after a hand-over: the homes are told that its copies count again */
	struct tfs_list pendings, listings;

	struct tfs_table steps;
	struct tfs_step *last_step; /* that was looked up: a batch names one again and again */
	struct tfs_list candidate_steps, removed_steps, step_passes;

	/*
	 * Each removal of any step takes a generation above all that its node has seen. All up to
	 * `forgotten` count as the same, so that an old removal needs no record.
	 */
	uint64_t last_generation, forgotten, next_to_forget;
	struct tfs_timer aging;

	struct tfs_index asked; /* operations that expect a reply, by request id */
	struct tfs_table claims;
	struct tfs_list finished;

	struct tfs_index copies;
	struct tfs_space spaces[TFS_SPACE_DISK + 1];
	uint64_t next_search_ms; /* see room.c */
	struct tfs_index parked;
	struct tfs_pending nothing_pending; /* always empty, and shared by idle bindings */
	struct tfs_stash stash;
	struct tfs_table updaters;
	struct tfs_timer refusal_expiry; /* of the nodes that declined to keep a copy */
};

enum tfs_operation_state {
	TFS_UNROUTED,	/* there is nobody to ask yet, or it pauses before another try */
	TFS_ASKING,	/* `target`, or all of `awaited` */
	TFS_FETCHING,	/* among the waiters of a fetch */
	TFS_COMMITTING, /* a TAKE has its bytes, and asks the home to remove the value */
	TFS_FINISHED,
};

struct tfs_operation {
	struct tfs_index_link slot;
	uint64_t request_id; /* new for each question, so that old answers are ignored */
	struct tfs_request *request;
	struct tfs_core *core;
	struct tfs_step *step; /* a LIST of steps, or a bad name, has the step named "" */
	struct tfs_list link;  /* in its step, and then in core->finished */
	struct tfs_shard *shard;
	struct tfs_list shard_link;
	uint64_t asked_in; /* a view */
	char *doubt;	   /* why its home last told it to try again, or NULL */
	enum tfs_operation_state state;
	uint64_t started_ms, started_ns;
	struct tfs_timer deadline, pause;
	uint64_t target;
	struct tfs_buf awaited; /* of uint64_t */
	struct tfs_edge *edge;	/* NULL for a plain key */
	bool no_wait;
	bool had_locks; /* of a LOCK: its owner held some when it was submitted */
	bool is_overdue;
	bool is_leasing;     /* a STAT has found its value, and asks the holder to keep it */
	bool is_repeated;    /* a new view made it ask again */
	int cancel_err;	     /* of a cancel during the commit, which counts if that fails */
	bool is_of_share;    /* the value that it last found can be withdrawn */
	bool has_lost_share; /* a fetch of such a value has failed, so it waits for no other */
	unsigned failed_fetches;
	uint64_t source;   /* of the last fetch */
	uint64_t lease_id; /* the request under which the home keeps an edge value for it */

	struct tfs_fetch *fetch;
	struct tfs_list fetch_link;

	int status;
	char *why;
	uint64_t id, ttl_ms;
	struct tfs_block *block;
	uint32_t transport;
	struct tfs_bytes holders, meta; /* in one record; the holders are uint64_t */
	struct tfs_buf names, data;
	char key[];
};

static inline bool tfs_request_is_broadcast(const struct tfs_request *request)
{
	return request->verb >= TFS_LIST;
}

static inline bool tfs_request_is_get(const struct tfs_request *request)
{
	return request->verb == TFS_GET || request->verb == TFS_TAKE;
}

/* Whether it may be parked at its home for long, and so can be cancelled. */
static inline bool tfs_request_is_wait(const struct tfs_request *request)
{
	return tfs_request_is_get(request) || request->verb == TFS_WAIT_REPLICAS;
}

static inline bool tfs_request_is_send(const struct tfs_request *request)
{
	return request->verb == TFS_PUBLISH || request->verb == TFS_CLAIM ||
	       request->verb == TFS_UPDATE;
}

/* Declares `op`. The body may end it, but no other. */
#define tfs_for_each_operation(op, core)                                                       \
	for (struct tfs_shard *shard_ = (core)->shards; shard_ <= (core)->unsharded; shard_++) \
		tfs_list_for_each (op, &shard_->operations, struct tfs_operation, shard_link)

static inline uint64_t tfs_core_now(const struct tfs_core *core)
{
	return core->io->now_ms(core->io);
}

/* Whether this node may act as a home at all. */
static inline bool tfs_core_may_answer(const struct tfs_core *core)
{
	return !core->untold && !core->is_fenced;
}

static inline bool tfs_shard_is_open(const struct tfs_shard *shard)
{
	return shard->state == TFS_SHARD_OPEN && tfs_core_may_answer(shard->core);
}

/* Whether it is from the shard's home, and not from before the epoch that this node knows of. */
static inline bool tfs_is_from_home(const struct tfs_shard *shard, uint64_t from,
				    const struct tfs_message *message)
{
	return from == shard->home && message->view >= shard->trusted_view;
}

/* NULL if there is no such shard. */
static inline struct tfs_shard *tfs_shard_named_by(const struct tfs_core *core,
						   const struct tfs_message *message)
{
	return message->shard < core->config.shard_count ? &core->shards[message->shard] : NULL;
}

static inline uint64_t tfs_mix(uint64_t bits)
{
	bits *= UINT64_C(0x9e3779b97f4a7c15);
	return (bits ^ bits >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

/* core.c */
void tfs_core_send(struct tfs_core *core, uint64_t node, struct tfs_message *message);
void tfs_core_reply(struct tfs_core *core, uint64_t node, uint64_t request, int err,
		    const char *why);
void tfs_core_after(struct tfs_core *core, struct tfs_timer *timer, uint64_t delay_ms,
		    tfs_timer_fn *fire);
void tfs_core_redeliver(struct tfs_core *core, struct tfs_deferred_queue *queue);

/* A message about a key, with its step, generation and kind filled in. */
struct tfs_message tfs_message_about(enum tfs_message_type type, const struct tfs_step *step,
				     const char *key, bool is_edge);

/* peer.c */
struct tfs_peer *tfs_peer_find(const struct tfs_core *core, uint64_t node);
bool tfs_peer_is_live(const struct tfs_core *core, uint64_t node); /* in the view, and not away */
bool tfs_peer_is_reachable(const struct tfs_core *core, uint64_t node);
bool tfs_peers_include_silent(const struct tfs_core *core); /* unreachable, but maybe alive */
const char *tfs_peer_name(const struct tfs_core *core, uint64_t node);
unsigned tfs_peer_distance(const struct tfs_core *core, uint64_t a, uint64_t b);
struct tfs_peer *tfs_peer_of_task(const struct tfs_core *core, const char *task);
void tfs_peers_finish(struct tfs_core *core);

/* Functions that end in _next do one piece of background work, and return its effort, or 0. */

/* shard.c */
void tfs_shards_init(struct tfs_core *core);
void tfs_shards_finish(struct tfs_core *core);
struct tfs_shard *tfs_shard_of(const struct tfs_core *core, const char *step, const char *key);
uint64_t tfs_home_of(const struct tfs_core *core, const char *step, const char *key); /* or 0 */
void tfs_shards_assign(struct tfs_core *core, bool was_away);
void tfs_shard_send(const struct tfs_shard *shard, uint64_t node, enum tfs_message_type type,
		    uint64_t epoch);
void tfs_shard_on_rebuild(struct tfs_core *core, uint64_t from, const struct tfs_message *message);
size_t tfs_shards_answer_next(struct tfs_core *core);

/* directory/epoch.c. Those that return a size give their effort. */
void tfs_shards_on_view(struct tfs_core *core, bool renews_all, bool was_away);
void tfs_shards_open(struct tfs_core *core);		  /* those that are ready */
bool tfs_shards_are_settled(const struct tfs_core *core); /* its own are open, the others empty */
size_t tfs_shards_rebuild_next(struct tfs_core *core);
size_t tfs_shard_rebuild(struct tfs_shard *shard); /* unless that has begun */
void tfs_shard_hurry(struct tfs_shard *shard);	   /* makes it the next to be rebuilt */
size_t tfs_shard_purge(struct tfs_shard *shard);   /* of the bindings of an earlier epoch */
void tfs_shard_on_synced(struct tfs_core *core, uint64_t from, const struct tfs_message *message);

/* directory/review.c. `reverts`: undo the replaces whose new value is out of reach. */
void tfs_review_start(struct tfs_core *core, bool reverts);
size_t tfs_review_next(struct tfs_core *core);

/* step_sync.c */
void tfs_steps_exchange(struct tfs_core *core);
void tfs_steps_stop_awaiting(struct tfs_peer *peer);
void tfs_steps_on_tell(struct tfs_core *core, uint64_t from, const struct tfs_message *message);
void tfs_steps_on_told(struct tfs_core *core, uint64_t from, const struct tfs_message *message);
void tfs_steps_tidy(struct tfs_core *core);
void tfs_steps_note_generation(struct tfs_core *core, uint64_t generation);
void tfs_steps_forget_up_to(struct tfs_core *core, uint64_t generation);
size_t tfs_step_passes_next(struct tfs_core *core);
void tfs_step_passes_skip(struct tfs_step *step); /* which is leaving the table */
void tfs_step_passes_finish(struct tfs_core *core);

/* The step's own generation if `generation` counts as the same, and else that. */
uint64_t tfs_step_own_generation(struct tfs_core *core, const char *name, uint64_t generation);

/* room.c. The records of steps may take as much as those of keys. */
int tfs_room_check_step(const struct tfs_step *step, struct tfs_why *why); /* if it is new */

/* Both evict spare copies while the records of keys are at their limit. */
int tfs_room_check(struct tfs_core *core, struct tfs_why *why); /* -ENOSPC if that is not enough */
void tfs_room_make_for_read(struct tfs_core *core);

/* step.c. A step that nothing needs is freed at the end of the run, never before. */
struct tfs_step *tfs_step_get(struct tfs_core *core, const char *name);
int tfs_step_check_abort(const struct tfs_step_record *record, struct tfs_why *why);
void tfs_step_mark_collectable(struct tfs_step *step);
void tfs_steps_collect(struct tfs_core *core);
struct tfs_step *tfs_step_catch_up(struct tfs_step *step, uint64_t generation); /* use the result */
size_t tfs_steps_clear_next(struct tfs_core *core); /* of the keys of removed steps */
void tfs_step_change(struct tfs_step *step, const struct tfs_request *request);
void tfs_step_tell(struct tfs_step *step, uint64_t node, uint64_t request);
void tfs_step_note_key(struct tfs_step *step, const char *key); /* that is being published */
void tfs_step_tell_all(struct tfs_step *step);
void tfs_step_on_record(struct tfs_core *core, uint64_t from, const struct tfs_message *message);
void tfs_steps_finish(struct tfs_core *core);

/* request/operation.c */
struct tfs_operation *tfs_operation_find(const struct tfs_core *core, uint64_t request_id);
void tfs_operation_describe(struct tfs_operation *op, struct tfs_bytes meta,
			    struct tfs_bytes holders);
void tfs_operation_ask(struct tfs_operation *op, struct tfs_message *message);
void tfs_operation_ignore_reply(struct tfs_operation *op);
void tfs_operation_withdraw(struct tfs_operation *op);
void tfs_operation_succeed(struct tfs_operation *op);
void tfs_operation_fail(struct tfs_operation *op, int err, const char *format, ...)
	TFS_PRINTF(3, 4);
void tfs_operation_on_reply(struct tfs_core *core, uint64_t from,
			    const struct tfs_message *message);
void tfs_operations_complete(struct tfs_core *core);
void tfs_operations_on_abort(struct tfs_step *step);
void tfs_operations_on_removal(struct tfs_step *step);

/* directory/inspect.c */
void tfs_operation_measure_start(struct tfs_operation *op);
void tfs_operation_measure_end(const struct tfs_operation *op);

/* request/route.c */
void tfs_operation_route(struct tfs_operation *op);
void tfs_operation_route_later(struct tfs_operation *op, uint64_t pause_ms);
bool tfs_operation_is_hidden(const struct tfs_operation *op); /* its key's folder is */
void tfs_operations_on_hiding(struct tfs_step *step);
void tfs_operations_on_view(struct tfs_core *core);
void tfs_operations_on_rebuild(struct tfs_shard *shard);
void tfs_operations_on_suspicion(struct tfs_core *core, const struct tfs_peer *peer);

/* request/get.c: GET, TAKE and STAT. */
void tfs_get_ask(struct tfs_operation *op);
void tfs_get_on_found(struct tfs_operation *op, const struct tfs_message *found);
void tfs_get_on_fetched(struct tfs_operation *op, int err, const char *why, struct tfs_block *block,
			uint32_t transport);
void tfs_get_on_commit(struct tfs_operation *op, int err);

/* request/publish.c: PUBLISH, REPUBLISH and UPDATE. */
void tfs_publish_prepare(struct tfs_operation *op);
void tfs_publish_ask(struct tfs_operation *op);
void tfs_publish_on_confirmed(struct tfs_operation *op, const struct tfs_message *reply);
void tfs_update_ask(struct tfs_operation *op);
void tfs_publish_on_republish(struct tfs_core *core, uint64_t from,
			      const struct tfs_message *message);

/* request/claim.c: CLAIM and LOCK. */
void tfs_claim_ask(struct tfs_operation *op);
void tfs_claim_confirm(struct tfs_operation *op);
uint64_t tfs_lock_wait_ms(const struct tfs_operation *op);
void tfs_lock_ask(struct tfs_operation *op);
void tfs_lock_cancel(struct tfs_operation *op, int err);
void tfs_lock_abandon(struct tfs_operation *op); /* while it is asking */
void tfs_lock_on_reply(struct tfs_operation *op, const struct tfs_message *reply);
void tfs_lock_on_revoke(struct tfs_core *core, uint64_t from, const struct tfs_message *message);
bool tfs_claims_include(const struct tfs_core *core, const char *step, const char *key);
void tfs_claims_announce(struct tfs_shard *shard);
void tfs_claims_drop_locks(struct tfs_core *core);
void tfs_claims_clear(struct tfs_core *core, const struct tfs_step *step); /* NULL: all */

/* request/rename.c: waits for a rename under way, and removes what it has left, if anything. */
void tfs_rename_repair(struct tfs_step *step);

/* request/cache.c. The first ends a STAT with TFS_LEASE, which has found its value. */
void tfs_cache_lease(struct tfs_operation *op, const struct tfs_message *found);
void tfs_cache_on_lease(struct tfs_core *core, uint64_t from, const struct tfs_message *message);
void tfs_cache_on_place(struct tfs_core *core, uint64_t from, const struct tfs_message *message);
void tfs_cache_on_placed(struct tfs_operation *op, const struct tfs_message *reply);
int tfs_cache_conclude(struct tfs_operation *op, int status); /* counts it, and gives its result */

/* replica/eviction.c. Evicts from the step until its quota has room for `size` more bytes. */
int tfs_quota_make_room(struct tfs_step *step, uint64_t size, struct tfs_why *why);
/* When what a new cached value of the step would displace was last read; 0 if there is room. */
uint64_t tfs_step_oldest_read_ms(struct tfs_step *step, uint32_t space);

/* replica/replica.c */
void tfs_replica_on_keep(struct tfs_core *core, uint64_t from, const struct tfs_message *message);

/* request/broadcast.c: the operations that ask every member. */
void tfs_broadcast_start(struct tfs_operation *op);
void tfs_broadcast_on_answer(struct tfs_operation *op, uint64_t node);
void tfs_broadcast_on_names(struct tfs_core *core, uint64_t from,
			    const struct tfs_message *message);

/* directory/update.c */
void tfs_update_on_message(struct tfs_core *core, uint64_t from, const struct tfs_message *message);

/* replica/copy.c and replica/fetch.c */
void tfs_copy_own(struct tfs_step *step, const struct tfs_message *value, struct tfs_block *block);
void tfs_copy_confirm(struct tfs_core *core, uint64_t id, struct tfs_version version);
bool tfs_copy_exists(const struct tfs_core *core, uint64_t id);
bool tfs_copy_describe(const struct tfs_core *core, uint64_t id, struct tfs_meta *meta);
void tfs_copy_discard(struct tfs_core *core, uint64_t id);
bool tfs_copy_lease(struct tfs_core *core, uint64_t id); /* false unless it is here, whole */
bool tfs_copy_keep(struct tfs_core *core, uint64_t id);	 /* false unless it is here, whole */
void tfs_copy_make_spare(struct tfs_core *core, uint64_t id);
bool tfs_copies_are_in_use(const struct tfs_step *step);

/* Gets the found value into `space`, from `source` if need be. Ends in tfs_get_on_fetched(). */
void tfs_copy_bring(struct tfs_operation *op, const struct tfs_message *found, uint32_t space,
		    uint64_t source);
void tfs_copy_abandon(struct tfs_operation *op);

/*
 * Declines a REPLY that no operation will act on. The home counted this node as a holder when it
 * answered, so it is sent FORGET, unless a copy is here anyway.
 */
void tfs_copy_decline(struct tfs_core *core, uint64_t home, const struct tfs_message *reply);

/*
 * Sets the message's data, if the value is in host memory here, small, and no larger than `room`.
 */
void tfs_copy_attach(struct tfs_core *core, struct tfs_message *message, uint64_t room);
void tfs_copy_on_drop(struct tfs_core *core, uint64_t from, const struct tfs_message *message);
void tfs_copy_announce(const struct tfs_core *core, uint64_t id); /* before it is asked to */
size_t tfs_copies_announce(struct tfs_shard *shard);
size_t tfs_copies_tell_kept(struct tfs_shard *shard);
size_t tfs_copies_drop_orphans(struct tfs_core *core); /* of edge values whose source has ended */
bool tfs_copies_clear_one(struct tfs_step *step);

/* directory/home.c, listing.c and rebuild.c */
void tfs_home_on_message(struct tfs_core *core, uint64_t from, const struct tfs_message *message);
void tfs_home_on_list(struct tfs_core *core, uint64_t from, const struct tfs_message *message);
size_t tfs_listings_next(struct tfs_core *core);
void tfs_listings_finish(struct tfs_core *core);
void tfs_home_on_removal(struct tfs_step *step);
bool tfs_home_clear_one(struct tfs_step *step);

#endif
