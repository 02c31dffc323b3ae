/* Nodes that NCCL can join, and the controls of its double. */
#ifndef TESTS_TRANSPORT_NCCL_RIG_H
#define TESTS_TRANSPORT_NCCL_RIG_H

#include "tests/harness/gpu.h"
#include "tests/harness/harness.h"

#define RIGS_MAX 10
#define FORCED "--transport nccl"
#define COMMUNICATORS "tensorfs_communicators_total"
#define HOLD "hold a transfer half way"
#define HELD_SIZE (3 * MIB)
#define NCCL_SYSTEM_ERROR 2

struct rig {
	struct node *node;
	struct tensorfs *fs;
	uint32_t device;  /* its GPU, in this process */
	const char *host; /* its NCCL_HOSTID */
};

/* The tasks worker:0, worker:1... All use the first GPU, and NCCL takes each for another host. */
struct rig *rigs_start(size_t count, const char *flags);
struct rig *rigs_start_on_one_host(size_t count, const char *flags);
/* The double only: the same under `auto`, but each sees another GPU, which rules out P2P. */
struct rig *rigs_start_apart(size_t count, const char *flags);
void rig_restart(struct rig *rig);

/* Removes step 1, and waits until nothing of it is left. */
void rigs_clear(const struct rig *rigs, size_t count);

/* The flags for `auto`. Skips the case on a host where that could choose RDMA. */
const char *without_rdma(void);

void rig_put(const struct rig *rig, const char *key, size_t size, unsigned seed);
struct pending *rig_ask(const struct rig *rig, const char *key);
void assert_carried(struct pending *pending, size_t size, unsigned seed, const char *transport);
void assert_moves(const struct rig *from, const struct rig *to, const char *transport);

/* The double only. Returns with the key "held", of seed 1, stuck half way until let_go(). */
struct pending *start_held(const struct rig *from, const struct rig *to);
void let_go(const char *point);
void await_live_communicators(const struct rig *rig, int count);

#endif
