/*
 * The insides of the NCCL transport. Loop thread only, except where it says otherwise.
 *
 * NCCL pairs sends with receives by their order alone, and an operation occupies its GPU until the
 * other end launches. So a set moves only while it has the turn on both GPUs. The end with the
 * lower incarnation leads:
 *
 *   leader                               follower
 *   waits for its GPU's turn
 *              ---- ASK -------------->  waits for its GPU's turn
 *   launches   <--- GRANT -------------  launches
 *              <--- DONE, each way --->
 *
 * Nothing crosses, since a GPU runs one set at a time and both ends have named it. Nothing
 * deadlocks, since whoever holds a turn waits only for a GPU of a higher incarnation, or for
 * operations that both ends are committed to. Dropping a communicator waits for no peer, so a full
 * cache adds no edge to that order.
 */
#ifndef TFS_TRANSPORT_NCCL_PARTS_H
#define TFS_TRANSPORT_NCCL_PARTS_H

#include "gpu/cuda/driver.h"
#include "gpu/stream.h"
#include "transport/exchange.h"
#include "transport/nccl/identity.h"
#include "transport/nccl/library.h"

/* A GPU of another node. */
struct tfs_nccl_remote {
	uint64_t peer;
	uint8_t gpu;
};

struct tfs_nccl_device {
	struct tfs_nccl *nccl;
	struct tfs_nccl_identity identity;
	int ordinal;
	bool is_mig;
	struct tfs_pool *pool;
	struct tfs_pool_hook hook;

	struct tfs_workers *worker; /* one thread, which makes every NCCL call for this GPU */
	void *stream; /* worker: borrowed on first use, which holds the GPU's context */

	struct tfs_list communicators; /* least recently used first */
	struct tfs_list setbacks;

	struct tfs_list leading, following; /* moves that wait for the turn */
	struct tfs_nccl_move *turn;
	bool has_just_led;
	uint64_t turn_ended_ms;
	struct tfs_task passing;
};

struct tfs_nccl_closing {
	struct tfs_job job;
	struct tfs_nccl_device *device;
};

struct tfs_nccl {
	struct tfs_transport transport;
	unsigned communicators_max;
	uint64_t last_serial;
	struct tfs_table moves;
	struct tfs_timer tick; /* runs only while there are moves */
	size_t device_count;
	struct tfs_nccl_device devices[];
};

struct tfs_nccl_communicator {
	struct tfs_list link;
	struct tfs_nccl_device *device;
	struct tfs_nccl_remote remote;
	uint64_t serial; /* chosen by the follower, and never 0 */
	uint64_t used_ms;
	ncclComm_t handle; /* worker: NULL before its first move, and once aborted */
	struct tfs_job closing;
};

enum tfs_nccl_stage {
	TFS_NCCL_EXPECTING, /* the follower, until it is asked */
	TFS_NCCL_QUEUED,

	/* With the turn. The other end may launch at any moment, so only a failure stops these. */
	TFS_NCCL_ASKING,
	TFS_NCCL_PREPARING, /* the follower's worker makes an id */
	TFS_NCCL_RUNNING,   /* on the worker */
	TFS_NCCL_CONFIRMING,

	TFS_NCCL_OVER /* a holder's, until it is withdrawn */
};

/* Both nodes number their own pulls, so the direction is part of the name. */
struct tfs_nccl_key {
	uint64_t peer, id, is_sending;
};

/* One end of one transfer. */
struct tfs_nccl_move {
	struct tfs_slot slot;
	struct tfs_nccl_key key;
	struct tfs_transfer *transfer;
	struct tfs_nccl_device *device;
	struct tfs_nccl_remote remote;
	bool is_leader;

	enum tfs_nccl_stage stage;
	struct tfs_list link;
	uint64_t since_ms;	/* when its wait, or its run, began */
	uint64_t leader_serial; /* the follower's note of what the leader has cached */
	bool is_peer_done, is_withdrawn;
	int err;
	struct tfs_why why;

	/* The worker reads the constants above, and has these while it prepares or runs. */
	struct tfs_job job;
	struct tfs_nccl_communicator *communicator;
	bool is_first; /* it makes its communicator, from `unique_id` */
	ncclUniqueId unique_id;
	int job_err;
	struct tfs_why job_why;
	atomic_bool must_stop;
};

static inline struct tfs_nccl *tfs_nccl_of(struct tfs_transport *transport)
{
	return tfs_container_of(transport, struct tfs_nccl, transport);
}

static inline struct tfs_nccl_move *tfs_nccl_move_of(struct tfs_job *job)
{
	return tfs_container_of(job, struct tfs_nccl_move, job);
}

/* moves.c */
void tfs_nccl_move_start(struct tfs_nccl_device *device, struct tfs_transfer *transfer,
			 uint8_t remote_gpu, bool is_sending);
void tfs_nccl_move_abandon(struct tfs_nccl_move *move);
void tfs_nccl_move_withdraw(struct tfs_nccl_move *move);

/* These may free the move, but no other. tfs_nccl_move_fail() also tells the peer. */
void tfs_nccl_move_end(struct tfs_nccl_move *move);
void tfs_nccl_move_stop(struct tfs_nccl_move *move, int err, const char *why);
void tfs_nccl_move_fail(struct tfs_nccl_move *move, int err, const char *why);

/* turns.c */
void tfs_nccl_turn_await(struct tfs_nccl_move *move);
void tfs_nccl_turn_leave(struct tfs_nccl_move *move);
void tfs_nccl_turn_granted(struct tfs_nccl_move *move, uint64_t serial, const ncclUniqueId *id);

/* cache.c. Adding drops any older communicator of the pair, and the oldest of a full cache. */
struct tfs_nccl_communicator *tfs_nccl_cache_find(struct tfs_nccl_device *device,
						  struct tfs_nccl_remote remote);
struct tfs_nccl_communicator *tfs_nccl_cache_add(struct tfs_nccl_device *device,
						 struct tfs_nccl_remote remote, uint64_t serial);
/* A bit for each of the peer's GPUs that has a communicator, or could displace an idle one. */
uint32_t tfs_nccl_cache_room(struct tfs_nccl_device *device, uint64_t peer);
void tfs_nccl_cache_touch(struct tfs_nccl_communicator *communicator);
void tfs_nccl_cache_drop(struct tfs_nccl_communicator *communicator);
void tfs_nccl_cache_forget(struct tfs_nccl_device *device, uint64_t peer); /* 0: all */
void tfs_nccl_setback_note(const struct tfs_nccl_move *move);
int tfs_nccl_setback_check(struct tfs_nccl_device *device, struct tfs_nccl_remote remote,
			   struct tfs_why *why);

/* wire.c. `id` is NULL where the cached communicator serves. */
void tfs_nccl_send_ask(const struct tfs_nccl_move *move, uint64_t serial);
void tfs_nccl_send_grant(const struct tfs_nccl_move *move, uint64_t serial, const ncclUniqueId *id);
void tfs_nccl_send_done(const struct tfs_nccl_move *move);
void tfs_nccl_send_fail(struct tfs_nccl *nccl, const struct tfs_nccl_key *key, int err,
			const char *why);
void tfs_nccl_send_close(const struct tfs_nccl_communicator *communicator);
int tfs_nccl_receive(struct tfs_transport *transport, uint64_t peer, struct tfs_bytes message);

/* worker.c: jobs for a device's worker */
void tfs_nccl_job_make_id(struct tfs_job *job);
void tfs_nccl_job_run(struct tfs_job *job);
void tfs_nccl_job_close_communicator(struct tfs_job *job);
void tfs_nccl_job_close_device(struct tfs_job *job);

#endif
