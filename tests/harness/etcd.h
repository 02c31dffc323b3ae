/* Real etcd servers on loopback, with their data in the case's folder. Without etcd, it skips. */
#ifndef TESTS_HARNESS_ETCD_H
#define TESTS_HARNESS_ETCD_H

#include "tests/harness/node.h"

struct etcd {
	const char *name, *address, *peer_address, *data;
	const char *cluster, *flags;
	bool has_tls;
	struct child *server;
};

/* `count` members of one cluster, which are ready. With --cert-file in `flags`, they speak TLS. */
struct etcd *etcd_cluster(size_t count, const char *flags);

void etcd_kill(struct etcd *etcd);
void etcd_restart(struct etcd *etcd);

/* Calls the JSON gateway without TLS, and gives the answer, which must not be an error. */
const char *etcd_call(const struct etcd *etcd, const char *path, const char *request, ...)
	PRINTF_LIKE(3);

/* The text of the first field of that name in an answer, or "". */
const char *etcd_field(const char *answer, const char *name);
const char *etcd_base64(const char *text);

/* Makes NAME.pem and NAME.key in the case's folder, for 127.0.0.1. Without `ca`, it is one. */
void make_certificate(const char *name, const char *ca);

#endif
