/* Made-up members, for the tests of the topology. */
#ifndef TESTS_CLUSTER_TOPOLOGY_NODES_H
#define TESTS_CLUSTER_TOPOLOGY_NODES_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "cluster/topology/topology.h"

/* Whatever is left out is empty, but for the boot id, which is then the name. */
struct sketch {
	const char *name, *task, *boot_id, *network, *fabric;
	const char *partition; /* as --partition takes it */
	uint32_t gpus;
	uint8_t first_board; /* tells one set of GPUs from another */
};

/* Adds a new incarnation, in place of any that has the name, and numbers nothing. */
struct tfs_member *enter(struct tfs_view *view, struct sketch sketch);

/* The same, and then numbers the view of a cluster that was told no size. */
void join(struct tfs_view *view, struct sketch sketch);
void leave(struct tfs_view *view, const char *name);
struct tfs_member *named(const struct tfs_view *view, const char *name);

/* NAME:PARTITION:FIRST-DEVICE of each member, by name. Lasts until the next call. */
const char *numbers(const struct tfs_view *view);

#endif
