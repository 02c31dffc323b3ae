/*
 * Real daemons, named a, b, c... in the order of their making, each with its mount and state in the
 * case's folder. At the end those that should still run get SIGTERM and must exit with 0.
 *
 * `flags` are options of `tensorfs mount`. They replace the defaults, which are a secret common to
 * the case, no GPUs, a 256 MiB pool, and a timeout longer than the tests' patience.
 */
#ifndef TESTS_HARNESS_NODE_H
#define TESTS_HARNESS_NODE_H

#include "tests/harness/child.h"

/* For the cases that wait for a peer to be given up. */
#define QUICK_SUSPICION "--peer-timeout 1.5"

struct node {
	const char *name;
	const char *mount;  /* NULL under CASES_NO_MOUNT */
	const char *socket; /* only then */
	const char *state;
	const char *flags;
	const char *address;  /* where others reach it; NULL if it listens on no port */
	struct node *lead;    /* the node that it joined, or NULL */
	struct child *daemon; /* NULL while it is not meant to run */
};

/* One node that listens on no port. */
struct node *node_alone(const char *flags);

/* The first node of a cluster, on a loopback port. */
struct node *node_lead(const char *flags);

/* Returns once every running node of the cluster has the new one in its view. */
struct node *node_join(struct node *lead, const char *flags);

/* The lead `a` and its members; `c` only in a trio. The lead is the home of no plain key. */
struct cluster {
	struct node *a, *b, *c;
};

struct cluster cluster_pair(const char *flags);
struct cluster cluster_trio(const char *flags);

/* A node that is not started yet. `lead` may be NULL. */
struct node *node_create(struct node *lead, const char *flags);

/* Runs `tensorfs mount` or `serve` for it, with or without -f, and does not wait. */
struct child *node_command(const struct node *node, bool foreground);

/* Waits until that daemon answers and has joined, and takes charge of it. */
void node_await_start(struct node *node, struct child *daemon);

/* `tensorfs mount` must fail for it with this exit status and leave no mount. Gives its output. */
const char *node_refusal(const struct node *node, int status);

/* Starts it in the foreground, or again after an end. A lead keeps its port. */
void node_start(struct node *node);

/* Starts it as a user would, without -f. */
void node_start_detached(struct node *node);

/* By SIGTERM. It must exit with 0 and leave no mount. */
void node_stop(struct node *node);

/* The same checks, for a node that has been told to stop in another way. */
void node_await_stop(struct node *node);

/* By SIGKILL, which leaves a dead mount. */
void node_kill(struct node *node);

void node_freeze(struct node *node);
void node_thaw(struct node *node);

bool node_mounted(const struct node *node);

/* A printf-style path inside the node's mount. */
const char *at(const struct node *node, const char *path, ...) PRINTF_LIKE(2);

/* A path in the case's folder, outside every mount. */
const char *outside(const char *name);

/* Makes or replaces, in one step, a private file of that name in the same folder. */
void secret_write(const char *name, const char *text);

/* Starts a reader of a path in the mount, and returns once the node has one more waiter. */
struct child *waiter_start(const struct node *node, const char *path);

/* The node's incarnation, as 16 hexadecimal digits. */
const char *node_incarnation(const struct node *node);

#endif
