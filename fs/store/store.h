/*
 * This node's values. The store is the host of the rendezvous core: it gives the core its clock and
 * its links, finds memory for values, fetches them, and serves them to peers. Loop thread only.
 */
#ifndef TFS_FS_STORE_STORE_H
#define TFS_FS_STORE_STORE_H

#include <limits.h>

#include "cluster/cluster.h"
#include "fs/rendezvous/rendezvous.h"
#include "fs/store/budget.h"
#include "transport/exchange.h"

struct tfs_store_config {
	struct tfs_memory_config memory;
	uint64_t key_memory;	     /* the most that the records of keys may take */
	uint64_t memory_limit;	     /* of the host or the cgroup, when the node started */
	char spill_folder[PATH_MAX]; /* or empty */
	uint64_t spill_size;
	unsigned copies;
	uint64_t keep_steps; /* 0 keeps all */
	uint64_t timeout_ms, handover_ms;
};

struct tfs_store {
	const struct tfs_store_config *config;
	struct tfs_cluster *cluster;
	struct tfs_loop *loop;
	struct tfs_events *events;
	struct tfs_workers *workers; /* for copies */
	struct tfs_memory memory;
	struct tfs_spill *spill;		/* NULL without --spill */
	struct tfs_room *rooms[TFS_SPACES_MAX]; /* each made when it is first needed */
	uint64_t releasing_ms; /* when a client last said that it is about to release GPU memory */
	struct tfs_table restores;
	struct tfs_exchange exchange;

	/*
	 * Who keeps most of that pool from being moved, for an error. Only the layers above know.
	 */
	void (*name_holders)(void *context, uint32_t space, struct tfs_why *names);
	void *holders_context;

	struct tfs_core *core; /* from tfs_store_open() on */
	struct tfs_core_io io;
	struct tfs_task core_task;
	struct tfs_timer core_timer;

	size_t fetch_count;
	uint64_t rebuilt_bytes; /* of values that came as deltas */
	struct tfs_table slices,
		slice_requests;		      /* that peers have open here, and this node there */
	struct tfs_table sliced_values;	      /* of slice_cache.c */
	struct tfs_list spare_slices;	      /* least recently used first */
	uint64_t slice_bytes[TFS_SPACES_MAX]; /* of those, in use or not */
	struct tfs_budget staging[TFS_SPACES_MAX]; /* for what is read of clients' memory */
	uint64_t staged_bytes[TFS_SPACES_MAX];	   /* of that, what peers are to pull */
	struct tfs_list lost_keys;
	uint64_t last_recorded_id; /* these two are of records.c */
	bool is_unrecorded;
	struct tfs_handover *handover; /* under way */
	bool has_handed_over;
};

/* `store` is zeroed. After an error of tfs_store_open() too, it must be finished. */
void tfs_store_init(struct tfs_store *store, const struct tfs_store_config *config,
		    struct tfs_cluster *cluster);
/* Makes the pools and the core, and reads what the last incarnation left in the cluster's db. */
int tfs_store_open(struct tfs_store *store, struct tfs_why *why);

/* The steps of stopping, in order. All three turn the loop. */
void tfs_store_stop(struct tfs_store *store);	    /* fails all requests, and leaves the cluster */
void tfs_store_disconnect(struct tfs_store *store); /* ends all transfers, while there are links */
void tfs_store_finish(struct tfs_store *store);

/* For struct tfs_cluster_ops. */
int tfs_store_receive(struct tfs_store *store, uint64_t peer, uint8_t channel,
		      struct tfs_bytes messages);
void tfs_store_end_transfers(struct tfs_store *store, uint64_t peer);
void tfs_store_set_view(struct tfs_store *store, const struct tfs_view *view);

/* Drops one slice, spare copy or cached value in `space`. False if there is none that is unused. */
bool tfs_store_evict(struct tfs_store *store, uint32_t space);

/* Their names, with commas. */
void tfs_store_print_holders(const struct tfs_store *store, const struct tfs_outcome *outcome,
			     struct tfs_buf *out);

static inline struct tfs_store *tfs_store_of(struct tfs_core_io *io)
{
	return tfs_container_of(io, struct tfs_store, io);
}

#endif
