/*
 * Where every connection between nodes begins. The two ends agree on a protocol version, and prove
 * the secret by TLS; the caller says what the connection is for, and is admitted or told why not.
 */
#ifndef TFS_TRANSPORT_NET_LISTENER_H
#define TFS_TRANSPORT_NET_LISTENER_H

#include "common/events.h"
#include "common/loop.h"
#include "transport/net/congestion.h"
#include "transport/net/endpoint.h"
#include "transport/net/secret_watch.h"
#include "transport/net/tls.h"

#define TFS_PROTOCOL_VERSION 3
#define TFS_PROTOCOL_VERSION_OLDEST 3 /* that this release speaks too */
#define TFS_CLUSTER_ID_MAX 255

enum tfs_purpose {
	TFS_FOR_JOIN = 1,
	TFS_FOR_CONTROL = 2,
	TFS_FOR_LANE = 3,
	TFS_PURPOSES
};

struct tfs_caller {
	uint64_t incarnation;
	struct tfs_endpoint endpoint;
	struct tfs_bytes request;
	uint32_t version; /* of the protocol on this connection */
};

/* What takes the connections of one purpose. */
struct tfs_acceptor {
	/* `answer` reaches the caller whether or not it is admitted. NULL admits everyone. */
	int (*admit)(struct tfs_acceptor *acceptor, const struct tfs_caller *caller,
		     struct tfs_buf *answer, struct tfs_why *why);

	/*
	 * Takes over the socket, which is non-blocking, and `tls` as after a dial. NULL closes it.
	 */
	void (*enter)(struct tfs_acceptor *acceptor, uint64_t incarnation, int fd,
		      struct tfs_tls *tls);
};

struct tfs_listener {
	struct tfs_loop *loop;
	struct tfs_events *events;
	uint64_t incarnation;
	const char *cluster_id;
	struct tfs_secret secret;
	struct tfs_congestion congestion; /* set before listening */
	bool encrypts;			  /* likewise: lanes stay in TLS */
	const char *name;		  /* of this node */
	struct tfs_acceptor *acceptors[TFS_PURPOSES];

	struct tfs_endpoint bound;
	uint32_t oldest_version, newest_version;
	struct tfs_tls_context *tls; /* from the first listen, which must come before any dial */
	struct tfs_secret_watch secret_watch;
	struct tfs_watch watch;
	struct tfs_timer rest;	 /* the pause after accept() has failed */
	struct tfs_list callers; /* not admitted yet, oldest first */
	size_t caller_count;
	bool has_reported_route;
};

/* The members above `bound` are the caller's to set, before or after. */
void tfs_listener_init(struct tfs_listener *listener);
int tfs_listener_listen(struct tfs_listener *listener, const struct tfs_endpoint *endpoint,
			struct tfs_why *why);

/* Sets `secret`, and keeps it as the files at `path` change. Blocks, and borrows the path. */
int tfs_listener_load_secret(struct tfs_listener *listener, const char *path, struct tfs_why *why);

/* After every connection that has a TLS session has been closed. */
void tfs_listener_close(struct tfs_listener *listener);

struct tfs_dialed {
	int status; /* trying again cannot mend -EACCES, -EPROTO or -EPROTONOSUPPORT */
	const char *why;
	int fd;		     /* on success; `done` takes it over */
	struct tfs_tls *tls; /* likewise; NULL for a join, and for a lane that is not encrypted */
	uint32_t version;    /* of the protocol on this connection */
	struct tfs_bytes answer;
};

/* The longest pause before another try, while connections to a live node keep being reset. */
#define TFS_REDIAL_MAX_MS 100

/* Whether the connection broke during its handshake, so that another try may well succeed. */
bool tfs_dial_was_reset(const struct tfs_dialed *dialed);

struct tfs_dial;
typedef void tfs_dial_fn(void *context, const struct tfs_dialed *dialed);

struct tfs_dialing {
	struct tfs_endpoint endpoint;
	uint64_t incarnation; /* any other node at that address refuses with -ESTALE; 0 takes any */
	enum tfs_purpose purpose;
	struct tfs_bytes request;
	tfs_dial_fn *done;
	void *context;
};

/* `done` runs once, later and within seconds, unless the dial is cancelled before. */
struct tfs_dial *tfs_dial(struct tfs_listener *listener, const struct tfs_dialing *call);
void tfs_dial_cancel(struct tfs_dial *dial); /* takes NULL */

#endif
