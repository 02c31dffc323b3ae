/*
 * Calls of etcd's v3 API, with fail-over and logging in. They block, so they are for workers, and a
 * client serves one thread at a time.
 */
#ifndef TFS_KVSTORE_ETCD_CLIENT_H
#define TFS_KVSTORE_ETCD_CLIENT_H

#include "kvstore/etcd/http.h"
#include "kvstore/etcd/json.h"

#define TFS_ETCD_FULL_MEND \
	"run etcdctl compact, defrag and alarm disarm, and give etcd --auto-compaction-retention or a larger --quota-backend-bytes"

struct tfs_etcd {
	const struct tfs_etcd_address *address;
	const struct tfs_etcd_access *access;
	struct tfs_etcd_http *http;
	size_t host;	      /* the one to try first */
	uint64_t patience_ms; /* with one host; it doubles after each round of silence */
	unsigned silent_rounds;
	char *token; /* NULL until it has logged in; empty if etcd asks for none */
};

/* Checks that the files of `access` can be read. It and `address` must outlive the client. */
int tfs_etcd_init(struct tfs_etcd *etcd, const struct tfs_etcd_address *address,
		  const struct tfs_etcd_access *access, struct tfs_why *why);
void tfs_etcd_finish(struct tfs_etcd *etcd);

/*
 * Tries each host once, so the request must be harmless to repeat. Takes over `request`; `reply`
 * is the caller's, and NULL after an error. -ENOENT: there is no such lease. -EACCES: the
 * credentials or certificates are refused. -E2BIG: the request is. -ENOSPC: its quota is full.
 * -ERANGE: it does not have that revision. Any other error may pass.
 */
int tfs_etcd_call(struct tfs_etcd *etcd, const char *path, json_t *request, json_t **reply,
		  struct tfs_why *why);

/* Passes on replies from the present host, until that or `on_reply` fails. Never returns 0. */
typedef int tfs_etcd_reply_fn(void *context, json_t *reply, struct tfs_why *why);
int tfs_etcd_stream(struct tfs_etcd *etcd, const char *path, json_t *request,
		    tfs_etcd_reply_fn *on_reply, void *context, struct tfs_why *why);

#endif
