/*
 * What every transport must do, checked on real nodes. The environment chooses:
 *
 *   TENSORFS_TEST_TRANSPORT  tcp (the default), rdma, p2p or nccl
 *   TENSORFS_TEST_RDMA       the devices for rdma, separated by commas
 *   TENSORFS_TEST_GPU        "real" for NVIDIA's driver and NCCL, "none" for host memory alone
 *   TENSORFS_TEST_FLAGS      more options for every node, such as --encrypt
 *   TENSORFS_TEST_SLOW       1 under emulation: small sizes, long deadlines and shared clusters
 *
 * A check uses step 1 and leaves its nodes running and empty, so that another can follow it.
 */
#ifndef TESTS_TRANSPORT_CONTRACT_H
#define TESTS_TRANSPORT_CONTRACT_H

#include "tests/harness/harness.h"

#define INLINE_MAX (8 * KIB)
#define SEGMENT_SIZE (32 * MIB)

/* Which ends of a transfer are in GPU memory. */
struct route {
	bool from_gpu, to_gpu;
};

struct contract {
	const char *transport;
	const char *rdma_devices;
	bool is_slow, is_real, has_gpus;
	struct route routes[4]; /* those that the transport serves, GPU to GPU last */
	size_t route_count;
	size_t bulk_size; /* takes long enough to be caught on its way */
};

extern struct contract contract;

#define for_each_route(route)                               \
	for (const struct route *(route) = contract.routes; \
	     (route) < contract.routes + contract.route_count; (route)++)

/* The second of two ends, after the first if this run is TCP's: no transport is used there. */
#define for_each_reader(reader, ends)                                                           \
	for (const struct end *(reader) = (ends) + !transport_is("tcp"); (reader) < (ends) + 2; \
	     (reader)++)

/* A node, and this process's connection to it. */
struct end {
	struct node *node;
	struct tensorfs *fs;
	uint32_t gpu;
	const char *host_id;
};

/* Reads the environment. For the real driver it may start the program again. */
void contract_choose(char **argv);
bool transport_is(const char *name);
bool transport_is_for_gpus(void); /* and takes no host memory */

/* Each fault costs a peer timeout or a restart, so mixed routes are left to the healthy checks. */
bool is_worth_a_fault(const struct route *route);

/* The lead and its members, with the transport forced. A second call gives the same nodes. */
struct end *ends_start(size_t count);

/* The same for two nodes that give each other up soon. */
struct end *ends_start_suspicious(void);

/* The same for two nodes with small pools, which cost little to fill. */
struct end *ends_start_small(void);

/* One more node, with its own --transport. `lead` may be NULL. */
void end_start(struct end *end, const struct end *lead, const char *transport);
void end_restart(struct end *end);

/* Removes step 1. No memory, pin, transfer or waiter may then be left on any of them. */
void ends_clear(const struct end *ends, size_t count);

uint32_t end_space(const struct end *end, bool on_gpu);
void end_put(const struct end *end, bool on_gpu, const char *key, size_t size, unsigned seed);
struct pending *end_ask(const struct end *end, bool on_gpu, const char *key);

/* These two are for the key "w". The second starts a GET into new memory of this process. */
struct tensorfs_request *end_share(const struct end *end, const struct tensorfs_tensor *own);
struct pending *end_start_get(const struct end *end, bool on_gpu, size_t size,
			      const struct tensorfs_options *options);

/* These take host and GPU tensors alike. Own memory lasts as long as the case. */
struct tensorfs_tensor own_bytes(uint32_t space, size_t size);
void tensor_fill(const struct tensorfs_tensor *tensor, unsigned seed);
const void *tensor_bytes(const struct tensorfs_tensor *tensor);
void assert_tensor(const struct tensorfs_tensor *tensor, size_t size, unsigned seed);

/* One of a cycle of sizes, from empty to a few times what rides in a message. */
size_t mixed_size(size_t index);

/* The request must give this pattern, which is then released. Returns what carried it. */
const char *assert_arrives(struct pending *pending, size_t size, unsigned seed);

/* Publishes the key "w" at one end, checks it at the other, and returns what carried it. */
const char *move_one(const struct end *from, const struct end *to, const struct route *route,
		     size_t size, unsigned seed);

/* contract_moves.c */
void every_size_arrives_in_every_memory(void **state);
void tensor_across_a_segment_boundary_arrives_whole(void **state);
void batch_of_mixed_sizes_and_memories_arrives(void **state);
void both_directions_move_at_once(void **state);
void three_nodes_pull_in_a_cycle(void **state);
void tensor_and_metrics_name_the_transport(void **state);
void warm_transfer_registers_connects_and_stages_nothing(void **state);
void many_small_tensors_take_tens_of_messages(void **state);

/* contract_in_place.c */
void share_of_any_layout_lands_in_any_layout(void **state);
void pooled_tensor_lands_in_any_layout(void **state);
void shared_batch_of_mixed_sizes_and_memories_arrives(void **state);
void read_with_a_budget_needs_no_more_pool(void **state);
void sharer_needs_64_mib_of_pool_for_any_size(void **state);
void share_fans_out_and_outlives_its_withdrawal_where_it_is_whole(void **state);
void large_put_feeds_a_waiting_get(void **state);

/* contract_withdrawals.c */
void withdrawal_waits_for_the_readers_under_way(void **state);
void withdrawal_fails_them_at_its_timeout(void **state);
void keeping_a_share_fails_no_reader(void **state);
void killed_readers_do_not_hold_up_a_withdrawal(void **state);
void readers_fail_when_their_sharer_is_killed(void **state);
void frozen_sharer_fails_its_readers_and_serves_again(void **state);

/* contract_faults.c */
void cancelled_reader_harms_no_other(void **state);
void cancelled_transfer_spares_the_one_behind_it(void **state);
void holder_frozen_mid_transfer_is_given_up_and_comes_back(void **state);
void receiver_frozen_mid_transfer_never_sees_reused_memory(void **state);
void holder_killed_mid_transfer_is_host_down(void **state);
void receiver_killed_mid_transfer_releases_the_pin(void **state);

#endif
