/* What a node tells the service manager that started it, by the protocol of sd_notify(3). */
#ifndef TFS_FS_DAEMON_SUPERVISOR_H
#define TFS_FS_DAEMON_SUPERVISOR_H

#include <stdint.h>
#include <sys/socket.h>
#include <sys/un.h>

struct tfs_supervisor {
	struct sockaddr_un address;
	socklen_t address_size; /* 0 if there is nobody to tell */
};

/* Takes NOTIFY_SOCKET out of the environment, so call it with no other thread running. */
void tfs_supervisor_init(struct tfs_supervisor *supervisor);

/* These two ask for `limit_ms`, so that a unit's timeouts need not follow the node's options. */
void tfs_supervisor_starting(const struct tfs_supervisor *supervisor, uint64_t limit_ms);
void tfs_supervisor_stopping(const struct tfs_supervisor *supervisor, uint64_t limit_ms);

/* Returns a negative errno if there is a manager and it could not be told. */
int tfs_supervisor_ready(const struct tfs_supervisor *supervisor, const char *mountpoint,
			 const char *socket);

void tfs_supervisor_failed(const struct tfs_supervisor *supervisor, const char *reason);

#endif
