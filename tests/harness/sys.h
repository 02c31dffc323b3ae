/* A node's .sys folder. Every call reads afresh, so any of them can be polled. */
#ifndef TESTS_HARNESS_SYS_H
#define TESTS_HARNESS_SYS_H

#include "tests/harness/node.h"

#define POOL_USED "tensorfs_pool_used_bytes"
#define SENT_BY(transport) "tensorfs_sent_bytes_total{transport=\"" transport "\"}"
#define RECEIVED_BY(transport) "tensorfs_received_bytes_total{transport=\"" transport "\"}"

/* Waits until a metric has this value. */
#define await_metric(node, series, value) check_metric(PLACE(#node), (node), (series), (value))
#define await_waiters(node, count) await_metric(node, "tensorfs_waiters", count)

/* Waits until a crash would no longer forget what the node has done so far. */
#define await_recorded(node) await_metric(node, "tensorfs_unrecorded_bytes", 0)

/* Waits until the node has no waiter, transfer or pin, and its pools hold this many bytes. */
#define assert_settles(node, pool_bytes) check_settles(PLACE(#node), (node), (pool_bytes))

/* NULL if the node does not answer. One that has no mount is asked through its socket. */
char *sys_try_read(const struct node *node, const char *file);

/* A table's header, with one space between its columns. */
const char *sys_header(const struct node *node, const char *table);

/* How many rows it has below the header. */
size_t sys_rows(const struct node *node, const char *table);

/* `column` of the first row that has `key` in `key_column`, or "" if no row has. */
const char *sys_cell(const struct node *node, const char *table, const char *key_column,
		     const char *key, const char *column);

const char *sys_status(const struct node *node, const char *name);

/* A number from the row of .sys/memory for "host", "cuda:0" and so on. */
uint64_t sys_memory(const struct node *node, const char *space, const char *column);

/* "up" or "unreachable" as `observer` sees it, or "" if it is not in the view. */
const char *sys_peer_state(const struct node *observer, const struct node *peer);

/* Whether some event holds this text. */
bool sys_has_event(const struct node *node, const char *text);

/* One series or, given a name without labels, the sum of its series. It must exist. */
uint64_t sys_metric(const struct node *node, const char *series);

void check_metric(struct place place, const struct node *node, const char *series, uint64_t value);
void check_settles(struct place place, const struct node *node, uint64_t pool_bytes);

#endif
