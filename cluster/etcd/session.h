/*
 * A node's traffic with etcd: keeping its lease, following the keys, and writing. Each has a worker
 * and a connection of its own, so none waits for another. Loop thread only, callbacks included.
 */
#ifndef TFS_CLUSTER_ETCD_SESSION_H
#define TFS_CLUSTER_ETCD_SESSION_H

#include "common/workers.h"
#include "kvstore/etcd/keys.h"
#include "transport/net/endpoint.h"

struct tfs_etcd_session;

struct tfs_etcd_session_ops {
	void (*news)(struct tfs_etcd_session *session, const struct tfs_etcd_news *news);

	/* Something has ended, well or not: a renewal of the lease, the watch or a write. */
	void (*review)(struct tfs_etcd_session *session);
};

/* While it is busy, all but `is_busy` and `pause` is the worker's. */
struct tfs_etcd_line {
	struct tfs_job job;
	struct tfs_etcd etcd;
	int err;
	struct tfs_why why;
	bool is_busy;
	struct tfs_timer pause;
};

struct tfs_etcd_lease {
	uint64_t id; /* 0 if there is none */
	uint64_t ttl_ms;
	uint64_t renewed_ms;	       /* when that was asked for, so etcd counts from later */
	struct tfs_etcd_glance glance; /* taken after it */
};

struct tfs_etcd_session {
	struct tfs_loop *loop;
	const struct tfs_etcd_session_ops *ops;
	struct tfs_etcd_address address;
	struct tfs_etcd_folder folder;
	uint64_t incarnation, wanted_ttl_s;

	struct tfs_etcd_lease lease;
	size_t host;		  /* that last renewed it */
	struct tfs_endpoint peer; /* the same */
	int err;		  /* of what ended last */
	struct tfs_why why;
	bool is_full; /* etcd's quota, as far as this node knows */

	struct tfs_workers *workers;
	struct tfs_etcd_line renewer, follower, writer;
	struct tfs_etcd_lease renewal;	    /* the renewer's */
	uint64_t alarm_due_ms;		    /* likewise: when to ask whether etcd is full */
	bool has_asked, has_alarm;	    /* likewise */
	struct tfs_etcd_position position;  /* the follower's */
	struct tfs_etcd_change change;	    /* the writer's */
	uint64_t written_revision, revoked; /* likewise */
	unsigned setbacks;		    /* writes that have failed in a row */
	bool should_hurry, should_list, is_closed;
};

/* The first group of members is the caller's to set before. Close it after an error too. */
int tfs_etcd_session_open(struct tfs_etcd_session *session, const struct tfs_etcd_access *access,
			  struct tfs_why *why);

/* Cancels what is under way, and turns the loop until that has ended. No callback runs. */
void tfs_etcd_session_close(struct tfs_etcd_session *session);

/* Starts to follow the keys, or starts again: where it was if it can, unless `afresh`. */
void tfs_etcd_session_follow(struct tfs_etcd_session *session, bool afresh);

/* Not while a write is under way, nor for a short and random time after one that failed. */
bool tfs_etcd_session_may_write(const struct tfs_etcd_session *session);
void tfs_etcd_session_write(struct tfs_etcd_session *session,
			    struct tfs_etcd_change change); /* takes over its writes */

/* As a write: gives up the lease, and keeps none from then on. */
void tfs_etcd_session_revoke(struct tfs_etcd_session *session);

/* Whether, by this node's clock, etcd cannot yet have let its sign of life lapse. */
bool tfs_etcd_session_is_proven(const struct tfs_etcd_session *session);

#endif
