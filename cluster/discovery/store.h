/*
 * One small text that every node can read and overwrite: a file in a shared folder, or a key of an
 * HTTP store. Everything but tfs_discovery_store_cancel() blocks, so it belongs on a worker, one
 * call at a time.
 */
#ifndef TFS_CLUSTER_DISCOVERY_STORE_H
#define TFS_CLUSTER_DISCOVERY_STORE_H

#include <stdatomic.h>

#include "common/buf.h"
#include "common/why.h"

#define TFS_DISCOVERY_RECORD_MAX (16 * TFS_KIB)

struct tfs_discovery_store;

/* -EACCES and -EINVAL will not pass by trying again. */
struct tfs_discovery_store_ops {
	/*
	 * Appends to `text`: nothing if there is none yet, and at most TFS_DISCOVERY_RECORD_MAX
	 * bytes.
	 */
	int (*read)(struct tfs_discovery_store *store, struct tfs_buf *text, struct tfs_why *why);

	/* Readers see the old text or the new one, whole. */
	int (*write)(struct tfs_discovery_store *store, struct tfs_bytes text, struct tfs_why *why);
	void (*destroy)(struct tfs_discovery_store *store);
};

struct tfs_discovery_store {
	const struct tfs_discovery_store_ops *ops;
	char *location;		  /* the path or URL, without a password */
	char *server;		  /* HOST:PORT, or NULL */
	atomic_bool is_cancelled; /* any thread */
};

/* `where` is as in --discovery. Each cluster id has a discovery store of its own there. */
int tfs_discovery_store_create(const char *where, const char *cluster_id,
			       struct tfs_discovery_store **out, struct tfs_why *why);
void tfs_discovery_store_destroy(struct tfs_discovery_store *store); /* takes NULL */

/* Makes the call in progress, and all later ones, give up as soon as they can. */
void tfs_discovery_store_cancel(struct tfs_discovery_store *store);

/* The two kinds. `name` is safe in a path and in a URL. */
int tfs_discovery_folder_create(const char *folder, const char *name,
				struct tfs_discovery_store **out, struct tfs_why *why);
int tfs_discovery_http_create(const char *url, const char *name, struct tfs_discovery_store **out,
			      struct tfs_why *why);

#endif
