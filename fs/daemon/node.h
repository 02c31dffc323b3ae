/* One node, less its mount: the parts, wired to one loop. Loop thread only. */
#ifndef TFS_FS_DAEMON_NODE_H
#define TFS_FS_DAEMON_NODE_H

#include "cluster/authority.h"
#include "cluster/membership.h"
#include "fs/daemon/config.h"
#include "fs/observe/exporter.h"
#include "fs/observe/inquiry.h"
#include "fs/observe/meter.h"
#include "fs/rendezvous/rendezvous.h"
#include "transport/exchange.h"

/* A key that an earlier incarnation owned when it crashed. */
struct tfs_lost_key {
	struct tfs_list link;
	uint64_t id;
	struct tfs_key_record record; /* points into `bytes` */
	uint8_t bytes[];
};

/* The dialling of the lead: at first, and whenever it has gone. */
struct tfs_joining {
	const char *target;		  /* in messages: --join, or the board */
	struct tfs_election *election;	  /* or NULL */
	bool is_elected;		  /* this node is the lead, or is about to be */
	bool was_frozen;		  /* as the last event said */
	struct tfs_endpoint endpoints[8]; /* where the lead may be, tried in turn */
	size_t count, turn;
	struct tfs_endpoint lead_host; /* the one that worked */
	struct tfs_timer doubt; /* after this node was frozen: it may not be a home any more */
	struct tfs_dial *dial;
	struct tfs_timer pause;
	uint64_t taken_since_ms; /* when the lead began to say that its name is taken */
	int err;		 /* of the last try */
	struct tfs_why why;
};

struct tfs_node {
	const struct tfs_config *config;
	uint64_t incarnation, started_ms, forming_since_ms;
	bool should_stop;
	struct tfs_handover *handover; /* under way */
	bool has_handed_over;
	int exit_err;

	struct tfs_loop *loop;
	struct tfs_events events;
	struct tfs_workers *workers; /* for copies */
	struct tfs_memory memory;

	struct tfs_db *db;
	struct tfs_history history;
	struct tfs_list lost_keys;

	struct tfs_listener listener;
	struct tfs_links links;
	struct tfs_exchange exchange;

	struct tfs_membership membership;
	struct tfs_buf description; /* which membership.self borrows */
	const struct tfs_authority_ops *authority;
	bool is_fenced;	       /* by the authority: it is the home of nothing for now */
	void *authority_state; /* its own; NULL until it starts */
	struct tfs_acceptor join_acceptor;
	struct tfs_joining joining;

	struct tfs_core *core;
	struct tfs_core_io io;
	struct tfs_task core_task;
	struct tfs_timer core_timer;
	size_t landings;
	struct tfs_table slices, slice_requests; /* made for peers, and asked of them */

	struct tfs_meter meter;
	struct tfs_inquiries inquiries;
	struct tfs_exporter exporter;
};

/* After an error too, the node must be finished. */
int tfs_node_init(struct tfs_node *node, struct tfs_loop *loop, const struct tfs_config *config,
		  struct tfs_why *why);

/* Founds or joins a cluster. Turns the loop until this node knows all that the others do. */
int tfs_node_start(struct tfs_node *node, struct tfs_why *why);

/* Fails all requests and leaves the cluster. Both turn the loop. */
void tfs_node_stop(struct tfs_node *node);
void tfs_node_finish(struct tfs_node *node);

const char *tfs_node_name_of(const struct tfs_node *node,
			     uint64_t incarnation); /* "-" if it has ended */

#endif
