/*
 * A writer and a reader on every node of a cluster, which check all that they are told. Each key
 * has one writer, which numbers its versions. A read must give one whole version that was
 * published, no older than the last whose publish had returned before the read began, or else one
 * of the errnos that docs/files.md lists for a failed peer. A case has at most one load.
 */
#ifndef TESTS_HARNESS_LOAD_H
#define TESTS_HARNESS_LOAD_H

#include "tests/harness/node.h"

#define LOAD_NODES 4

/* Returns once every node has published and read. */
void load_start(struct node *const nodes[LOAD_NODES]);

/* Waits until the node's writer and reader have each had some more successes. */
void load_await_successes(const struct node *node);

/* The same, but failures count too: nothing hangs. */
void load_await_answers(const struct node *node);

/* While a node is apart, it may read old versions, and others may miss what it publishes. */
void load_set_apart(const struct node *node, bool is_apart);

/* Kills the node under its writer and reader, which must notice; and starts those two again. */
void load_kill_node(struct node *node);
void load_resume(const struct node *node);

/* Stops the load, reads every key on every node, removes them, and sees the pools empty. */
void load_finish(void);

#endif
