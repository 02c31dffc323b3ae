/* Joining a lead, at both ends. */
#ifndef TFS_CLUSTER_LEAD_JOIN_H
#define TFS_CLUSTER_LEAD_JOIN_H

#include "cluster/cluster.h"

/* The dialling of the lead: at first, and whenever it has gone. */
struct tfs_joining {
	struct tfs_cluster *cluster;
	struct tfs_acceptor acceptor;	  /* of those who join this node */
	const char *target;		  /* in messages: --join, or the discovery store */
	struct tfs_election *election;	  /* or NULL */
	bool is_elected;		  /* this node is the lead, or is about to be */
	bool was_frozen;		  /* as the last event said */
	struct tfs_endpoint endpoints[8]; /* where the lead may be, tried in turn */
	size_t count, turn;
	struct tfs_endpoint lead_host; /* the one that worked */
	struct tfs_timer fence;	    /* after this node was frozen: it may not be a home any more */
	struct tfs_timer isolation; /* on a lead that is, or has just been, cut off */
	uint64_t isolated_ms;	    /* when it last seemed so */
	struct tfs_dial *dial;
	struct tfs_timer pause;
	uint64_t taken_since_ms; /* when the lead began to say that its name is taken */
	int err;		 /* of the last try */
	struct tfs_why why;
};

static inline struct tfs_joining *tfs_joining(const struct tfs_cluster *cluster)
{
	return cluster->authority_state;
}

void tfs_join_init(struct tfs_cluster *cluster);
int tfs_join_resolve(struct tfs_cluster *cluster, struct tfs_why *why);

/* Turns the loop until the node is a member, or is elected. */
int tfs_join(struct tfs_cluster *cluster, struct tfs_why *why);

/* Keeps dialling the lead's address for as long as this node has no lead that it can reach. */
void tfs_join_review(struct tfs_cluster *cluster);

/* Dials this numeric address from now on, or with NULL none. */
void tfs_join_aim(struct tfs_cluster *cluster, const char *address);

/* Whether another node leads, and this one reaches it. */
bool tfs_join_has_lead(const struct tfs_cluster *cluster);

/* Where to dial a member. */
struct tfs_endpoint tfs_join_locate(const struct tfs_cluster *cluster,
				    const struct tfs_member *member);

#endif
