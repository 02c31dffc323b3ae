/* This node's membership of its cluster: listening, joining, and following the views. */
#ifndef TFS_CLUSTER_CLUSTER_H
#define TFS_CLUSTER_CLUSTER_H

#include "cluster/authority.h"
#include "cluster/config.h"
#include "cluster/membership.h"
#include "transport/net/links.h"

struct tfs_cluster;

/* What the cluster tells the parts that are built on it. */
struct tfs_cluster_ops {
	/*
	 * Whole messages, on any channel but membership's. An error means that one was malformed.
	 */
	int (*receive)(struct tfs_cluster *cluster, uint64_t peer, uint8_t channel,
		       struct tfs_bytes messages);
	void (*set_reachable)(struct tfs_cluster *cluster, uint64_t peer, bool is_reachable);
	/* That incarnation has ended. The view without it follows. */
	void (*remove)(struct tfs_cluster *cluster, uint64_t peer);
	void (*set_view)(struct tfs_cluster *cluster, const struct tfs_view *view);
	/* While fenced, this node cannot tell whether the others still count it as a member. */
	void (*set_fenced)(struct tfs_cluster *cluster, bool is_fenced);
	/*
	 * Whether this node has heard from the other members all that it needs in order to serve.
	 */
	bool (*is_synced)(struct tfs_cluster *cluster);
	bool (*is_settled)(
		struct tfs_cluster *cluster); /* and it knows the keys that it is the home of */
};

/* Loop thread only. */
struct tfs_cluster {
	const struct tfs_cluster_config *config;
	const struct tfs_cluster_ops *ops;
	const struct tfs_authority_ops *authority;
	struct tfs_loop *loop;
	struct tfs_events *events;
	struct tfs_db *db; /* from tfs_cluster_load() on */

	uint64_t incarnation, forming_since_ms;
	bool should_stop; /* any part may set it, and every wait of a starting node obeys it */
	int exit_err;	  /* set with it, if the cluster has expelled this node */
	struct tfs_listener listener;
	struct tfs_links links;
	struct tfs_membership membership;
	struct tfs_history history;
	struct tfs_buf description; /* which membership.self borrows */
	void *authority_state;
};

/* The members above `db` are the caller's to set, and the rest zero. */
void tfs_cluster_init(struct tfs_cluster *cluster);
void tfs_cluster_finish(struct tfs_cluster *cluster);

int tfs_cluster_load(struct tfs_cluster *cluster, struct tfs_db *db, struct tfs_why *why);

/* Call it before answering anything as a home: the process may have been frozen until now. */
static inline void tfs_cluster_check(struct tfs_cluster *cluster)
{
	cluster->authority->check(cluster);
}

/* Both turn the loop, for a bounded time. */
int tfs_cluster_start(struct tfs_cluster *cluster, struct tfs_why *why);
void tfs_cluster_leave(struct tfs_cluster *cluster);

/*
 * For an authority: listens, and sets the address in membership.self. `toward` is somewhere that
 * the other nodes reach too, or NULL. Without --listen, the node stays on loopback if that is; and
 * with discovery, a wildcard listener advertises the interface that leads there.
 */
int tfs_cluster_listen(struct tfs_cluster *cluster, const struct tfs_endpoint *toward,
		       struct tfs_why *why);

/* Passes the request to the authority. A later view shows whether it was granted. */
int tfs_cluster_forget(struct tfs_cluster *cluster, const char *name, struct tfs_why *why);

bool tfs_cluster_is_up(const struct tfs_cluster *cluster, const struct tfs_member *member);
/* "-" if that incarnation has ended. */
const char *tfs_cluster_name_of(const struct tfs_cluster *cluster, uint64_t incarnation);

#endif
