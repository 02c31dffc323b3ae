/* A binding is what a home keeps of one key. binding.c has the records, and home.c the rules. */
#ifndef TFS_FS_RENDEZVOUS_DIRECTORY_BINDING_H
#define TFS_FS_RENDEZVOUS_DIRECTORY_BINDING_H

#include "fs/rendezvous/core.h"

/* A request, or a claim, of some node. */
struct tfs_ticket {
	uint64_t node, id;
};

/* Of a holder whose source has gone. */
#define TFS_FORMER_SOURCE UINT16_MAX

struct tfs_holder {
	uint64_t node;
	uint64_t grant;	  /* numbers the latest answer that gave it the value */
	uint16_t source;  /* whom it was told to pull from: a place among the holders, from 1 */
	uint16_t fed;	  /* how many were told to pull from it */
	uint16_t refusal; /* the errno with which it declined to keep a copy */
	bool is_whole : 1;
	bool is_kept : 1;  /* it never evicts its copy */
	bool is_asked : 1; /* to keep one, and has yet to answer */
	bool is_leaving : 1;
};

/* What only an edge value or one with a ttl needs. */
struct tfs_lease {
	struct tfs_value *value;
	struct tfs_timer expiry;
	struct tfs_ticket receiver; /* the WANT that an edge value is leased to, or zero */
};

/* One published value. A home may have millions, so rare fields are in struct tfs_lease. */
struct tfs_value {
	struct tfs_list link;
	struct tfs_binding *binding;
	uint64_t id;
	struct tfs_version version;
	union {
		struct tfs_holder first_holders[2];
		struct tfs_holder *many_holders; /* once there have been more */
	};
	uint32_t holder_count;
	uint16_t meta_size;
	uint8_t copies;
	uint8_t origin : 2; /* enum tfs_origin */
	bool has_many_holders : 1;
	bool has_lease : 1;	/* which follows `meta` in memory */
	bool is_relayable : 1;	/* large enough for its readers to feed each other */
	bool is_superseded : 1; /* replaced, but held until its successor has its copies */
	bool is_final : 1;	/* an earlier home finished the replace that installed it */
	bool is_stashed : 1;
	_Alignas(8) uint8_t meta[];
};

static inline struct tfs_holder *tfs_holders(const struct tfs_value *value)
{
	return value->has_many_holders ? value->many_holders : (void *)value->first_holders;
}

/* NULL if it has none. */
static inline struct tfs_lease *tfs_lease(const struct tfs_value *value)
{
	return value->has_lease ? (void *)(value->meta + tfs_round_up(value->meta_size, 8)) : NULL;
}

/* A claim, or a request that cannot be answered yet. */
struct tfs_parked {
	struct tfs_index_link slot;
	struct tfs_ticket ticket;
	struct tfs_list link;
	struct tfs_list claim_link; /* in its step, if it is a claim */
	struct tfs_binding *binding;
	enum tfs_message_type type; /* TFS_MSG_PUBLISH also stands for an UNLINK */
	uint64_t flags;
	uint64_t since_ms; /* of a claim's latest close */
	union {
		uint64_t unless_id;    /* WANT: the value that will not do, or 0 */
		uint64_t awaited_id;   /* WAIT_REPLICAS: the value whose copies it waits for */
		uint64_t claim;	       /* LOCK: its owner */
		uint64_t published_id; /* PUBLISH: its value; 0 for an UNLINK */
	};
	union {
		struct tfs_version version; /* no answer while a value up to this is outdated */
		struct tfs_lock lock;
	};
	struct tfs_timer timeout;
};

struct tfs_binding {
	struct tfs_index_link slot;
	struct tfs_list link, shard_link;
	struct tfs_step *step;
	struct tfs_shard *shard;
	struct tfs_list values;	     /* a queue, for an edge key; else at most one */
	struct tfs_pending *pending; /* core->nothing_pending, until tfs_binding_pending() */
	bool is_edge;
	char key[];
};

struct tfs_binding *tfs_binding_get(struct tfs_step *step, const char *key, bool is_edge);
struct tfs_binding *tfs_binding_find(const struct tfs_step *step, const char *key);
struct tfs_pending *tfs_binding_pending(struct tfs_binding *binding); /* to add to */
void tfs_binding_destroy(struct tfs_binding *binding);
void tfs_binding_release(struct tfs_binding *binding); /* destroys it if it is empty */

/* It is of an epoch or a step that has ended, and only waits to be retired. */
static inline bool tfs_binding_is_stale(const struct tfs_binding *binding)
{
	return binding->shard->is_stale || binding->step->is_removed;
}

static inline struct tfs_value *tfs_binding_head(const struct tfs_binding *binding)
{
	return tfs_list_first(&binding->values, struct tfs_value, link);
}

struct tfs_value *tfs_value_create(struct tfs_binding *binding, const struct tfs_message *message);
void tfs_value_destroy(struct tfs_value *value);
struct tfs_value *tfs_value_find(const struct tfs_list *values, uint64_t id);
uint64_t tfs_value_ttl_ms(const struct tfs_value *value);

/* Both are valid until the holders next change. A copy that was whole stays so. */
struct tfs_holder *tfs_value_find_holder(const struct tfs_value *value, uint64_t node);
struct tfs_holder *tfs_value_add_holder(struct tfs_value *value, uint64_t node, bool is_whole);

/* A holder with a later grant than `last_grant` stays, but is no longer whole. */
void tfs_value_remove_holder(struct tfs_value *value, uint64_t node, uint64_t last_grant);

/* Whether no node holds it whole, not even one that is away. Cached: no reachable one. */
bool tfs_value_is_lost(const struct tfs_value *value);

/* Whether a reachable node, other than `node`, holds it whole. */
bool tfs_value_has_source_but(const struct tfs_value *value, uint64_t node);
static inline bool tfs_value_has_source(const struct tfs_value *value)
{
	return tfs_value_has_source_but(value, 0);
}

struct tfs_parked *tfs_parked_create(struct tfs_binding *binding, struct tfs_ticket ticket,
				     enum tfs_message_type type, uint64_t flags);
struct tfs_parked *tfs_parked_find(const struct tfs_core *core, struct tfs_ticket ticket);
void tfs_parked_destroy(struct tfs_parked *parked);

/*
 * How much longer a lookup or listing of this key should be held back. A file's PUBLISH is sent
 * only after close() has returned, and a program that looks in between expects to see the file.
 */
uint64_t tfs_binding_settling_ms(const struct tfs_binding *binding);
bool tfs_binding_is_closing(const struct tfs_binding *binding);

/* invalidation.c. Whoever ends a value calls tfs_binding_settle() afterwards. */
void tfs_value_invalidate(struct tfs_value *value);
void tfs_value_supersede(struct tfs_value *value);
void tfs_binding_invalidate_superseded(struct tfs_binding *binding);
bool tfs_binding_has_superseded(const struct tfs_binding *binding);
bool tfs_binding_is_invalidating(const struct tfs_binding *binding, struct tfs_version version,
				 uint64_t unless_id);
void tfs_binding_finish_invalidations(struct tfs_binding *binding);

/* Undoes an unfinished replace. False if there is no superseded value to go back to. */
bool tfs_binding_revert(struct tfs_binding *binding);

/* Answers once no other value up to `version` can come back. `flags` are the REPLY's. */
void tfs_binding_confirm(struct tfs_binding *binding, struct tfs_ticket ticket,
			 struct tfs_version version, uint64_t published_id, uint64_t flags);

static inline void tfs_binding_refuse(const struct tfs_binding *binding, struct tfs_ticket ticket,
				      int err, const char *why)
{
	tfs_core_reply(binding->step->core, ticket.node, ticket.id, err, why);
}

/* rebuild.c */
void tfs_home_on_announce(struct tfs_binding *binding, struct tfs_ticket ticket,
			  const struct tfs_message *message);
void tfs_binding_revert_if_unheld(struct tfs_binding *binding);
void tfs_binding_on_open(struct tfs_binding *binding);
void tfs_binding_retire(struct tfs_binding *binding); /* a stale one */

/* epoch.c */
bool tfs_shard_has_heard(const struct tfs_shard *shard, uint64_t node);
uint32_t tfs_shard_count_silent(const struct tfs_shard *shard); /* unheard, but maybe alive */

/* An unheard member that may have replaced the value while this node was away, or NULL. */
const struct tfs_peer *tfs_shard_find_replacer(const struct tfs_shard *shard,
					       const struct tfs_value *value);
bool tfs_shard_may_have_unknown_locks(const struct tfs_shard *shard);

/*
 * -EAGAIN if members that are silent, but may be alive, could have a later value than `head`, which
 * may be NULL. They cannot if all are away, and fewer than the `copies` that each change waits for.
 * One that is not away would never learn that its unfinished change had been passed over.
 */
int tfs_shard_check_certain(const struct tfs_shard *shard, const struct tfs_value *head,
			    uint32_t copies, struct tfs_why *why);

/* source.c */
#define TFS_RELAY_MIN TFS_MIB /* below this, waiting for a relay costs more than it saves */
uint64_t tfs_source_assign(struct tfs_value *value, struct tfs_holder *reader);
void tfs_source_release(struct tfs_value *value, struct tfs_holder *reader);
bool tfs_source_is_crowded(const struct tfs_value *value, uint64_t reader);

/* stash.c */
void tfs_stash_add(struct tfs_value *value, struct tfs_bytes bytes);
struct tfs_bytes tfs_stash_bytes(const struct tfs_value *value); /* which must be stashed */
void tfs_stash_drop(struct tfs_value *value);			 /* if it is there */

/* replication.c */
void tfs_replication_review(struct tfs_binding *binding);
void tfs_replication_on_wait(struct tfs_binding *binding, struct tfs_ticket ticket,
			     const struct tfs_message *wait);
void tfs_replication_on_kept(struct tfs_binding *binding, struct tfs_ticket ticket,
			     const struct tfs_message *kept);

/* locking.c */
void tfs_locking_on_lock(struct tfs_binding *binding, struct tfs_ticket ticket,
			 const struct tfs_message *message);
void tfs_locking_on_withdraw(struct tfs_binding *binding, struct tfs_ticket withdrawn);
void tfs_locking_review(struct tfs_binding *binding);
bool tfs_locking_is_held(const struct tfs_binding *binding, struct tfs_ticket claim);
void tfs_locking_clear(struct tfs_binding *binding);

/* listing.c */
void tfs_listing_resume(const struct tfs_parked *held);
void tfs_listings_skip(const struct tfs_binding *binding); /* which is being destroyed */

/* home.c. Settle a binding after any change to it, which may destroy it. */
void tfs_binding_settle(struct tfs_binding *binding);
struct tfs_value *tfs_home_install(struct tfs_binding *binding, uint64_t owner,
				   const struct tfs_message *publish);

/* want.c */
void tfs_home_on_want(struct tfs_binding *binding, struct tfs_ticket ticket,
		      const struct tfs_message *want);
void tfs_home_review(struct tfs_binding *binding, const struct tfs_message *publish);
struct tfs_parked *tfs_home_hold(struct tfs_binding *binding, struct tfs_ticket ticket,
				 enum tfs_message_type type, uint64_t flags);

#endif
