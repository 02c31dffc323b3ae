/* The calls of libtensorfs that a cache needs. */
#include "tests/harness/harness.h"

static const char *const keys[] = { "ab", "abc", "absent", "b" };

static struct tensorfs *reader_of_all_but_absent(void)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *fs = client_connect(nodes.a);

	assert_ok(tensorfs_configure(fs, "kv", "cache=1 quota=4M", NULL, NULL));
	for (size_t i = 0; i < COUNT_OF(keys); i++)
		if (strcmp(keys[i], "absent") != 0)
			assert_ok(put_pattern(fs, "kv", keys[i], 64 * KIB, i));
	return client_connect(nodes.b);
}

static void lookups_tell_which_keys_exist(void **state)
{
	struct tensorfs *fs = reader_of_all_but_absent();
	bool exists[COUNT_OF(keys)];
	char **names;
	size_t count;

	assert_ok(tensorfs_exists(fs, "kv", keys, COUNT_OF(keys), NULL, exists));
	assert_memory_equal(exists, ((bool[]){ true, true, false, true }), sizeof(exists));
	assert_ok(tensorfs_match(fs, "kv", keys, COUNT_OF(keys), NULL, &count));
	assert_int_equal(count, 2);
	assert_status(tensorfs_match(fs, "kv", NULL, 1, NULL, &count), -EINVAL);
	assert_ok(tensorfs_list_prefix(fs, "kv", "a", &names, &count));
	assert_int_equal(count, 2);
	assert_string_equal(names[1], "abc");
	free(names);
}

static void skipped_items_have_a_status_and_fail_no_batch(void **state)
{
	static char bytes[COUNT_OF(keys)][64 * KIB];
	struct tensorfs *fs = reader_of_all_but_absent();
	struct tensorfs_item items[COUNT_OF(keys)];

	for (size_t i = 0; i < COUNT_OF(keys); i++) {
		items[i] = (struct tensorfs_item){ keys[i], .tensor.data = bytes[i] };
		assert_ok(
			tensorfs_describe(TENSORFS_UINT8, SHAPE(64 * KIB), &items[i].tensor.desc));
	}
	assert_ok(tensorfs_run(fs, TENSORFS_OP_GET, "kv", items, COUNT_OF(items),
			       &(struct tensorfs_options){ .flags = TENSORFS_SKIP_MISSING }));
	assert_int_equal(items[2].status, -ENOENT);
	assert_pattern(bytes[3], 64 * KIB, 3);

	pattern_fill(bytes[2], 64 * KIB, 7, 0);
	pattern_fill(bytes[3], 64 * KIB, 7, 0);
	assert_ok(tensorfs_run(fs, TENSORFS_OP_PUT, "kv", items, COUNT_OF(items),
			       &(struct tensorfs_options){ .flags = TENSORFS_SKIP_EXISTING }));
	assert_int_equal(items[3].status, -EEXIST);
	assert_key_pattern(fs, "kv", "absent", 64 * KIB, 7);
	assert_key_pattern(fs, "kv", "b", 64 * KIB, 3);
}

static void only_a_batch_that_must_fit_and_cannot_is_refused_whole(void **state)
{
	static char bytes[COUNT_OF(keys)][3 * MIB];
	struct cluster nodes = cluster_pair("--host-memory 8M");
	struct tensorfs *fs = client_connect(nodes.a);
	struct tensorfs_item items[COUNT_OF(keys)];

	for (size_t i = 0; i < COUNT_OF(keys); i++) {
		items[i] = (struct tensorfs_item){ keys[i], .tensor.data = bytes[i] };
		assert_ok(tensorfs_describe(TENSORFS_UINT8, SHAPE(3 * MIB), &items[i].tensor.desc));
	}
	pattern_fill(bytes[0], 3 * MIB, 7, 0);
	assert_status(tensorfs_run(fs, TENSORFS_OP_PUT, "s", items, COUNT_OF(items),
				   &(struct tensorfs_options){ .flags = TENSORFS_MUST_FIT }),
		      -ENOSPC);
	assert_int_equal(items[0].status, -ENOSPC);
	assert_status(tensorfs_run(fs, TENSORFS_OP_PUT, "s", items, COUNT_OF(items), NULL),
		      -ENOSPC);
	assert_int_equal(items[0].status, 0);

	/* One value takes its room once, however often it is read. */
	for (size_t i = 0; i < COUNT_OF(keys); i++)
		items[i].key = keys[0];
	assert_ok(tensorfs_run(client_connect(nodes.b), TENSORFS_OP_GET, "s", items,
			       COUNT_OF(items),
			       &(struct tensorfs_options){ .flags = TENSORFS_ALL_OR_NONE }));
	assert_pattern(bytes[3], 3 * MIB, 7);
}

static void stack_gathers_and_scatters_the_pages_of_many_tensors(void **state)
{
	struct tensorfs *fs = client_connect(cluster_pair("").a);
	int32_t first[3][2] = { { 1, 2 }, { 3, 4 }, { 5, 6 } }, second[3][2] = { [2] = { 7, 8 } };
	void *layers[] = { second, first };
	struct tensorfs_blocks pages = { .axis = 1, .ids = (int64_t[]){ 2 }, .count = 1 };
	struct tensorfs_tensor stack = { .data = layers, .blocks = &pages }, view = { 0 };

	assert_ok(tensorfs_describe(TENSORFS_INT32, SHAPE(2, 3, 2), &stack.desc));
	stack.desc.flags = TENSORFS_STACKED;
	assert_ok(tensorfs_put(fs, "kv", "block", &stack, NULL));
	assert_ok(tensorfs_view(fs, "kv", "block", NULL, &view));
	assert_desc(&view.desc, TENSORFS_INT32, SHAPE(2, 1, 2));
	assert_memory_equal(view.data, ((int32_t[]){ 7, 8, 5, 6 }), 4 * sizeof(int32_t));

	pages.ids = (int64_t[]){ 0 };
	assert_ok(tensorfs_get(fs, "kv", "block", NULL, &stack));
	assert_memory_equal(first, ((int32_t[]){ 5, 6, 3, 4, 5, 6 }), sizeof(first));
	assert_memory_equal(second, ((int32_t[]){ 7, 8, 0, 0, 7, 8 }), sizeof(second));

	pages.axis = 0;
	assert_status(tensorfs_put(fs, "kv", "block", &stack, NULL), -EINVAL);
	pages.axis = 1;
	layers[1] = NULL;
	assert_status(tensorfs_put(fs, "kv", "block", &stack, NULL), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(lookups_tell_which_keys_exist),
		cmocka_unit_test(skipped_items_have_a_status_and_fail_no_batch),
		cmocka_unit_test(only_a_batch_that_must_fit_and_cannot_is_refused_whole),
		cmocka_unit_test(stack_gathers_and_scatters_the_pages_of_many_tensors),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
