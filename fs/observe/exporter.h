/*
 * Serves GET /metrics, one request to a connection, from the loop. Anyone who reaches the port may
 * call, so connections are bounded in number, in bytes and in time.
 */
#ifndef TFS_FS_OBSERVE_EXPORTER_H
#define TFS_FS_OBSERVE_EXPORTER_H

#include "common/buf.h"
#include "common/loop.h"
#include "transport/net/endpoint.h"

/* Zeroed, it serves nothing. */
struct tfs_exporter {
	void (*print)(void *context, struct tfs_buf *out); /* while it is NULL, callers get 503 */
	void *context;

	struct tfs_loop *loop;
	struct tfs_endpoint bound;
	struct tfs_watch listener;
	struct tfs_timer rest;
	struct tfs_list scrapes; /* oldest first */
};

/* Blocks to resolve the address, so it is for start-up. */
int tfs_exporter_listen(struct tfs_exporter *exporter, struct tfs_loop *loop, const char *address,
			struct tfs_why *why);
void tfs_exporter_close(struct tfs_exporter *exporter);

#endif
