/* What is P2P's own, beyond the contract: when it is chosen, and what it keeps mapped. */
#include "tests/transport/nccl_rig.h"

#define COUNT "count calls"
#define FABRIC "7 1 3 0" /* cluster, clique, state and status */

static pid_t daemon_of(const struct rig *rig)
{
	return rig->node->daemon->pid;
}

static void two_nodes_on_one_gpu_need_no_nccl(void **state)
{
	const struct rig *rigs = rigs_start_on_one_host(2, "");

	assert_moves(&rigs[0], &rigs[1], "p2p");
	assert_moves(&rigs[1], &rigs[0], "p2p");
	assert_int_equal(sys_metric(rigs[0].node, COMMUNICATORS), 0);
}

/* The lead has the first GPU and the member the second, and each sees both. */
static struct rig *start_on_two_gpus(const char *flags)
{
	static struct rig rigs[2];

	for (unsigned i = 0; i < 2; i++) {
		const char *all = format("--gpus %u --gpu-memory 256M %s", i, flags);

		rigs[i].node = i ? node_join(rigs[0].node, all) : node_lead(all);
		rigs[i].fs = client_connect(rigs[i].node);
		rigs[i].device = TENSORFS_GPU(i);
	}
	return rigs;
}

static void peers_copy_with_no_host_no_nccl_and_no_context_on_the_other_gpu(void **state)
{
	gpu_require_double(COUNT);
	const struct rig *rigs = start_on_two_gpus("");

	gpu_counts_reset();
	rig_put(&rigs[0], "w", 70 * MIB + 1, 1);
	assert_carried(rig_ask(&rigs[1], "w"), 70 * MIB + 1, 1, "p2p");
	for (size_t i = 0; i < 2; i++) {
		assert_int_equal(gpu_counted(daemon_of(&rigs[i]), "pinned-bytes"), 0);
		assert_int_equal(gpu_counted(daemon_of(&rigs[i]), "pageable-bytes"), 0);
		assert_int_equal(gpu_counted(daemon_of(&rigs[i]), "contexts-made"), 1);
		assert_int_equal(sys_metric(rigs[i].node, COMMUNICATORS), 0);
	}
	assert_int_equal(gpu_counted(daemon_of(&rigs[0]), "copy-calls"), 0);
}

static void gpus_that_are_not_peers_use_tcp_or_say_why_not(void **state)
{
	gpu_require_double("have GPUs that are not peers");
	setenv("CUDA_DOUBLE_PEERS", "1", 1);
	const struct rig *rigs = start_on_two_gpus(without_rdma());

	assert_moves(&rigs[0], &rigs[1], "tcp");
	rigs = start_on_two_gpus("--transport p2p");
	rig_put(&rigs[0], "w", MIB, 1);
	assert_status(pending_finish(rig_ask(&rigs[1], "w")), -ENOTSUP);
	assert_contains(tensorfs_error(), "GPUs that are peers");
}

static void holders_memory_and_both_contexts_go_back_when_idle(void **state)
{
	gpu_require_double(COUNT);
	const struct rig *rigs = start_on_two_gpus("--idle-timeout 0.1");
	size_t unused = gpu_free_memory();

	gpu_counts_reset();
	for (unsigned round = 1; round <= 2; round++) {
		assert_moves(&rigs[0], &rigs[1], "p2p");
		rigs_clear(rigs, 2);
		assert_eventually(gpu_free_memory() == unused);
		for (size_t i = 0; i < 2; i++)
			assert_eventually(gpu_counted(daemon_of(&rigs[i]), "contexts-ended") ==
					  round);
	}
}

static void batch_imports_its_segment_once(void **state)
{
	gpu_require_double(COUNT);
	const struct rig *rigs = start_on_two_gpus("");
	struct tensorfs_item *items = items_make(100);

	for (unsigned i = 0; i < 100; i++)
		rig_put(&rigs[0], items[i].key, 1000 + i, i);
	gpu_counts_reset();
	assert_ok(tensorfs_run(rigs[1].fs, TENSORFS_OP_VIEW, "1", items, 100, NULL));
	assert_int_equal(gpu_counted(daemon_of(&rigs[1]), "cuMemImportFromShareableHandle"), 1);
	for (unsigned i = 0; i < 100; i++)
		assert_gpu_pattern(&items[i].tensor, 1000 + i, i);
}

/* A segment at the same address is other memory once it has been made again. */
static void segment_that_is_made_again_is_imported_again(void **state)
{
	gpu_require(2);
	const struct rig *rigs = start_on_two_gpus("--idle-timeout 0.001");

	for (unsigned round = 0; round < 3; round++) {
		assert_moves(&rigs[0], &rigs[1], "p2p");
		rigs_clear(rigs, 2);
		assert_eventually(sys_memory(rigs[0].node, "cuda:0", "MAPPED") == 0);
	}
}

static void failed_import_falls_back_to_nccl_and_says_why(void **state)
{
	gpu_require_double("make calls fail");
	const struct rig *rigs = start_on_two_gpus(without_rdma());

	gpu_break("cuMemImportFromShareableHandle", DRIVER_UNKNOWN_ERROR, daemon_of(&rigs[1]));
	assert_moves(&rigs[0], &rigs[1], "nccl");
	assert_true(sys_has_event(rigs[1].node, "not using p2p with node a: cuMemImport"));
	gpu_heal("cuMemImportFromShareableHandle");
	assert_moves(&rigs[0], &rigs[1], "p2p");
}

static const struct rig *start_in_fabric(const char *has_imex)
{
	setenv("NVML_DOUBLE_FABRIC", FABRIC, 1);
	setenv("CUDA_DOUBLE_ATTRIBUTES", "128=1", 1);
	setenv("CUDA_DOUBLE_IMEX", has_imex, 1);
	return rigs_start_apart(2, "");
}

static void hosts_of_a_fabric_copy_by_fabric_handles(void **state)
{
	const struct rig *rigs = start_in_fabric("1");

	rig_put(&rigs[0], "w", 70 * MIB + 1, 1);
	assert_carried(rig_ask(&rigs[1], "w"), 70 * MIB + 1, 1, "p2p");
	assert_moves(&rigs[1], &rigs[0], "p2p");
}

static void fabric_without_imex_is_left_to_nccl(void **state)
{
	const struct rig *rigs = start_in_fabric("0");

	assert_moves(&rigs[0], &rigs[1], "nccl");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(two_nodes_on_one_gpu_need_no_nccl),
		cmocka_unit_test(peers_copy_with_no_host_no_nccl_and_no_context_on_the_other_gpu),
		cmocka_unit_test(gpus_that_are_not_peers_use_tcp_or_say_why_not),
		cmocka_unit_test(holders_memory_and_both_contexts_go_back_when_idle),
		cmocka_unit_test(batch_imports_its_segment_once),
		cmocka_unit_test(segment_that_is_made_again_is_imported_again),
		cmocka_unit_test(failed_import_falls_back_to_nccl_and_says_why),
		cmocka_unit_test(hosts_of_a_fabric_copy_by_fabric_handles),
		cmocka_unit_test(fabric_without_imex_is_left_to_nccl),
	};

	gpu_choose_driver(argv);
	return cases_run(cases, COUNT_OF(cases), CASES_NO_MOUNT);
}
