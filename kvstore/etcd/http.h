/* One kept-alive connection to etcd's gateway. It blocks, and serves one thread at a time. */
#ifndef TFS_KVSTORE_ETCD_HTTP_H
#define TFS_KVSTORE_ETCD_HTTP_H

#include "common/buf.h"
#include "kvstore/etcd/address.h"

struct tfs_etcd_http;

struct tfs_etcd_post {
	const char *host, *path, *body;
	const char *token;   /* or NULL */
	uint64_t timeout_ms; /* for each line; if it is a stream, only for the first */
	bool is_stream;

	/* Is given each line of the answer. An error ends the post, and is its result. */
	int (*on_line)(void *context, struct tfs_bytes line, struct tfs_why *why);
	void *context;
};

/* `access` must outlive it. */
int tfs_etcd_http_create(const struct tfs_etcd_access *access, struct tfs_etcd_http **out,
			 struct tfs_why *why);
void tfs_etcd_http_destroy(struct tfs_etcd_http *http);

/* -EACCES means that one end refuses the other's certificate. */
int tfs_etcd_http_post(struct tfs_etcd_http *http, const struct tfs_etcd_post *post,
		       struct tfs_why *why);

/* From any thread. While it is set, posts end at once with -ECANCELED. */
void tfs_etcd_http_set_cancelled(struct tfs_etcd_http *http, bool is_cancelled);

/* The numeric ADDR:PORT that last answered. */
const char *tfs_etcd_http_peer(const struct tfs_etcd_http *http);

#endif
