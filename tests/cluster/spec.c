/* Cluster files, as programs write them and as people type them. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "cluster/spec.h"

#include <cmocka.h>

/* "job:0=address ... own-task", or the error's sentence. Valid until the next call. */
static const char *parse_bytes(struct tfs_bytes json)
{
	static struct tfs_why result;
	struct tfs_cluster_spec spec;
	int err = tfs_cluster_spec_parse(json, &spec, &result);

	if (err) {
		assert_int_equal(err, -EINVAL);
		assert_null(spec.tasks);
		return result.text;
	}
	*result.text = '\0';
	for (size_t i = 0; i < spec.count; i++)
		tfs_why_set(&result, "%s%s=%s ", result.text, spec.tasks[i].task,
			    spec.tasks[i].address);
	tfs_why_set(&result, "%s%s", result.text, spec.own_task);
	tfs_cluster_spec_finish(&spec);
	return result.text;
}

/* Takes ' for ", which keeps the cases readable. */
static const char *parse(const char *text)
{
	char json[512];
	size_t size = strlen(text);

	assert_true(size <= sizeof(json));
	for (size_t i = 0; i < size; i++)
		json[i] = (char)(text[i] == '\'' ? '"' : text[i]);
	return parse_bytes((struct tfs_bytes){ json, size });
}

static void assert_says(const char *sentence, const char *part)
{
	if (!strstr(sentence, part))
		fail_msg("'%s' lacks '%s'", sentence, part);
}

static void jobs_keep_their_order_and_tasks_go_by_index(void **state)
{
	assert_string_equal(parse("{'worker': ['a:1', 'b:2'], 'idle': [], 'chief': ['c:3']}"),
			    "worker:0=a:1 worker:1=b:2 chief:0=c:3 ");
	assert_string_equal(parse("{'ps': {'10': 'a:1', '9': '[fd00::1]:2'}}"),
			    "ps:9=[fd00::1]:2 ps:10=a:1 ");
}

static void cluster_def_is_read_too(void **state)
{
	assert_string_equal(parse("{'job': [{'name': 'ps', 'tasks': {'0': 'a:1'}}]}"), "ps:0=a:1 ");
	assert_string_equal(parse("{'job': ['a:1'], 'task': ['b:1']}"), "job:0=a:1 task:0=b:1 ");
}

static void tf_config_names_the_task(void **state)
{
	assert_string_equal(
		parse("{'cluster': {'ps': ['a:1']}, 'task': {'type': 'ps', 'index': 3}, 'rpc_layer': 'grpc'}"),
		"ps:0=a:1 ps:3");
	assert_string_equal(parse("{'task': {'type': 'ps', 'index': '2'}}"), "ps:2");
	assert_string_equal(parse("{'task': {'type': 'chief'}}"), "chief:0");
	assert_string_equal(parse("{'cluster': {}, 'task': {}}"), "");
	assert_string_equal(parse("{'environment': 'cloud'}"), "");
	assert_string_equal(parse("{}"), "");
}

static void harmless_habits_are_forgiven(void **state)
{
	assert_string_equal(
		parse("\xef\xbb\xbf{\r\n\t'w': [' Host-1:70 ', 'grpc://b:70']\r\n}\r\n"),
		"w:0=host-1:70 w:1=b:70 ");
}

static void mistakes_are_named(void **state)
{
	static const char *const cases[][2] = {
		{ "", "it is empty" },
		{ "{'w': ['a:1',\n]}", "line 2" },
		{ "{'w': ['a:1']} // mine", "no comments" },
		{ "{'w': ['a:1'], 'w': ['b:1']}", "remove or rename" },
		{ "['a:1']", "each job's addresses" },
		{ "{'cluster': 7}", "each job's addresses" },
		{ "{'w': 'a:1'}", "job 'w' needs a list" },
		{ "{'w': [7000]}", "w:0 needs an address in quotes" },
		{ "{'w': ['a:1', 'b']}", "w:1 is at 'b'" },
		{ "{'w': [':1']}", "not HOST:PORT" },
		{ "{'w': ['a:0']}", "not HOST:PORT" },
		{ "{'w': ['a:65536']}", "not HOST:PORT" },
		{ "{'w': ['a:1,b:1']}", "not HOST:PORT" },
		{ "{'w': ['fd00::1:7']}", "not HOST:PORT" },
		{ "{'w': ['[']}", "not HOST:PORT" },
		{ "{'w': ['a:1'], 'p': ['A:1']}", "w:0 and p:0 are both at a:1" },
		{ "{'my job': ['a:1']}", "'my job:0' is not a task" },
		{ "{'w': {'first': 'a:1'}}", "'w:first' is not a task" },
		{ "{'job': [{'tasks': ['a:1']}]}", "needs a \"name\"" },
		{ "{'job': [{'name': 'w', 'tasks': ['a:1']}, {'name': 'w', 'tasks': ['b:1']}]}",
		  "w:0 is listed twice" },
		{ "{'cluster': {}, 'task': 'w:0'}", "\"task\" should be like" },
		{ "{'task': {'type': 'w', 'index': 1.5}}", "\"task\" should be like" },
		{ "{'task': {'type': 'w', 'index': -1}}", "'w:-1' is not a task" },
	};

	for (size_t i = 0; i < TFS_COUNT(cases); i++)
		assert_says(parse(cases[i][0]), cases[i][1]);
	assert_says(parse_bytes((struct tfs_bytes){ "\xff\xfe{\0}\0", 6 }), "save it as UTF-8");
}

static void sizes_are_bounded(void **state)
{
	struct tfs_buf json = { 0 };

	tfs_buf_printf(&json, "{\"w\": [\"%0*d:1\"]}", TFS_SPEC_ADDRESS_MAX, 0);
	assert_says(parse_bytes(tfs_buf_bytes(&json)), "not HOST:PORT");
	json.size = 0;
	tfs_buf_printf(&json, "{\"w\": [");
	for (int i = 0; i < TFS_MEMBERS_MAX; i++)
		tfs_buf_printf(&json, "\"h%d:1\",", i);
	tfs_buf_printf(&json, "\"last:1\"]}");
	assert_says(parse_bytes(tfs_buf_bytes(&json)), "at most 4096 tasks");
	tfs_buf_printf(&json, "%*s", (int)TFS_CLUSTER_SPEC_MAX, "");
	assert_says(parse_bytes(tfs_buf_bytes(&json)), "it is over 4");
	tfs_buf_finish(&json);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(jobs_keep_their_order_and_tasks_go_by_index),
		cmocka_unit_test(cluster_def_is_read_too),
		cmocka_unit_test(tf_config_names_the_task),
		cmocka_unit_test(harmless_habits_are_forgiven),
		cmocka_unit_test(mistakes_are_named),
		cmocka_unit_test(sizes_are_bounded),
	};

	return cmocka_run_group_tests(cases, NULL, NULL);
}
