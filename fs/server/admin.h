/* What only the node's owner may ask of it, through the client socket or by an ioctl. */
#ifndef TFS_FS_SERVER_ADMIN_H
#define TFS_FS_SERVER_ADMIN_H

#include "fs/server/server.h"

struct tfs_stop;
/* An error means that the node stays. `message` says what became of its tensors, or is empty. */
typedef void tfs_stop_fn(struct tfs_stop *stop, int err, const char *message);

struct tfs_stop {
	struct tfs_server *server;
	bool is_forced, is_interrupted;
	tfs_stop_fn *done;
	void *context;
};

/*
 * Hands the node's tensors over, runs `done`, and only then stops the node. `server`, `done` and
 * `context` are the caller's to set, and the rest zero. After an error, `done` does not run.
 */
int tfs_stop_start(struct tfs_stop *stop, uid_t caller, uint64_t flags, struct tfs_why *why);
/* Has `done` run soon, with -EINTR. */
void tfs_stop_interrupt(struct tfs_stop *stop);

int tfs_forget_node(struct tfs_server *server, uid_t caller, const char *name, struct tfs_why *why);

#endif
