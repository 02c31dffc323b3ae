/*
 * The rendezvous core: which keys exist, who holds them and who waits for them.
 *
 * It is a state machine. Requests, messages and views go in; messages, fetches and completions
 * come out through struct tfs_core_io, which is also its only source of time. One thread drives it.
 * Nodes are named by incarnation. Between two of them, messages must arrive in order and exactly
 * once, or else never again.
 */
#ifndef TFS_FS_RENDEZVOUS_H
#define TFS_FS_RENDEZVOUS_H

#include "cluster/view/view.h"
#include "common/list.h"
#include "common/table.h"
#include "common/timers.h"
#include "fs/rendezvous/lock.h"
#include "fs/rendezvous/record.h"
#include "tensor/layout.h"

/* Every node of a cluster must have the same number. */
#define TFS_SHARDS 4096

/* About a millisecond's worth. */
#define TFS_EFFORT_PER_RUN 2000

/* Host tensors up to this size ride inside messages, while the link has room for them. */
#define TFS_INLINE_MAX (8 * TFS_KIB)

/* What `space_of` gives for a block in a client's own memory. Nothing can be fetched into it. */
#define TFS_SPACE_EXTERNAL TENSORFS_GPU(TENSORFS_GPUS_MAX)

#define TFS_SPACE_DISK \
	(TFS_SPACE_EXTERNAL + 1) /* nor into this: only the store moves values there */

/* How long a cached value that has been matched is safe from eviction, unless it is read first. */
#define TFS_LEASE_MS 2000

struct tfs_core;
struct tfs_placement;
struct tfs_block; /* a tensor's bytes; the core only counts references to it */
struct tfs_request;

enum tfs_verb {
	TFS_PUBLISH,   /* block, meta; optionally if_id, if_locked_by and claim */
	TFS_REPUBLISH, /* as PUBLISH, but of the bytes that a STAT found: its id and holder */
	TFS_GET,       /* wait for the key, and bring it into `space` */
	TFS_TAKE,      /* the same, and remove it, so that no other TAKE gets this value */
	TFS_STAT,      /* never waits for the key */
	TFS_UNLINK,    /* optionally if_id */
	TFS_CLAIM,     /* mark the key as being written, until tfs_core_unclaim() or a PUBLISH */
	TFS_LOCK, /* change the locks of the owner `claim`; gives the id and meta of the value */
	TFS_WAIT_REPLICAS, /* wait until as many nodes keep the value if_id as it asks for */
	TFS_PLACE,	   /* move the cached value if_id from this node to `holder` */
	TFS_UPDATE,	   /* update, operand, expected; meta but for its desc */
	TFS_LIST,	   /* the keys of a step, or the steps if `step` is NULL */
	TFS_MAKE_STEP,	   /* these four have no key */
	TFS_REMOVE_STEP,   /* and cancel its waiters */
	TFS_ABORT_STEP,	   /* reason */
	TFS_SET_STEP,	   /* setting, value */
	TFS_HIDE_FOLDER,   /* key, or NULL for none; `value` is added to the stamp. See rename.h */
};

/* Beside TENSORFS_NO_WAIT, TENSORFS_EXCLUSIVE and TENSORFS_EDGE_ONLY. */
#define TFS_PENDING 0x100u   /* of a CLAIM: readers wait for it */
#define TFS_FAIL_FAST 0x200u /* fail at once if the home is suspected, not when it is given up */

/* Of a WAIT_REPLICAS: as many copies as can be made, and at least one, on other nodes. */
#define TFS_LEAVING 0x400u

#define TFS_FILLED_ONLY 0x800u	 /* of a LIST of steps: those that have keys */
#define TFS_BUSY_ONLY 0x1000u	 /* the same, or of one: those with a waiter, a writer or a pin */
#define TFS_NO_MAKE_STEP 0x2000u /* of a GET: it does not create a named step */
#define TFS_LOOK_ONLY 0x4000u	 /* a GET ends when the key is found; a LOCK only tests */
#define TFS_PARTIAL 0x8000u	 /* of a GET or TAKE: `check_found` will set `part` */

/*
 * Of a LIST of a step: only what lies directly in the folder `key`, where "" is the step's top.
 * Each name is then a leaf, after a letter that is '0' plus its tfs_file_type, and may repeat.
 */
#define TFS_IN_FOLDER 0x100000u
#define TFS_ANY_NAME 0x200000u /* with that: it is enough to know whether the folder is empty */

/* Or: the whole keys at any depth, markers and pending files too. */
#define TFS_WHOLE_TREE 0x400000u

#define TFS_EVEN_IF_HIDDEN 0x800000u /* a rename, and the core itself, see hidden keys */
#define TFS_EVERY_HOME 0x1000000u    /* a LIST fails instead of leaving out a silent home's keys */

/*
 * An exclusive PUBLISH waits while a silent member may have the key. A WAIT_REPLICAS keeps the
 * value before from being dropped, while a silent member may go on from that.
 */
#define TFS_CERTAIN 0x2000000u

#define TFS_LEASE 0x4000000u	    /* of a STAT: a cached value is kept for TFS_LEASE_MS */
#define TFS_WITH_PREFIX 0x10000000u /* of a LIST: only the names that start with `key` */
#define TFS_ADOPT 0x8000000u /* of a GET: this node keeps a cached value, as a reader does not */

/* A request's outcome. All of it is borrowed, until `done` returns. */
struct tfs_outcome {
	int status;
	const char *why;
	uint64_t id; /* names one published value, on every node */
	struct tfs_meta meta;
	struct tfs_block *block;
	uint32_t transport;
	const uint64_t *holders;
	size_t holder_count;
	struct tfs_bytes names; /* of a LIST: each ends in a NUL; steps may repeat */
	struct tfs_bytes data;	/* UPDATE: the sum, or the value found. LOCK: the conflict */
};

typedef void tfs_request_fn(struct tfs_request *request, const struct tfs_outcome *outcome);

struct tfs_request {
	enum tfs_verb verb;
	uint32_t flags;
	const char *step, *key; /* copied, as is all else that is pointed to */
	uint64_t timeout_ms;	/* for all of it; 0: the step's, for the wait alone */
	uint32_t space;
	int32_t pid; /* of whoever waits, to show */
	struct tfs_block *block;
	const struct tfs_meta *meta;
	uint64_t id, holder;
	uint64_t if_id;		  /* -ENOENT unless the key still has this value */
	uint64_t unless_id;	  /* of a GET: wait while the key has this value */
	uint64_t claim;		  /* from tfs_core_new_id() */
	uint64_t if_locked_by;	  /* -EIO unless that claim still holds a lock on the key */
	uint64_t if_hidden_stamp; /* -EHOSTDOWN if the step's is later, unless 0 */
	struct tfs_lock lock;
	const char *reason;
	enum tfs_setting setting;
	uint64_t value;
	enum tfs_update_kind update;
	struct tfs_bytes operand, expected; /* these two are borrowed until `done` */
	const struct tfs_layout *part;	    /* bring only these bytes, and keep no copy */
	struct tfs_block *sink; /* of a GET or TAKE: passed on to a fetch that it starts */
	tfs_request_fn *done;

	/* Optional, for a GET or TAKE: the value is found, and an error leaves it where it is. */
	int (*check_found)(struct tfs_request *request, const struct tfs_meta *meta,
			   struct tfs_why *why);

	/*
	 * Optional, for a TAKE: the bytes are here, and the value is not taken yet. Returning false
	 * holds the request until tfs_core_commit() or tfs_core_cancel(), neither from in here.
	 */
	bool (*may_commit)(struct tfs_request *request, struct tfs_block *block);

	struct tfs_operation *operation; /* the core's; NULL unless the request is under way */
};

struct tfs_fetch;
/* Takes over the reference to `block`, which is NULL after an error. */
typedef void tfs_fetch_fn(struct tfs_core *core, struct tfs_fetch *fetch, int err, const char *why,
			  struct tfs_block *block, uint32_t transport);

/* Brings a value into one memory space, from exactly one of: node, local, or else `bytes`. */
struct tfs_fetch {
	uint64_t id, size;
	uint32_t space;
	uint64_t node;
	struct tfs_block *local;
	struct tfs_bytes bytes;
	bool may_be_relayed; /* others are likely to pull it from here before it is whole */
	const struct tfs_layout *part; /* of node or local */
	bool is_shared;		       /* `node` may have it only in a client's memory */
	struct tfs_block *sink;	       /* a client's memory that the bytes are for, or NULL */

	/* Of a value that was published with a base, and whose publisher can be reached. */
	uint64_t publisher, base_id;
	uint32_t dtype;
	bool is_of_delta; /* brings the difference, and not the value; `size` is only its limit */

	tfs_fetch_fn *done;

	/* These two are for whoever started it. */
	void *owner;		 /* what the block is for; NULL once that has gone */
	struct tfs_list waiters; /* the core's operations, which get the bytes even then */
};

struct tfs_core_io;
struct tfs_ending;

/* None of these may call back into the core, except that `fetch` may evict; see eviction.h. */
struct tfs_core_io {
	uint64_t (*now_ms)(struct tfs_core_io *io);

	/* Asks for a call of tfs_core_run() soon. */
	void (*wake)(struct tfs_core_io *io);

	/* In order. A message that `can_wait` may be held back briefly, to leave with the next. */
	void (*send)(struct tfs_core_io *io, uint64_t node, struct tfs_bytes message,
		     bool can_wait);

	/* The largest tensor that a message to that node may carry now. */
	uint64_t (*inline_room)(struct tfs_core_io *io, uint64_t node);

	/* Whether that member is known to be dead, and not only silent. */
	bool (*has_ended)(struct tfs_core_io *io, uint64_t node);

	/* That node has a newer view. Its messages are held until this core has it too. */
	void (*ask_for_view)(struct tfs_core_io *io, uint64_t node);

	/*
	 * Starts a copy of `wanted`. That ends later in its `done`, cancelled or not, and is freed.
	 */
	struct tfs_fetch *(*fetch)(struct tfs_core_io *io, const struct tfs_fetch *wanted);
	void (*cancel_fetch)(struct tfs_core_io *io, struct tfs_fetch *fetch);

	struct tfs_block *(*ref)(struct tfs_block *block);
	void (*unref)(struct tfs_block *block);
	bool (*is_shared)(const struct tfs_block *block);
	uint32_t (*space_of)(const struct tfs_block *block);
	uint64_t (*size_of)(const struct tfs_block *block);
	const void *(*host_bytes)(const struct tfs_block *block);

	/*
	 * A placement's reference only keeps its block, and so lets that be moved within its pool.
	 * Nobody may read it meanwhile.
	 */
	void (*set_placed)(struct tfs_block *block, struct tfs_placement *placement,
			   bool is_placed);
	bool (*is_moving)(const struct tfs_block *block);

	/* Whether a pool is so full that new cached values had better go to another node. */
	bool (*is_full)(struct tfs_core_io *io, uint32_t space);

	/* Optional: this node no longer holds any copy of that value. */
	void (*dropped)(struct tfs_core_io *io, uint64_t id);

	/* Something that an operator should hear of. */
	void (*report)(struct tfs_core_io *io, const char *kind, const char *sentence);

	/* Optional, together: for measuring requests. See inspect.h. */
	uint64_t (*now_ns)(struct tfs_core_io *io);
	void (*ended)(struct tfs_core_io *io, const struct tfs_ending *ending);

	/* What a restart should know: the keys that this node owns, and the steps, unless empty. */
	void (*own_key)(struct tfs_core_io *io, uint64_t id, struct tfs_bytes record);
	void (*disown_key)(struct tfs_core_io *io, uint64_t id);
	void (*save_step)(struct tfs_core_io *io, const char *name, struct tfs_bytes record);
};

struct tfs_core_config {
	uint64_t incarnation;
	uint64_t timeout_ms; /* of waits in steps that set none */
	uint64_t grace_ms;   /* how long a suspected home may take to be replaced */
	uint32_t gpu_count;
	uint32_t copies;     /* of values in steps that set no number */
	uint64_t key_memory; /* the most that the records of keys may take; 0: no limit */
	uint32_t shard_count;
	uint32_t effort_per_run; /* how many keys or steps a run may visit in the background */
};

struct tfs_core *tfs_core_create(struct tfs_core_io *io, const struct tfs_core_config *config);

/* Fails every request, present and later, with -ESHUTDOWN, and cancels every fetch. */
void tfs_core_stop(struct tfs_core *core);

/* After tfs_core_stop(), a run, and the end of every fetch. */
void tfs_core_destroy(struct tfs_core *core);

/*
 * Runs due timers, completions and a bounded part of its background work. Returns when it should
 * run next, unless woken before.
 */
uint64_t tfs_core_run(struct tfs_core *core);

/*
 * Keep the request alive until its `done` runs, which it does exactly once, from tfs_core_run().
 * `done` may free the request or submit it again.
 */
void tfs_core_submit(struct tfs_core *core, struct tfs_request *request);

/*
 * Ends a GET, TAKE, LOCK or WAIT_REPLICAS with `err`. Others, a TAKE that is being committed and a
 * LOCK that has been granted cannot be undone, and run to their end. Harmless on a request that is
 * not under way.
 */
void tfs_core_cancel(struct tfs_request *request, int err);
void tfs_core_commit(struct tfs_request *request);

uint64_t tfs_core_new_id(struct tfs_core *core);
void tfs_core_unclaim(struct tfs_core *core, uint64_t id);

/*
 * The locks of that claim, or NULL for none. They are all lost when this node is away or given up
 * by the key's home, when a LOCK gets no answer, and when the step is removed.
 */
const struct tfs_locks *tfs_core_locks(const struct tfs_core *core, uint64_t id);

/* Whether a PUBLISH of this key would be accepted here. */
int tfs_core_may_publish(struct tfs_core *core, const char *step, const char *key,
			 struct tfs_why *why);

/* Any number of whole messages. -EPROTO means that one was malformed, and the rest are lost. */
int tfs_core_receive(struct tfs_core *core, uint64_t node, struct tfs_bytes messages);

/* The view must be newer than the last, and include this node. */
void tfs_core_set_view(struct tfs_core *core, const struct tfs_view *view);
void tfs_core_set_reachable(struct tfs_core *core, uint64_t node, bool reachable);

/*
 * While fenced, this node answers nothing as the home of a plain key or for a listing: it cannot
 * tell whether the others still count it as a member. What it is asked meanwhile waits.
 */
void tfs_core_set_fenced(struct tfs_core *core, bool is_fenced);

/* Whether it has a view, and every reachable member has told it of the steps. */
bool tfs_core_is_synced(const struct tfs_core *core);
bool tfs_core_is_settled(const struct tfs_core *core); /* and of the keys of all its shards */

/* This node's copy of a value, in `space` if it is there, or NULL. Borrowed. Counts as a read. */
struct tfs_block *tfs_core_find_copy(struct tfs_core *core, uint64_t id, uint32_t space,
				     uint32_t *transport);

/*
 * For a value that was published from an external block: lets go of that block. With `kept`, that
 * block of a pool takes its place. False if the value has been replaced or removed.
 */
bool tfs_core_take_back(struct tfs_core *core, uint64_t id, struct tfs_block *kept);

/* The fetch that is bringing a value from another node, or NULL. */
struct tfs_fetch *tfs_core_find_fetch(struct tfs_core *core, uint64_t id);

/* The node that a cached value which was just published should move to, or 0 for this one. */
uint64_t tfs_core_choose_place(struct tfs_core *core, uint64_t id);

/* -ENOSPC if the step's quota cannot take so many more bytes, whatever is evicted. */
int tfs_core_check_quota(struct tfs_core *core, const char *name, uint64_t size,
			 struct tfs_why *why);

/* Never NULL: a step that nobody has touched has an empty record. Valid until the next call. */
const struct tfs_step_record *tfs_core_step(struct tfs_core *core, const char *name);

/*
 * After a restart, these take the records that save_step and own_key were given. The key's bytes
 * are gone, so its readers get -ESTALE unless another node holds a copy.
 */
int tfs_core_restore_step(struct tfs_core *core, const char *name, struct tfs_bytes bytes);
void tfs_core_report_lost(struct tfs_core *core, uint64_t id, const struct tfs_key_record *record);

/* A step counts as busy while somebody here has a file of it open for writing. */
void tfs_core_count_writer(struct tfs_core *core, const char *name, int change);

/* A node that is leaving declines to keep copies for others. */
void tfs_core_set_leaving(struct tfs_core *core, bool is_leaving);

/* A value that the cluster relies on this node for. */
struct tfs_kept_value {
	const char *step, *key;
	uint64_t id, size;
};

/* Visits one part of them. Parts are numbered from 0; it returns false if there is no such part. */
bool tfs_core_each_kept(struct tfs_core *core, size_t part,
			void (*visit)(void *, const struct tfs_kept_value *), void *context);

struct tfs_waiter {
	const char *step, *key, *state;
	int32_t pid;
	uint64_t age_ms;
	uint64_t peer;	/* that it asks or pulls from, or 0 */
	uint32_t space; /* these two are 0, unless it waits for memory */
	uint64_t size;
};

void tfs_core_each_waiter(struct tfs_core *core, void (*visit)(void *, const struct tfs_waiter *),
			  void *context);

struct tfs_core_counts {
	uint64_t owned, copies, homed, waiters, steps, key_memory; /* now */
	uint64_t cached;					   /* of the copies */
	uint64_t keeps; /* how often a copy has become one that it must keep */
	uint64_t publishes, gets, installs, timeouts, evictions, inline_bytes_sent;
	uint64_t hits, misses; /* of all cache steps, removed ones included */
};

struct tfs_core_counts tfs_core_counts(const struct tfs_core *core);

#endif
