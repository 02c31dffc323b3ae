/* Tensors in GPU memory. */
#include "tests/harness/gpu.h"
#include "tests/harness/harness.h"

static struct node *gpu_node(void)
{
	gpu_require(1);
	return node_alone(ONE_GPU);
}

static struct cluster gpu_pair(void)
{
	gpu_require(1);
	return cluster_pair(ONE_GPU " --transport tcp");
}

static void root_of_the_mount_lists_the_gpu(void **state)
{
	require_mounts();
	struct tensorfs_info info = { 0 };
	int root = open_to_read(gpu_node()->mount);

	must(ioctl(root, TENSORFS_IOC_INFO, &info));
	close(root);
	assert_int_equal(info.gpu_count, 1);
	assert_memory_not_equal(&info.gpus[0], &info.gpus[1], sizeof(info.gpus[0]));
}

static void gpu_costs_no_memory_until_it_is_used(void **state)
{
	struct node *a = gpu_node();

	assert_ok(put_pattern(client_connect(a), "1", "on-host", MIB, 1));
	assert_null(strstr(read_text("/proc/self/maps"), "libcuda"));
	assert_int_equal(sys_memory(a, "cuda:0", "CAPACITY"), 256 * MIB);
	assert_int_equal(sys_memory(a, "cuda:0", "MAPPED"), 0);
}

static void tensor_filled_in_place_is_viewed_with_no_copy(void **state)
{
	struct node *a = gpu_node();

	gpu_put_pattern(client_connect(a), "w", GPU0, MIB, 1);
	struct tensorfs_tensor view = view_on(client_connect(a), "1", "w", TENSORFS_AUTO);

	assert_int_equal(view.device, GPU0);
	assert_int_equal(view.transport, TENSORFS_VIA_LOCAL);
	assert_int_equal((uintptr_t)view.data % TENSORFS_ALIGNMENT, 0);
	assert_gpu_pattern(&view, MIB, 1);
	assert_int_equal(sys_metric(a, POOL_USED "{space=\"cuda:0\"}"), MIB);
	assert_int_equal(sys_metric(a, POOL_USED "{space=\"host\"}"), 0);
}

static void tensors_of_any_size_go_from_gpu_to_gpu_across_nodes(void **state)
{
	static const size_t sizes[] = { 0, 1, 8 * KIB, 8 * KIB + 1, 2 * MIB, 70 * MIB + 3 };
	struct cluster nodes = gpu_pair();
	struct tensorfs *producer = client_connect(nodes.a);
	struct tensorfs *consumer = client_connect(nodes.b);

	for (unsigned i = 0; i < COUNT_OF(sizes); i++) {
		gpu_put_pattern(producer, "w", GPU0, sizes[i], i);
		struct tensorfs_tensor view = view_on(consumer, "1", "w", TENSORFS_AUTO);

		assert_int_equal(view.device, GPU0);
		assert_gpu_pattern(&view, sizes[i], i);
		if (sizes[i])
			assert_int_equal(view.transport, TENSORFS_VIA_TCP);
		release(consumer, &view);
	}
	assert_ok(tensorfs_remove(consumer, "1"));
	assert_settles(nodes.a, 0);
	assert_settles(nodes.b, 0);
}

static void batch_of_small_gpu_tensors_crosses_nodes(void **state)
{
	enum {
		COUNT = 100
	};
	struct cluster nodes = gpu_pair();
	struct tensorfs *producer = client_connect(nodes.a);
	struct tensorfs_item *items = items_make(COUNT);

	for (unsigned i = 0; i < COUNT; i++)
		gpu_put_pattern(producer, items[i].key, GPU0, 1 + i * 301, i);
	assert_ok(tensorfs_run(client_connect(nodes.b), TENSORFS_OP_VIEW, "1", items, COUNT, NULL));
	for (unsigned i = 0; i < COUNT; i++)
		assert_gpu_pattern(&items[i].tensor, 1 + i * 301, i);
}

static void opened_path_lands_on_the_gpu_and_gives_a_device_pointer(void **state)
{
	require_mounts();
	struct cluster nodes = gpu_pair();
	struct tensorfs_call *call = call_make(client_connect(nodes.b), "", "");

	gpu_put_pattern(client_connect(nodes.a), "w", GPU0, MIB, 1);
	int fd = open_to_read(at(nodes.b, "1/w"));

	assert_int_equal(sys_memory(nodes.b, "cuda:0", "USED"), MIB);
	assert_int_equal(call_run(fd, TENSORFS_IOC_POINTER, call), 0);
	assert_int_equal(call->entry.space, GPU0);
	assert_gpu_pattern(&((struct tensorfs_tensor){ entry_pointer(&call->entry), GPU0,
						       .desc = call->entry.desc }),
			   MIB, 1);
	close(fd);
}

static void gpu_tensor_can_be_read_as_a_file(void **state)
{
	require_mounts();
	const size_t size = 3 * MIB + 5;
	struct cluster nodes = gpu_pair();

	gpu_put_pattern(client_connect(nodes.a), "w", GPU0, size, 1);
	assert_file_pattern(at(nodes.a, "1/w"), size, 1);
	assert_string_equal(attribute(at(nodes.a, "1/w"), "device"), "cuda:0");
	shell("cat %s > %s", at(nodes.b, "1/w"), outside("copy"));
	assert_file_pattern(outside("copy"), size, 1);
}

static void gpu_tensor_can_be_read_through_the_page_cache(void **state)
{
	require_mounts();
	gpu_require(1);
	struct node *a = node_alone(ONE_GPU " --page-cache");

	gpu_put_pattern(client_connect(a), "w", GPU0, MIB + 5, 1);
	assert_file_pattern(at(a, "1/w"), MIB + 5, 1);
}

static void gpu_tensor_can_be_appended_to_as_a_file(void **state)
{
	require_mounts();
	struct node *a = gpu_node();
	struct tensorfs_tensor source = host_bytes("one\n", 4);

	assert_ok(tensorfs_put(client_connect(a), "1", "x", &source, OPTIONS(.device = GPU0)));
	shell("echo two >> %s", at(a, "1/x"));
	assert_file_text(at(a, "1/x"), "one\ntwo\n");
}

static void host_tensor_is_received_on_a_gpu(void **state)
{
	static const size_t sizes[] = { 100, MIB };
	struct cluster nodes = gpu_pair();
	struct tensorfs *near = client_connect(nodes.a);
	struct tensorfs *far = client_connect(nodes.b);

	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		const size_t size = sizes[i];

		assert_ok(put_pattern(near, "1", "w", size, 1));
		struct tensorfs_tensor fetched = view_on(far, "1", "w", GPU0);
		struct tensorfs_tensor copied = view_on(near, "1", "w", GPU0);

		assert_gpu_pattern(&fetched, size, 1);
		assert_gpu_pattern(&copied, size, 1);
		assert_int_equal(copied.transport, TENSORFS_VIA_COPY);
	}
}

static void gpu_tensor_lands_in_host_memory_when_asked_or_when_there_is_no_gpu(void **state)
{
	gpu_require(1);
	struct node *a = node_lead(ONE_GPU);
	struct node *b = node_join(a, "");
	struct tensorfs *fs = client_connect(a);

	gpu_put_pattern(fs, "w", GPU0, MIB, 1);
	struct tensorfs_tensor view = view_on(client_connect(b), "1", "w", TENSORFS_AUTO);

	assert_int_equal(view.device, TENSORFS_HOST);
	assert_pattern(view.data, MIB, 1);
	assert_key_pattern(fs, "1", "w", MIB, 1);
	assert_ok(tensorfs_unlink(fs, "1", "w"));
	assert_settles(a, 0);
}

static void device_of_a_step_says_where_its_keys_land(void **state)
{
	require_mounts();
	struct cluster nodes = gpu_pair();

	must(set_attribute(at(nodes.b, "1"), "device", "cuda:0"));
	write_pattern(at(nodes.a, "1/w"), MIB, 1);
	assert_file_pattern(at(nodes.b, "1/w"), MIB, 1);
	assert_string_equal(attribute(at(nodes.b, "1/w"), "device"), "cuda:0");
	assert_int_equal(sys_memory(nodes.b, "host", "USED"), 0);
}

static void edge_key_lands_on_its_destination_device(void **state)
{
	gpu_require(1);
	struct node *a = node_lead(ONE_GPU " --task worker:0");
	struct tensorfs *receiver = client_connect(node_join(a, ONE_GPU " --task worker:1"));
	struct tensorfs *sender = client_connect(a);
	const char *to_gpu = edge_key(0, "CPU:0", "*", 1, "GPU:0", "x");
	const char *to_host = edge_key(0, "GPU:0", "*", 1, "CPU:0", "x");
	struct tensorfs_tensor tensor = { 0 };

	assert_ok(put_pattern(sender, "1", to_gpu, MIB, 1));
	assert_ok(tensorfs_recv(receiver, "1", to_gpu, NULL, &tensor));
	assert_gpu_pattern(&tensor, MIB, 1);
	gpu_put_pattern(sender, to_host, GPU0, MIB, 2);
	assert_ok(tensorfs_recv(receiver, "1", to_host, NULL, &tensor));
	assert_int_equal(tensor.device, TENSORFS_HOST);
	assert_pattern(tensor.data, MIB, 2);
	assert_settles(a, 0);
}

static void put_and_get_copy_the_callers_own_memory(void **state)
{
	struct cluster nodes = gpu_pair();
	struct tensorfs *consumer = client_connect(nodes.b);
	struct tensorfs_tensor source = gpu_bytes(GPU0, MIB);
	struct tensorfs_tensor on_gpu = gpu_bytes(GPU0, MIB);
	struct tensorfs_tensor on_host = host_bytes(scratch(MIB), MIB);

	gpu_fill(&source, 1);
	assert_ok(tensorfs_put(client_connect(nodes.a), "1", "w", &source, NULL));
	gpu_fill(&source, 2);
	assert_int_equal(sys_memory(nodes.a, "cuda:0", "USED"), MIB);
	assert_ok(tensorfs_get(consumer, "1", "w", NULL, &on_gpu));
	assert_gpu_pattern(&on_gpu, MIB, 1);
	assert_ok(tensorfs_get(consumer, "1", "w", NULL, &on_host));
	assert_pattern(on_host.data, MIB, 1);
}

static void publish_waits_for_the_unfinished_work_of_its_stream(void **state)
{
	struct tensorfs *fs = client_connect(gpu_node());
	void *const streams[] = { NULL, gpu_stream() };

	for (unsigned i = 0; i < COUNT_OF(streams); i++) {
		struct tensorfs_tensor tensor = alloc_bytes(fs, 8 * MIB, GPU0);

		gpu_queue_fill(&tensor, i, streams[i]);
		assert_ok(tensorfs_publish(fs, "1", "w", OPTIONS(.stream = streams[i]), &tensor));
		/* It is the daemon that copies it to the host, and its work waits for no stream. */
		assert_key_pattern(fs, "1", "w", 8 * MIB, i);
	}
}

static void copies_queue_behind_the_work_of_their_stream(void **state)
{
	struct tensorfs *fs = client_connect(gpu_node());
	const struct tensorfs_options *options = OPTIONS(.stream = gpu_stream());
	struct tensorfs_tensor own = gpu_bytes(GPU0, MIB);

	gpu_queue_fill(&own, 1, options->stream);
	assert_ok(tensorfs_put(fs, "1", "w", &own, options));
	gpu_queue_fill(&own, 2, options->stream);
	assert_ok(tensorfs_get(fs, "1", "w", options, &own));
	assert_gpu_pattern(&own, MIB, 1);
	gpu_stream_wait(options->stream);
	assert_gpu_pattern(&own, MIB, 1);
}

/* The library moves these bytes on streams of its own. */
static void share_and_budget_wait_for_the_work_of_their_stream(void **state)
{
	struct tensorfs *fs = client_connect(gpu_node());
	void *stream = gpu_stream();
	struct tensorfs_item item = { .key = "w", .tensor = gpu_bytes(GPU0, MIB) };
	struct tensorfs_tensor out = gpu_bytes(GPU0, MIB);
	struct tensorfs_request *share;

	gpu_queue_fill(&item.tensor, 1, stream);
	assert_ok(tensorfs_share(fs, "1", &item, 1, OPTIONS(.stream = stream), &share));
	assert_key_pattern(fs, "1", "w", MIB, 1);
	gpu_queue_fill(&out, 2, stream);
	assert_ok(tensorfs_get(fs, "1", "w", OPTIONS(.stream = stream, .budget = 256 * KIB), &out));
	assert_gpu_pattern(&out, MIB, 1);
	gpu_stream_wait(stream);
	assert_gpu_pattern(&out, MIB, 1);
	tensorfs_request_free(share);
}

static void assert_lands_on(struct tensorfs *fs, uint32_t device)
{
	struct tensorfs_tensor out = gpu_bytes(device, MIB);

	assert_ok(tensorfs_get(fs, "1", "w", OPTIONS(.budget = 256 * KIB), &out));
	assert_gpu_pattern(&out, MIB, 1);
}

static void share_crosses_to_another_gpu(void **state)
{
	gpu_require(2);
	struct node *a = node_alone(TWO_GPUS);
	struct tensorfs *fs = client_connect(a);
	struct tensorfs_item item = { .key = "w", .tensor = gpu_bytes(GPU0, MIB) };
	struct tensorfs_request *share;

	gpu_fill(&item.tensor, 1);
	assert_ok(tensorfs_share(fs, "1", &item, 1, NULL, &share));
	assert_lands_on(fs, GPU1);
	struct tensorfs_tensor view = view_on(fs, "1", "w", GPU1);

	assert_gpu_pattern(&view, MIB, 1);
	release(fs, &view);
	assert_ok(tensorfs_keep(share, NULL));
	tensorfs_request_free(share);
	assert_lands_on(fs, GPU0);
	assert_lands_on(fs, GPU1);
	assert_ok(tensorfs_remove(fs, "1"));
	assert_settles(a, 0);
}

/* The sharer's node has no GPU, so the library itself takes the bytes from there to the socket. */
static void gpu_memory_is_shared_through_a_node_without_gpus(void **state)
{
	gpu_require(1);
	struct node *a = node_lead("");
	struct tensorfs *far = client_connect(node_join(a, ONE_GPU));
	struct tensorfs_item item = { .key = "w", .tensor = gpu_bytes(GPU0, MIB) };
	struct tensorfs_request *share;

	gpu_fill(&item.tensor, 1);
	assert_ok(tensorfs_share(client_connect(a), "1", &item, 1, OPTIONS(.device = TENSORFS_HOST),
				 &share));
	assert_lands_on(far, GPU0);
	tensorfs_request_free(share);
}

static void failed_copy_from_a_share_fails_only_that_read(void **state)
{
	gpu_require_double("fail a copy");
	struct node *a = gpu_node();
	struct tensorfs *fs = client_connect(a);
	struct tensorfs_item item = { .key = "w", .tensor = gpu_bytes(GPU0, MIB) };
	struct tensorfs_request *share;

	gpu_fill(&item.tensor, 1);
	assert_ok(tensorfs_share(fs, "1", &item, 1, NULL, &share));
	gpu_break("cuStreamCreate", DRIVER_UNKNOWN_ERROR, getpid());
	assert_status(try_view(fs, "1", "w", OPTIONS(.device = GPU0)), -EIO);
	assert_contains(tensorfs_error(), "could not copy it");
	gpu_heal("cuStreamCreate");
	assert_lands_on(fs, GPU0);
	tensorfs_request_free(share);
	assert_settles(a, 0);
}

static void release_waits_for_work_that_still_reads_the_view(void **state)
{
	struct node *a = gpu_node();
	struct tensorfs *fs = client_connect(a);
	void *stream = gpu_stream();
	struct tensorfs_tensor own = gpu_bytes(GPU0, MIB);

	gpu_put_pattern(fs, "w", GPU0, MIB, 1);
	struct tensorfs_tensor view = view_on(fs, "1", "w", GPU0);

	assert_ok(tensorfs_unlink(fs, "1", "w"));
	gpu_queue_copy(&own, &view, stream);
	assert_ok(tensorfs_release(fs, OPTIONS(.stream = stream), &view));
	assert_settles(a, 0);
	/* The daemon, whose work is not ordered with ours, now overwrites that memory. */
	assert_ok(put_pattern(fs, "1", "next", MIB, 2));
	view_on(fs, "1", "next", GPU0);
	gpu_stream_wait(stream);
	assert_gpu_pattern(&own, MIB, 1);
}

static void tensor_moves_to_another_gpu_of_its_node_by_peer_copy(void **state)
{
	gpu_require(2);
	struct node *a = node_alone(TWO_GPUS);
	struct tensorfs *fs = client_connect(a);

	gpu_put_pattern(fs, "w", GPU0, 5 * MIB, 1);
	struct tensorfs_tensor view = view_on(fs, "1", "w", GPU1);

	assert_int_equal(view.device, GPU1);
	assert_int_equal(view.transport, TENSORFS_VIA_COPY);
	assert_gpu_pattern(&view, 5 * MIB, 1);
	assert_int_equal(sys_memory(a, "cuda:1", "USED"), 5 * MIB);
	assert_int_equal(sys_memory(a, "host", "MAPPED"), 0);
	release(fs, &view);
	assert_ok(tensorfs_unlink(fs, "1", "w"));
	assert_settles(a, 0);
}

static void caller_and_daemon_match_gpus_by_uuid(void **state)
{
	gpu_require_double("be renumbered without touching other people's GPUs");
	struct node *a = node_alone(TWO_GPUS);

	setenv("CUDA_VISIBLE_DEVICES", "1,0", 1);
	struct tensorfs *fs = client_connect(a);

	gpu_put_pattern(fs, "w", GPU0, MIB, 1);
	assert_int_equal(sys_memory(a, "cuda:1", "USED"), MIB);
	struct tensorfs_tensor view = view_on(fs, "1", "w", TENSORFS_AUTO);

	assert_int_equal(view.device, GPU0);
	assert_gpu_pattern(&view, MIB, 1);
}

static void idle_gpu_segments_go_back_and_the_pool_grows_again(void **state)
{
	gpu_require(1);
	struct node *a = node_alone(ONE_GPU " --idle-timeout 0.1");
	struct tensorfs *fs = client_connect(a);

	for (unsigned round = 0; round < 2; round++) {
		gpu_put_pattern(fs, "w", GPU0, 3 * MIB, round);
		assert_key_pattern(fs, "1", "w", 3 * MIB, round);
		assert_ok(tensorfs_unlink(fs, "1", "w"));
		assert_eventually(sys_memory(a, "cuda:0", "MAPPED") == 0);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(root_of_the_mount_lists_the_gpu),
		cmocka_unit_test(gpu_costs_no_memory_until_it_is_used),
		cmocka_unit_test(tensor_filled_in_place_is_viewed_with_no_copy),
		cmocka_unit_test(tensors_of_any_size_go_from_gpu_to_gpu_across_nodes),
		cmocka_unit_test(batch_of_small_gpu_tensors_crosses_nodes),
		cmocka_unit_test(opened_path_lands_on_the_gpu_and_gives_a_device_pointer),
		cmocka_unit_test(gpu_tensor_can_be_read_as_a_file),
		cmocka_unit_test(gpu_tensor_can_be_read_through_the_page_cache),
		cmocka_unit_test(gpu_tensor_can_be_appended_to_as_a_file),
		cmocka_unit_test(host_tensor_is_received_on_a_gpu),
		cmocka_unit_test(
			gpu_tensor_lands_in_host_memory_when_asked_or_when_there_is_no_gpu),
		cmocka_unit_test(device_of_a_step_says_where_its_keys_land),
		cmocka_unit_test(edge_key_lands_on_its_destination_device),
		cmocka_unit_test(put_and_get_copy_the_callers_own_memory),
		cmocka_unit_test(publish_waits_for_the_unfinished_work_of_its_stream),
		cmocka_unit_test(copies_queue_behind_the_work_of_their_stream),
		cmocka_unit_test(share_and_budget_wait_for_the_work_of_their_stream),
		cmocka_unit_test(share_crosses_to_another_gpu),
		cmocka_unit_test(gpu_memory_is_shared_through_a_node_without_gpus),
		cmocka_unit_test(failed_copy_from_a_share_fails_only_that_read),
		cmocka_unit_test(release_waits_for_work_that_still_reads_the_view),
		cmocka_unit_test(tensor_moves_to_another_gpu_of_its_node_by_peer_copy),
		cmocka_unit_test(caller_and_daemon_match_gpus_by_uuid),
		cmocka_unit_test(idle_gpu_segments_go_back_and_the_pool_grows_again),
	};

	gpu_choose_driver(argv);
	return cases_run(cases, COUNT_OF(cases), CASES_NO_MOUNT);
}
