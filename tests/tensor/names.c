/* Steps, keys and edge keys, and how they are spelled. */
#include "tensor/edge.h"
#include "tests/fixtures/unit.h"

#define CANONICAL \
	"/job:ps/replica:0/task:1/device:CPU:0;*;/job:worker/replica:0/task:2/device:GPU:3;a/b;0:0"

static void names_escape_no_more_than_they_must(void **state)
{
	static const char *const pairs[][2] = {
		{ "layers/w", "layers%2Fw" },
		{ "100%", "100%" },
		{ "%2f", "%2f" },
		{ "%2F", "%252F" },
		{ "..", "%2E." },
		{ ".abort", "%2Eabort" },
		{ ".x", ".x" },
	};
	char name[TFS_ESCAPED_KEY_MAX + 1];

	for (size_t i = 0; i < TFS_COUNT(pairs); i++) {
		tfs_key_to_name(pairs[i][0], name);
		assert_string_equal(name, pairs[i][1]);
	}
}

static void any_key_comes_back_from_its_name(void **state)
{
	char name[TFS_ESCAPED_KEY_MAX + 1];
	uint64_t random = 1;

	for (size_t i = 0; i < 20000; i++) {
		char key[8] = "", back[8] = "";

		for (size_t length = 1 + unit_random(&random, 7); length--;)
			key[length] = "%25EF./"[unit_random(&random, 7)];
		tfs_key_to_name(key, name);
		assert_false(strchr(name, '/') || tfs_name_is_reserved(name));
		assert_int_equal(tfs_key_append_name(back, sizeof(back), name), 0);
		assert_string_equal(back, key);
	}
}

static void keys_with_an_empty_part_lie_in_no_folder(void **state)
{
	static const char *const leaves[][2] = {
		{ "w", "w" },		{ "a/w", "w" },		  { "a/b/..", ".." },
		{ "/", "/" },		{ "/a/w", "/a/w" },	  { "a/w/", "a/w/" },
		{ "a//b/w", "a//b/w" }, { CANONICAL, CANONICAL },
	};

	for (size_t i = 0; i < TFS_COUNT(leaves); i++)
		assert_string_equal(tfs_key_leaf(leaves[i][0]), leaves[i][1]);
	assert_int_equal(tfs_key_folder_length("ab/c/w"), 4);
}

static void limits_are_exact(void **state)
{
	char text[TENSORFS_KEY_MAX + 2] = "", small[4] = "a";

	memset(text, 'x', TENSORFS_KEY_MAX + 1);
	assert_int_equal(tfs_key_check(text, NULL), -ENAMETOOLONG);
	assert_int_equal(tfs_key_check(text + 1, NULL), 0);
	text[TENSORFS_STEP_MAX + 1] = '\0';
	assert_int_equal(tfs_step_name_check(text, NULL), -ENAMETOOLONG);
	assert_int_equal(tfs_step_name_check(text + 1, NULL), 0);
	assert_int_equal(tfs_step_name_check(".sys", NULL), -EINVAL);
	assert_int_equal(tfs_key_append_name(small, sizeof(small), "b%2F"), 0);
	assert_int_equal(tfs_key_append_name(small, sizeof(small), "c"), -ENAMETOOLONG);
}

static void equivalent_edge_keys_have_one_spelling(void **state)
{
	static const char *const keys[] = {
		CANONICAL,
		"/job:ps/task:1/cpu:0;1f;/job:worker/task:2/gpu:3;a/b;0:0",
		"job:ps/task:1;*;/task:2/job:worker/replica:*/device:gpu:3;a/b;0:0",
	};
	struct tfs_edge edge;

	for (size_t i = 0; i < TFS_COUNT(keys); i++) {
		assert_int_equal(tfs_edge_parse(keys[i], &edge, NULL), 0);
		assert_string_equal(edge.canonical, CANONICAL);
		assert_string_equal(edge.source_task, "ps:1");
		assert_string_equal(edge.target_task, "worker:2");
		assert_int_equal(edge.target_space, TENSORFS_GPU(3));
	}
}

static void spelled_incarnation_parses_back(void **state)
{
	char key[TFS_KEY_MAX + 1];
	struct tfs_edge edge;

	tfs_edge_spell(CANONICAL, UINT64_MAX - 1, key);
	assert_int_equal(tfs_edge_parse(key, &edge, NULL), 0);
	assert_false(edge.any_incarnation);
	assert_int_equal(edge.incarnation, UINT64_MAX - 1);
}

static void near_misses_are_plain_keys(void **state)
{
	static const char *const keys[] = {
		"w",
		"/cpu:0;1;/cpu:0;x",
		"/cpu:0;1;/cpu:0;x;0:0;more",
		"/cpu:0;1;/cpu:0;;0:0",
		"/cpu:0;xyz;/cpu:0;x;0:0",
		"/cpu:0;10000000000000000;/cpu:0;x;0:0",
		"/disk:0;1;/cpu:0;x;0:0",
		"/task:4294967296;1;/cpu:0;x;0:0",
	};

	for (size_t i = 0; i < TFS_COUNT(keys); i++)
		if (tfs_key_is_edge(keys[i]))
			fail_msg("'%s' was taken for an edge key", keys[i]);
}

static void edge_key_can_be_walked_as_a_path(void **state)
{
	char key[] = CANONICAL;

	for (char *slash = strrchr(key, '/'); slash > key; slash = strrchr(key, '/')) {
		*slash = '\0';
		assert_true(tfs_edge_is_prefix(key + 1));
	}
	assert_false(tfs_edge_is_prefix("layers"));
}

static void task_is_a_job_and_an_index(void **state)
{
	char task[TFS_TASK_MAX + 1];

	assert_int_equal(tfs_task_parse("worker:007", task), 0);
	assert_string_equal(task, "worker:7");
	assert_int_equal(tfs_task_parse("worker", task), -EINVAL);
	assert_int_equal(tfs_task_parse("worker:*", task), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_escape_no_more_than_they_must),
		cmocka_unit_test(any_key_comes_back_from_its_name),
		cmocka_unit_test(keys_with_an_empty_part_lie_in_no_folder),
		cmocka_unit_test(limits_are_exact),
		cmocka_unit_test(equivalent_edge_keys_have_one_spelling),
		cmocka_unit_test(spelled_incarnation_parses_back),
		cmocka_unit_test(near_misses_are_plain_keys),
		cmocka_unit_test(edge_key_can_be_walked_as_a_path),
		cmocka_unit_test(task_is_a_job_and_an_index),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
