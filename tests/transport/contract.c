/* One contract for every transport: how one is chosen, and which cases apply to it. */
#include "tests/transport/contract.h"

#include <dlfcn.h>

static const struct CMUnitTest healthy[] = {
	cmocka_unit_test(both_directions_move_at_once),
	cmocka_unit_test(every_size_arrives_in_every_memory),
	cmocka_unit_test(batch_of_mixed_sizes_and_memories_arrives),
	cmocka_unit_test(tensor_and_metrics_name_the_transport),
	cmocka_unit_test(warm_transfer_registers_connects_and_stages_nothing),
	cmocka_unit_test(many_small_tensors_take_tens_of_messages),
	cmocka_unit_test(tensor_across_a_segment_boundary_arrives_whole),
	cmocka_unit_test(cancelled_reader_harms_no_other),
	cmocka_unit_test(cancelled_transfer_spares_the_one_behind_it),
	cmocka_unit_test(three_nodes_pull_in_a_cycle),
};

static const struct CMUnitTest faults[] = {
	cmocka_unit_test(holder_frozen_mid_transfer_is_given_up_and_comes_back),
	cmocka_unit_test(receiver_frozen_mid_transfer_never_sees_reused_memory),
	cmocka_unit_test(holder_killed_mid_transfer_is_host_down),
	cmocka_unit_test(receiver_killed_mid_transfer_releases_the_pin),
};

static const struct CMUnitTest in_place[] = {
	cmocka_unit_test(share_of_any_layout_lands_in_any_layout),
	cmocka_unit_test(pooled_tensor_lands_in_any_layout),
	cmocka_unit_test(shared_batch_of_mixed_sizes_and_memories_arrives),
	cmocka_unit_test(read_with_a_budget_needs_no_more_pool),
	cmocka_unit_test(share_fans_out_and_outlives_its_withdrawal_where_it_is_whole),
	cmocka_unit_test(large_put_feeds_a_waiting_get),
};

static const struct CMUnitTest withdrawals[] = {
	cmocka_unit_test(withdrawal_waits_for_the_readers_under_way),
	cmocka_unit_test(withdrawal_fails_them_at_its_timeout),
	cmocka_unit_test(keeping_a_share_fails_no_reader),
	cmocka_unit_test(killed_readers_do_not_hold_up_a_withdrawal),
	cmocka_unit_test(readers_fail_when_their_sharer_is_killed),
	cmocka_unit_test(frozen_sharer_fails_its_readers_and_serves_again),
};

static void run_in_turn(const struct CMUnitTest *checks, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		print_message("%s\n", checks[i].name);
		checks[i].test_func(NULL);
	}
}

static void healthy_nodes_keep_the_contract(void **state)
{
	run_in_turn(healthy, COUNT_OF(healthy));
}

static void frozen_and_killed_nodes_keep_the_contract(void **state)
{
	run_in_turn(faults, COUNT_OF(faults));
}

/* The withdrawals fork, so they come before anything that touches a GPU. */
static void own_memory_keeps_the_contract(void **state)
{
	run_in_turn(withdrawals, COUNT_OF(withdrawals));
	run_in_turn(in_place, COUNT_OF(in_place));
}

/* Gives the sentence. */
static const char *assert_cannot_move(const struct end *ends, const struct route *route)
{
	end_put(&ends[0], route->from_gpu, "w", 100 * KIB, 1);
	assert_status(pending_finish(end_ask(&ends[1], route->to_gpu, "w")), -ENOTSUP);
	const char *sentence = format("%s", tensorfs_error());

	ends_clear(ends, 2);
	return sentence;
}

static void forced_transport_that_cannot_start_names_the_cause(void **state)
{
	const bool is_rdma = transport_is("rdma");
	const char *flags = is_rdma ? "--transport rdma --rdma-devices absent0"
				    : format("--transport %s", contract.transport);
	const char *refusal = node_refusal(node_create(NULL, flags), 1);

	assert_contains(refusal, format("cannot use %s", contract.transport));
	assert_contains(refusal, is_rdma ? "absent0" : "GPU");
}

static void host_end_under_a_forced_gpu_transport_names_the_cause(void **state)
{
	static const struct route routes[] = { { false, false }, { false, true }, { true, false } };
	const struct end *ends = ends_start(2);

	for (size_t i = 0; i < COUNT_OF(routes); i++)
		assert_contains(assert_cannot_move(ends, &routes[i]), "host memory");
	assert_string_equal(move_one(&ends[0], &ends[1], contract.routes, MIB, 2),
			    contract.transport);
}

static void auto_takes_the_best_that_both_nodes_have(void **state)
{
	const struct route host = { false, false };
	/* From a GPU to a GPU, NCCL may rightly come before RDMA. */
	const struct route route = { transport_is_for_gpus(), contract.has_gpus };
	struct end a, b, plain;

	if (transport_is_for_gpus() && exists("/sys/class/infiniband") &&
	    entry_count("/sys/class/infiniband"))
		skip_because("this host has RDMA devices, which auto may prefer");
	end_start(&a, NULL, "auto");
	/* Without P2P, which would come first. */
	end_start(&b, &a, transport_is("nccl") ? "nccl" : "auto");
	assert_string_equal(move_one(&a, &b, &route, 100 * KIB, 1), contract.transport);
	if (!transport_is("nccl"))
		assert_string_equal(move_one(&a, &b, &host, 100 * KIB, 2),
				    transport_is("p2p") ? "tcp" : "rdma");
	end_start(&plain, &a, "tcp");
	assert_string_equal(move_one(&a, &plain, &route, 100 * KIB, 3), "tcp");
	assert_string_equal(move_one(&plain, &a, &route, 100 * KIB, 4), "tcp");
}

static void forced_transport_never_falls_back_to_tcp(void **state)
{
	struct end ends[2];

	end_start(&ends[0], NULL, "tcp");
	end_start(&ends[1], &ends[0], contract.transport);
	assert_contains(assert_cannot_move(ends, contract.routes), "no transport in common");
}

struct plan {
	struct CMUnitTest cases[64];
	size_t count;
};

static void plan_add(struct plan *plan, const struct CMUnitTest *cases, size_t count)
{
	for (size_t i = 0; i < count && plan->count < COUNT_OF(plan->cases); i++)
		plan->cases[plan->count++] = cases[i];
}

static void plan_make(struct plan *plan)
{
	static const struct CMUnitTest shared[] = {
		cmocka_unit_test(healthy_nodes_keep_the_contract),
		cmocka_unit_test(frozen_and_killed_nodes_keep_the_contract),
		cmocka_unit_test(own_memory_keeps_the_contract),
	};
	static const struct CMUnitTest large[] = {
		cmocka_unit_test(sharer_needs_64_mib_of_pool_for_any_size),
	};
	static const struct CMUnitTest choice[] = {
		cmocka_unit_test(forced_transport_that_cannot_start_names_the_cause),
		cmocka_unit_test(forced_transport_never_falls_back_to_tcp),
		cmocka_unit_test(auto_takes_the_best_that_both_nodes_have),
	};
	static const struct CMUnitTest for_gpus[] = {
		cmocka_unit_test(host_end_under_a_forced_gpu_transport_names_the_cause),
	};

	if (contract.is_slow) {
		plan_add(plan, shared, COUNT_OF(shared));
	} else {
		plan_add(plan, healthy, COUNT_OF(healthy));
		plan_add(plan, faults, COUNT_OF(faults));
		plan_add(plan, in_place, COUNT_OF(in_place));
		plan_add(plan, withdrawals, COUNT_OF(withdrawals));
		plan_add(plan, large, COUNT_OF(large));
	}
	if (!transport_is("tcp"))
		plan_add(plan, choice, COUNT_OF(choice));
	if (transport_is_for_gpus())
		plan_add(plan, for_gpus, COUNT_OF(for_gpus));
}

static const char *reason_to_skip(void)
{
	if (transport_is("rdma") && !contract.rdma_devices)
		return "TENSORFS_TEST_RDMA names no RDMA device; tools/check rdma provides some";
	if (!contract.route_count)
		return "this transport needs GPUs, and this run has none";
	if (transport_is("nccl") && contract.is_real && !dlopen("libnccl.so.2", RTLD_LAZY))
		return "this host has no libnccl.so.2; LD_LIBRARY_PATH can lead to one";
	return NULL;
}

int main(int argc, char **argv)
{
	struct plan plan = { 0 };

	contract_choose(argv);
	if (!transport_is("tcp") && !transport_is("rdma") && !transport_is_for_gpus()) {
		puts("Bail out! TENSORFS_TEST_TRANSPORT must be tcp, rdma, p2p or nccl");
		return EXIT_FAILURE;
	}
	const char *reason = reason_to_skip();

	if (reason) {
		printf("1..0 # SKIP %s\n", reason);
		return EXIT_SUCCESS;
	}
	plan_make(&plan);
	return cases_run(plan.cases, plan.count, CASES_NO_MOUNT);
}
