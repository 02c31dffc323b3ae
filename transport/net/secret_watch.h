/* Reads the secret's files again and again, so that it can be changed while the node runs. */
#ifndef TFS_TRANSPORT_NET_SECRET_WATCH_H
#define TFS_TRANSPORT_NET_SECRET_WATCH_H

#include "common/events.h"
#include "common/loop.h"
#include "transport/net/secret.h"

/* Zeroed, it watches nothing. */
struct tfs_secret_watch {
	struct tfs_loop *loop;
	struct tfs_events *events;
	const char *path;
	struct tfs_secret *secret; /* changed on the loop thread */

	struct tfs_timer timer;
	struct tfs_secret_reading *reading; /* or NULL */
	int last_err;			    /* so that a lasting one is reported once */
};

/* The members above `timer` are the caller's to set. Blocks. A pipe is not watched. */
void tfs_secret_watch_start(struct tfs_secret_watch *watch);
void tfs_secret_watch_stop(struct tfs_secret_watch *watch);

#endif
