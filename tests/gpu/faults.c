/* GPUs that are absent, hidden or full, and a driver whose calls fail. */
#include "tests/harness/gpu.h"
#include "tests/harness/harness.h"

#define FAIL_CALLS "make driver calls fail"

static void assert_gpu_works(const struct node *node, struct tensorfs *fs)
{
	assert_settles(node, 0);
	gpu_put_pattern(fs, "probe", GPU0, MIB, 1);
	assert_key_pattern(fs, "1", "probe", MIB, 1);
	assert_ok(tensorfs_unlink(fs, "1", "probe"));
}

/* Breaks one call, in the daemon or else in this process, under a first allocation. */
static void assert_alloc_survives(const char *symbol, bool in_daemon)
{
	struct node *node = node_alone(ONE_GPU);
	struct tensorfs *fs = client_connect(node);

	gpu_break(symbol, DRIVER_UNKNOWN_ERROR, in_daemon ? node->daemon->pid : getpid());
	check_status(PLACE(symbol), try_alloc(fs, MIB, OPTIONS(.device = GPU0)), -EIO);
	assert_ok(try_alloc(fs, MIB, NULL));
	gpu_heal(symbol);
	assert_gpu_works(node, fs);
	client_disconnect(fs);
	node_stop(node);
}

static void daemon_that_cannot_make_a_segment_fails_only_that_call(void **state)
{
	static const char *const symbols[] = {
		"cuDevicePrimaryCtxRetain",
		"cuMemAddressReserve",
		"cuMemCreate",
		"cuMemExportToShareableHandle",
		"cuMemMap",
		"cuMemSetAccess",
	};

	gpu_require_double(FAIL_CALLS);
	for (size_t i = 0; i < COUNT_OF(symbols); i++)
		assert_alloc_survives(symbols[i], true);
}

static void client_that_cannot_map_a_segment_fails_only_that_call(void **state)
{
	static const char *const symbols[] = {
		"cuMemAddressReserve",
		"cuMemImportFromShareableHandle",
		"cuMemMap",
		"cuMemSetAccess",
	};

	gpu_require_double(FAIL_CALLS);
	for (size_t i = 0; i < COUNT_OF(symbols); i++)
		assert_alloc_survives(symbols[i], false);
}

static void gpu_that_others_have_filled_is_no_space(void **state)
{
	gpu_require_double(FAIL_CALLS);
	struct node *a = node_alone(ONE_GPU);
	struct tensorfs *fs = client_connect(a);

	gpu_break("cuMemCreate", DRIVER_OUT_OF_MEMORY, a->daemon->pid);
	assert_status(try_alloc(fs, MIB, OPTIONS(.device = GPU0)), -ENOSPC);
	assert_contains(tensorfs_error(), "cuMemCreate");
	gpu_heal("cuMemCreate");
	assert_gpu_works(a, fs);
}

static void assert_transfer_survives(const char *symbol, bool in_holder)
{
	struct cluster nodes = cluster_pair(ONE_GPU " --transport tcp");
	struct tensorfs *fs = client_connect(nodes.b);

	gpu_put_pattern(client_connect(nodes.a), "w", GPU0, MIB, 1);
	gpu_break(symbol, DRIVER_UNKNOWN_ERROR, (in_holder ? nodes.a : nodes.b)->daemon->pid);
	if (try_view(fs, "1", "w", NULL) == 0)
		fail_because("the transfer succeeded although %s fails", symbol);
	assert_settles(nodes.a, MIB);
	assert_settles(nodes.b, 0);
	gpu_heal(symbol);
	struct tensorfs_tensor view = view_on(fs, "1", "w", GPU0);

	assert_gpu_pattern(&view, MIB, 1);
}

static void holder_that_cannot_copy_out_fails_only_that_transfer(void **state)
{
	gpu_require_double(FAIL_CALLS);
	assert_transfer_survives("cuMemcpyDtoHAsync_v2", true);
}

static void receiver_that_cannot_copy_in_fails_only_that_transfer(void **state)
{
	gpu_require_double(FAIL_CALLS);
	assert_transfer_survives("cuMemcpyHtoDAsync_v2", false);
}

static void receiver_without_pinned_memory_fails_only_that_transfer(void **state)
{
	gpu_require_double(FAIL_CALLS);
	assert_transfer_survives("cuMemHostAlloc", false);
}

static void read_that_cannot_copy_out_is_an_error_and_not_junk(void **state)
{
	gpu_require_double(FAIL_CALLS);
	require_mounts();
	struct node *a = node_alone(ONE_GPU);

	gpu_put_pattern(client_connect(a), "w", GPU0, MIB, 1);
	gpu_break("cuMemcpyDtoHAsync_v2", DRIVER_UNKNOWN_ERROR, a->daemon->pid);
	assert_exit(pattern_reader_start(at(a, "1/w"), MIB, 1), EIO);
	gpu_heal("cuMemcpyDtoHAsync_v2");
	assert_file_pattern(at(a, "1/w"), MIB, 1);
}

static void put_whose_copy_fails_publishes_nothing(void **state)
{
	gpu_require_double(FAIL_CALLS);
	struct node *a = node_alone(ONE_GPU);
	struct tensorfs *fs = client_connect(a);
	struct tensorfs_tensor source = gpu_bytes(GPU0, MIB);

	gpu_break("cuStreamSynchronize", DRIVER_UNKNOWN_ERROR, getpid());
	assert_status(tensorfs_put(fs, "1", "w", &source, NULL), -EIO);
	gpu_heal("cuStreamSynchronize");
	gpu_stream_wait(NULL);
	assert_status(tensorfs_stat(fs, "1", "w", &source.desc), -ENOENT);
	assert_gpu_works(a, fs);
}

static void driver_without_a_gpu_leaves_a_host_only_node(void **state)
{
	gpu_require_double("pretend to have no GPU");
	struct node *a = node_create(NULL, "");

	setenv("CUDA_DOUBLE_DEVICES", "0", 1);
	node_await_start(a, child_tensorfs("serve --socket %s -f --state %s", a->socket, a->state));
	assert_int_equal(sys_rows(a, "memory"), 1);
	assert_status(try_alloc(client_connect(a), MIB, OPTIONS(.device = GPU0)), -ENODEV);
	assert_contains(node_refusal(node_create(NULL, ONE_GPU), 1), "--gpus");
}

static void gpu_that_cannot_share_memory_is_refused(void **state)
{
	gpu_require_double("pretend to lack virtual memory management");
	setenv("CUDA_DOUBLE_ATTRIBUTES", "102=0", 1);
	assert_contains(node_refusal(node_create(NULL, ONE_GPU), 1), "GPU");
}

static void gpu_that_does_not_exist_is_refused(void **state)
{
	gpu_require(1);
	assert_contains(node_refusal(node_create(NULL, "--gpus 99"), 1), "99");
	struct node *a = node_alone(ONE_GPU);

	assert_status(try_alloc(client_connect(a), MIB, OPTIONS(.device = TENSORFS_GPU(31))),
		      -ENODEV);
}

static void gpu_that_the_node_does_not_use_is_refused(void **state)
{
	gpu_require(2);
	struct node *a = node_alone(ONE_GPU);
	struct tensorfs *fs = client_connect(a);

	assert_status(try_alloc(fs, MIB, OPTIONS(.device = GPU1)), -ENODEV);
	assert_gpu_works(a, fs);
}

static int put_on_the_first_gpu(void *node)
{
	struct tensorfs *fs = client_connect(node);
	struct tensorfs_tensor source = host_bytes(pattern_make(MIB, 1), MIB);

	assert_ok(tensorfs_put(fs, "1", "w", &source, OPTIONS(.device = GPU0)));
	client_disconnect(fs);
	return 0;
}

static void tensor_on_a_gpu_hidden_from_the_caller_can_be_had_elsewhere(void **state)
{
	gpu_require_double("be hidden without touching other people's GPUs");
	struct node *a = node_alone(TWO_GPUS);

	assert_exit(child_fork(put_on_the_first_gpu, a), 0);
	setenv("CUDA_VISIBLE_DEVICES", "1", 1);
	struct tensorfs *fs = client_connect(a);

	assert_status(try_view(fs, "1", "w", NULL), -ENODEV);
	struct tensorfs_tensor view = view_on(fs, "1", "w", GPU0);

	assert_gpu_pattern(&view, MIB, 1);
	assert_int_equal(sys_memory(a, "cuda:1", "USED"), MIB);
}

static void full_gpu_pool_evicts_spares_and_then_refuses(void **state)
{
	gpu_require(1);
	struct node *a = node_alone("--gpus 0 --gpu-memory 16M");
	struct tensorfs *fs = client_connect(a);

	assert_ok(put_pattern(fs, "1", "spare", 10 * MIB, 1));
	assert_ok(try_view(fs, "1", "spare", OPTIONS(.device = GPU0)));
	gpu_put_pattern(fs, "published", GPU0, 10 * MIB, 2);
	assert_status(try_view(fs, "1", "spare", OPTIONS(.device = GPU0)), -ENOSPC);
	assert_contains(tensorfs_error(), "--gpu-memory");
	struct tensorfs_tensor view = view_on(fs, "1", "published", GPU0);

	assert_gpu_pattern(&view, 10 * MIB, 2);
	release(fs, &view);
	assert_settles(a, 20 * MIB);
}

static int allocate_and_hold(void *node)
{
	struct tensorfs_tensor tensor = alloc_bytes(client_connect(node), MIB, GPU0);

	gpu_fill(&tensor, 1);
	child_hold();
}

static void killed_client_gives_its_gpu_memory_back(void **state)
{
	gpu_require(1);
	struct node *a = node_alone(ONE_GPU);
	struct child *client = child_fork(allocate_and_hold, a);

	child_await_hold(client);
	assert_int_equal(sys_memory(a, "cuda:0", "USED"), MIB);
	child_kill(client);
	assert_gpu_works(a, client_connect(a));
}

static void gpu_view_outlives_the_daemon(void **state)
{
	gpu_require(1);
	struct node *a = node_alone(ONE_GPU);
	struct tensorfs *fs = client_connect(a);

	gpu_put_pattern(fs, "w", GPU0, MIB, 1);
	struct tensorfs_tensor view = view_on(fs, "1", "w", GPU0);

	node_kill(a);
	assert_gpu_pattern(&view, MIB, 1);
}

static void holder_killed_mid_transfer_leaves_the_gpu_pool_as_it_was(void **state)
{
	gpu_require(1);
	const char *flags = ONE_GPU " --transport tcp " QUICK_SUSPICION;
	struct node *a = node_lead(format("%s %s", relay_flags(), flags));
	struct node *b = node_join(a, format("%s %s", relay_flags(), flags));
	struct tensorfs *fs = client_connect(b);

	gpu_put_pattern(client_connect(a), "w", GPU0, STALLING_SIZE, 1);
	relay_stall();
	struct pending *view = pending_start(fs, TENSORFS_OP_VIEW, "1", "w", NULL);

	relay_await_stall();
	node_kill(a);
	relay_resume();
	assert_status(pending_finish(view), -EHOSTDOWN);
	assert_gpu_works(b, fs);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(daemon_that_cannot_make_a_segment_fails_only_that_call),
		cmocka_unit_test(client_that_cannot_map_a_segment_fails_only_that_call),
		cmocka_unit_test(gpu_that_others_have_filled_is_no_space),
		cmocka_unit_test(holder_that_cannot_copy_out_fails_only_that_transfer),
		cmocka_unit_test(receiver_that_cannot_copy_in_fails_only_that_transfer),
		cmocka_unit_test(receiver_without_pinned_memory_fails_only_that_transfer),
		cmocka_unit_test(read_that_cannot_copy_out_is_an_error_and_not_junk),
		cmocka_unit_test(put_whose_copy_fails_publishes_nothing),
		cmocka_unit_test(driver_without_a_gpu_leaves_a_host_only_node),
		cmocka_unit_test(gpu_that_cannot_share_memory_is_refused),
		cmocka_unit_test(gpu_that_does_not_exist_is_refused),
		cmocka_unit_test(gpu_that_the_node_does_not_use_is_refused),
		cmocka_unit_test(tensor_on_a_gpu_hidden_from_the_caller_can_be_had_elsewhere),
		cmocka_unit_test(full_gpu_pool_evicts_spares_and_then_refuses),
		cmocka_unit_test(killed_client_gives_its_gpu_memory_back),
		cmocka_unit_test(gpu_view_outlives_the_daemon),
		cmocka_unit_test(holder_killed_mid_transfer_leaves_the_gpu_pool_as_it_was),
	};

	gpu_choose_driver(argv);
	return cases_run(cases, COUNT_OF(cases), CASES_NO_MOUNT);
}
