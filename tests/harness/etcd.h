/* Real etcd servers on loopback, with their data in the case's folder. Without etcd, it skips. */
#ifndef TESTS_HARNESS_ETCD_H
#define TESTS_HARNESS_ETCD_H

#include "tests/harness/node.h"

/* So many that every node is all but sure to be the home of one. */
#define SPREAD_KEYS 40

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

/* The same, for an answer that may be one. */
const char *etcd_try_call(const struct etcd *etcd, const char *path, const char *body);

/* The text of the first field of that name in an answer, or "". */
const char *etcd_field(const char *answer, const char *name);
const char *etcd_base64(const char *text);

/* Makes NAME.pem and NAME.key in the case's folder, for 127.0.0.1. Without `ca`, it is one. */
void make_certificate(const char *name, const char *ca);

/* For a node that uses this member alone, with the shortest lease. */
const char *etcd_flags(const struct etcd *etcd, const char *more);

/* Whether both have one view, in which both are up. */
bool nodes_agree(const struct node *one, const struct node *other);

/* The keys are 1/k0, 1/k1 and so on. An exchange first waits until its nodes agree. */
void publish_spread(const struct node *node, const char *text);
void assert_spread(const struct node *node, const char *text);
void exchange_spread(const struct node *from, const struct node *to, const char *text);

#endif
