/* The blocking calls of libtensorfs, on host memory. */
#include "tests/harness/harness.h"

static void tensor_filled_in_place_is_viewed_on_another_node(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *producer = client_connect(nodes.a);
	struct tensorfs *consumer = client_connect(nodes.b);
	struct tensorfs_tensor tensor = { 0 };
	struct tensorfs_desc desc;

	assert_ok(tensorfs_describe(TENSORFS_FLOAT32, SHAPE(256, 1024), &desc));
	assert_ok(tensorfs_alloc(producer, &desc, NULL, &tensor));
	pattern_fill(tensor.data, MIB, 1, 0);
	assert_ok(tensorfs_publish(producer, "7", "w", NULL, &tensor));
	assert_null(tensor.data);
	assert_int_equal(tensor.handle, 0);

	assert_ok(tensorfs_view(consumer, "7", "w", NULL, &tensor));
	assert_desc(&tensor.desc, TENSORFS_FLOAT32, SHAPE(256, 1024));
	assert_int_equal(tensor.device, TENSORFS_HOST);
	assert_string_equal(tensorfs_transport_name(tensor.transport), "tcp");
	assert_pattern(tensor.data, MIB, 1);
}

static void every_dtype_keeps_its_name_and_size(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *fs = client_connect(nodes.a);
	struct tensorfs_tensor source = host_bytes(pattern_make(KIB, 1), 0);

	for (int dtype = TENSORFS_UINT8; dtype <= TENSORFS_FLOAT4_E2M1FN_X2; dtype++) {
		const char *name = tensorfs_dtype_name(dtype);

		assert_non_null(name);
		assert_ok(tensorfs_describe(dtype, SHAPE(3, 5), &source.desc));
		assert_ok(tensorfs_put(fs, "1", name, &source, NULL));
		assert_string_equal(attribute(at(nodes.b, "1/%s", name), "dtype"), name);
		assert_file_pattern(at(nodes.b, "1/%s", name), source.desc.size, 1);
	}
	assert_null(tensorfs_dtype_name(1000));
}

static void scalar_empty_and_deepest_tensors_cross_nodes(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *producer = client_connect(nodes.a);
	struct tensorfs *consumer = client_connect(nodes.b);
	uint64_t ones[TENSORFS_RANK_MAX];
	const struct {
		size_t rank;
		const uint64_t *shape;
		size_t size;
	} forms[] = { { 0, NULL, 8 }, { SHAPE(4, 0, 3), 0 }, { COUNT_OF(ones), ones, 8 } };

	for (size_t i = 0; i < COUNT_OF(ones); i++)
		ones[i] = 1;
	for (unsigned i = 0; i < COUNT_OF(forms); i++) {
		struct tensorfs_tensor tensor = host_bytes(pattern_make(8, i), 8);

		assert_ok(tensorfs_describe(TENSORFS_FLOAT64, forms[i].rank, forms[i].shape,
					    &tensor.desc));
		assert_ok(tensorfs_put(producer, "1", "t", &tensor, NULL));
		tensor = view_on(consumer, "1", "t", TENSORFS_AUTO);
		assert_desc(&tensor.desc, TENSORFS_FLOAT64, forms[i].rank, forms[i].shape);
		assert_int_equal(tensor.desc.size, forms[i].size);
		assert_int_equal(tensor.data == NULL, forms[i].size == 0);
		assert_pattern(tensor.data, forms[i].size, i);
		release(consumer, &tensor);
	}
}

static void describe_refuses_what_cannot_be(void **state)
{
	const uint64_t deep[TENSORFS_RANK_MAX + 1] = { 0 };
	struct tensorfs_desc desc;

	assert_status(tensorfs_describe(TENSORFS_UINT8, SHAPE(1ULL << 32, 1ULL << 32), &desc),
		      -EINVAL);
	assert_status(tensorfs_describe(TENSORFS_FLOAT64, SHAPE(1ULL << 61), &desc), -EINVAL);
	assert_status(tensorfs_describe(1000, SHAPE(1), &desc), -EINVAL);
	assert_past_limit(tensorfs_describe(TENSORFS_UINT8, COUNT_OF(deep), deep, &desc));
}

static void desc_that_contradicts_itself_is_refused(void **state)
{
	static const struct tensorfs_desc refused[] = {
		{ .size = 7, .rank = 1, .shape = { 8 } },
		{ .size = 8, .dtype = TENSORFS_INT32, .rank = 1, .shape = { 8 } },
		{ .size = 0, .rank = 0 },
		{ .size = 0, .rank = 2, .shape = { 1ULL << 32, 1ULL << 32 } },
		{ .size = 8, .dtype = 1000, .rank = 1, .shape = { 8 } },
		{ .size = 8, .rank = 1, .flags = 0x8000, .shape = { 8 } },
	};
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);

	for (size_t i = 0; i < COUNT_OF(refused); i++) {
		struct tensorfs_tensor tensor = host_bytes("12345678", 8);

		tensor.desc = refused[i];
		assert_status(tensorfs_put(fs, "1", "x", &tensor, NULL), -EINVAL);
		assert_status(tensorfs_alloc(fs, &refused[i], NULL, &tensor), -EINVAL);
	}
	assert_absent(at(a, "1/x"));
	assert_settles(a, 0);
}

static void allocation_may_be_reshaped_but_not_resized(void **state)
{
	struct tensorfs *fs = client_connect(node_alone(""));
	struct tensorfs_tensor tensor = alloc_bytes(fs, 24, TENSORFS_HOST);
	struct tensorfs_desc desc;

	pattern_fill(tensor.data, 24, 1, 0);
	tensor.desc = bytes_desc(MIB);
	assert_status(tensorfs_publish(fs, "1", "t", NULL, &tensor), -EINVAL);
	assert_ok(tensorfs_describe(TENSORFS_INT32, SHAPE(2, 3), &tensor.desc));
	assert_ok(tensorfs_publish(fs, "1", "t", NULL, &tensor));
	assert_ok(tensorfs_stat(fs, "1", "t", &desc));
	assert_desc(&desc, TENSORFS_INT32, SHAPE(2, 3));
	assert_key_pattern(fs, "1", "t", 24, 1);
}

static void views_on_one_node_share_the_published_memory(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);

	assert_ok(put_pattern(client_connect(a), "1", "w", MIB, 1));
	struct tensorfs_tensor first = view_on(fs, "1", "w", TENSORFS_AUTO);
	struct tensorfs_tensor second = view_on(fs, "1", "w", TENSORFS_AUTO);

	assert_ptr_equal(first.data, second.data);
	assert_int_equal(first.transport, TENSORFS_VIA_LOCAL);
	assert_int_equal(sys_metric(a, POOL_USED), MIB);
	release(fs, &first);
	assert_pattern(second.data, MIB, 1);
}

static void writing_to_a_view_faults(void **state)
{
	struct tensorfs *fs = client_connect(node_alone(""));

	assert_ok(put_pattern(fs, "1", "w", MIB, 1));
	struct tensorfs_tensor view = view_on(fs, "1", "w", TENSORFS_AUTO);

	assert_pattern(view.data, MIB, 1);
	/* The kernel takes the fault here, and reports it instead of sending a signal. */
	assert_errno(read(open_to_read("/dev/zero"), view.data, 1), EFAULT);
}

static void view_cannot_be_published(void **state)
{
	struct tensorfs *fs = client_connect(node_alone(""));

	assert_ok(put_text(fs, "1", "x", "text"));
	struct tensorfs_tensor view = view_on(fs, "1", "x", TENSORFS_AUTO);

	assert_status(tensorfs_publish(fs, "1", "y", NULL, &view), -EINVAL);
	assert_string_equal(take_text(fs, &view), "text");
}

static void view_keeps_its_bytes_until_it_is_released(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);

	assert_ok(put_pattern(fs, "1", "w", MIB, 1));
	struct tensorfs_tensor view = view_on(fs, "1", "w", TENSORFS_AUTO);

	assert_ok(put_pattern(fs, "1", "w", MIB, 2));
	assert_ok(put_pattern(fs, "1", "w", MIB, 3));
	assert_ok(tensorfs_remove(fs, "1"));
	assert_pattern(view.data, MIB, 1);
	await_metric(a, POOL_USED, MIB);
	release(fs, &view);
	assert_null(view.data);
	release(fs, &view);
	assert_settles(a, 0);
}

static void get_copies_only_a_tensor_of_the_expected_type(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *fs = client_connect(nodes.b);
	struct tensorfs_tensor into = host_bytes(pattern_make(MIB, 9), MIB - 1);

	assert_ok(put_pattern(client_connect(nodes.a), "1", "w", MIB, 1));
	assert_status(tensorfs_get(fs, "1", "w", NULL, &into), -EINVAL);
	assert_ok(tensorfs_describe(TENSORFS_INT8, SHAPE(MIB), &into.desc));
	assert_status(tensorfs_get(fs, "1", "w", NULL, &into), -EINVAL);
	assert_pattern(into.data, MIB, 9);
	into.desc = bytes_desc(MIB);
	assert_ok(tensorfs_get(fs, "1", "w", NULL, &into));
	assert_pattern(into.data, MIB, 1);
	assert_ok(tensorfs_unlink(fs, "1", "w"));
	assert_settles(nodes.b, 0);
}

static void stat_neither_waits_nor_moves(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *fs = client_connect(nodes.b);
	struct tensorfs_desc desc;

	assert_status(tensorfs_stat(fs, "1", "w", &desc), -ENOENT);
	assert_status(tensorfs_unlink(fs, "1", "w"), -ENOENT);
	assert_ok(put_pattern(client_connect(nodes.a), "1", "w", MIB, 1));
	assert_ok(tensorfs_stat(fs, "1", "w", &desc));
	assert_int_equal(desc.size, MIB);
	assert_int_equal(sys_metric(nodes.b, POOL_USED), 0);
}

static void timeout_names_the_step_key_and_node(void **state)
{
	struct node *node = node_alone("--name hostess");
	struct tensorfs *fs = client_connect(node);

	assert_status(try_view(fs, "41", "tardy", OPTIONS(.flags = TENSORFS_NO_WAIT)), -ENOENT);
	assert_status(try_view(fs, "41", "tardy", OPTIONS(.timeout_ms = 30)), -ETIMEDOUT);
	assert_contains(tensorfs_error(), "41");
	assert_contains(tensorfs_error(), "tardy");
	assert_contains(tensorfs_error(), "hostess");
	assert_settles(node, 0);
}

static void longest_timeout_does_not_wrap_around(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);
	struct tensorfs_tensor source = host_bytes("patient", 7);
	struct pending *view =
		pending_start(fs, TENSORFS_OP_VIEW, "1", "x", OPTIONS(.timeout_ms = UINT64_MAX));

	await_waiters(a, 1);
	assert_ok(tensorfs_put(fs, "1", "x", &source, OPTIONS(.ttl_ms = UINT64_MAX)));
	assert_string_equal(pending_text(view), "patient");
	assert_file_text(at(a, "1/x"), "patient");
}

static void exclusive_publish_leaves_the_loser_its_tensor(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *fs = client_connect(nodes.a);
	const struct tensorfs_options *exclusive = OPTIONS(.flags = TENSORFS_EXCLUSIVE);
	struct tensorfs_tensor tensor = alloc_bytes(fs, MIB, TENSORFS_HOST);

	pattern_fill(tensor.data, MIB, 1, 0);
	assert_ok(put_text(client_connect(nodes.b), "1", "taken", "first"));
	assert_status(tensorfs_publish(fs, "1", "taken", exclusive, &tensor), -EEXIST);
	assert_ok(tensorfs_publish(fs, "1", "free", exclusive, &tensor));
	assert_string_equal(view_text(fs, "1", "taken"), "first");
	assert_file_pattern(at(nodes.b, "1/free"), MIB, 1);
}

static void gpu_of_a_node_without_any_is_refused(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs_call *call = call_make(client_connect(a), "", "");
	int root = open_to_read(a->mount);

	call->entry.desc = bytes_desc(MIB);
	call->entry.space = TENSORFS_GPU(0);
	assert_true(call_run(root, TENSORFS_IOC_ALLOC, call) < 0);
	assert_contains(call->message, "GPU");
	assert_settles(a, 0);
	close(root);
}

static void disconnect_releases_what_is_held_but_not_what_is_published(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);

	assert_ok(put_pattern(fs, "1", "kept", MIB, 1));
	assert_ok(put_pattern(fs, "1", "viewed", MIB, 2));
	view_on(fs, "1", "viewed", TENSORFS_AUTO);
	assert_ok(tensorfs_unlink(fs, "1", "viewed"));
	alloc_bytes(fs, MIB, TENSORFS_HOST);
	client_disconnect(fs);
	assert_settles(a, MIB);
	assert_file_pattern(at(a, "1/kept"), MIB, 1);
}

static void connections_leave_no_descriptor_or_thread_behind(void **state)
{
	struct node *a = node_alone("");

	publish_pattern(at(a, "1/w"), MIB, 1);
	size_t ours = descriptor_count(getpid());
	size_t theirs = descriptor_count(a->daemon->pid);

	for (int i = 0; i < 20; i++) {
		struct tensorfs *fs = client_connect(a);

		assert_key_pattern(fs, "1", "w", MIB, 1);
		client_disconnect(fs);
	}
	assert_int_equal(descriptor_count(getpid()), ours);
	assert_eventually(thread_count(getpid()) == 1);
	assert_eventually(descriptor_count(a->daemon->pid) <= theirs);
}

static void connecting_to_a_plain_folder_fails_with_its_name(void **state)
{
	struct tensorfs *fs = NULL;

	assert_true(tensorfs_connect(case_folder(), &fs) < 0);
	assert_contains(tensorfs_error(), case_folder());
	assert_status(tensorfs_connect(outside("absent"), &fs), -ENOENT);
}

static void socket_from_the_environment_needs_no_mount(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs *fs = NULL;

	setenv("TENSORFS_SOCKET", sys_status(a, "socket"), 1);
	assert_ok(tensorfs_connect(outside("absent"), &fs));
	assert_ok(put_pattern(fs, "1", "w", MIB, 1));
	assert_key_pattern(fs, "1", "w", MIB, 1);
	tensorfs_disconnect(fs);
	assert_file_pattern(at(a, "1/w"), MIB, 1);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(tensor_filled_in_place_is_viewed_on_another_node),
		cmocka_unit_test(every_dtype_keeps_its_name_and_size),
		cmocka_unit_test(scalar_empty_and_deepest_tensors_cross_nodes),
		cmocka_unit_test(describe_refuses_what_cannot_be),
		cmocka_unit_test(desc_that_contradicts_itself_is_refused),
		cmocka_unit_test(allocation_may_be_reshaped_but_not_resized),
		cmocka_unit_test(views_on_one_node_share_the_published_memory),
		cmocka_unit_test(writing_to_a_view_faults),
		cmocka_unit_test(view_cannot_be_published),
		cmocka_unit_test(view_keeps_its_bytes_until_it_is_released),
		cmocka_unit_test(get_copies_only_a_tensor_of_the_expected_type),
		cmocka_unit_test(stat_neither_waits_nor_moves),
		cmocka_unit_test(timeout_names_the_step_key_and_node),
		cmocka_unit_test(longest_timeout_does_not_wrap_around),
		cmocka_unit_test(exclusive_publish_leaves_the_loser_its_tensor),
		cmocka_unit_test(gpu_of_a_node_without_any_is_refused),
		cmocka_unit_test(disconnect_releases_what_is_held_but_not_what_is_published),
		cmocka_unit_test(connections_leave_no_descriptor_or_thread_behind),
		cmocka_unit_test(connecting_to_a_plain_folder_fails_with_its_name),
		cmocka_unit_test(socket_from_the_environment_needs_no_mount),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
