/*
 * A real node without a mount, made afresh for each input. It listens on no port, and the linker
 * takes its dialling away, so no address in an input is ever called. Its peers seem reachable and
 * never answer.
 */
#ifndef TESTS_FUZZ_RIG_H
#define TESTS_FUZZ_RIG_H

#include "fs/daemon/node.h"

/* It is the sample cluster's first node, and has no view yet. */
struct tfs_node *rig_create(void);

/* Makes it the lead of a cluster of one. */
void rig_lead(void);

/* A host block with memory under it. */
struct tfs_block *rig_block(uint64_t size);

/* Turns the loop until the node has nothing to do but wait. */
void rig_settle(void);

/* Between the two, all requests have ended and the node can still be used for tidying up. */
void rig_stop(void);
void rig_destroy(void);

#endif
