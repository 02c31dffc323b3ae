/*
 * One small text that every node can read and overwrite: a file in a shared folder, or a key of an
 * HTTP store. Everything but tfs_board_cancel() blocks, so it belongs on a worker, one call at a
 * time.
 */
#ifndef TFS_CLUSTER_DISCOVERY_STORE_H
#define TFS_CLUSTER_DISCOVERY_STORE_H

#include <stdatomic.h>

#include "common/buf.h"
#include "common/why.h"

#define TFS_BOARD_MAX (16 * TFS_KIB)

struct tfs_board;

/* -EACCES and -EINVAL will not pass by trying again. */
struct tfs_board_ops {
	/* Appends to `text`: nothing if there is none yet, and at most TFS_BOARD_MAX bytes. */
	int (*read)(struct tfs_board *board, struct tfs_buf *text, struct tfs_why *why);

	/* Readers see the old text or the new one, whole. */
	int (*write)(struct tfs_board *board, struct tfs_bytes text, struct tfs_why *why);
	void (*destroy)(struct tfs_board *board);
};

struct tfs_board {
	const struct tfs_board_ops *ops;
	char *location;		  /* the path or URL, without a password */
	char *server;		  /* HOST:PORT, or NULL */
	atomic_bool is_cancelled; /* any thread */
};

/* `where` is as in --discovery. Each cluster id has a board of its own there. */
int tfs_board_create(const char *where, const char *cluster_id, struct tfs_board **out,
		     struct tfs_why *why);
void tfs_board_destroy(struct tfs_board *board); /* takes NULL */

/* Makes the call in progress, and all later ones, give up as soon as they can. */
void tfs_board_cancel(struct tfs_board *board);

/* The two kinds. `name` is safe in a path and in a URL. */
int tfs_folder_board_create(const char *folder, const char *name, struct tfs_board **out,
			    struct tfs_why *why);
int tfs_http_board_create(const char *url, const char *name, struct tfs_board **out,
			  struct tfs_why *why);

#endif
