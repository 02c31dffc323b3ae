/* tensorfs mount --config */
#include "tests/harness/harness.h"

static const char *config_flag(const char *text)
{
	write_text(outside("settings"), text);
	return format("--config %s", outside("settings"));
}

static void a_file_stands_for_options_however_an_editor_saved_it(void **state)
{
	struct node *a = node_alone(config_flag("\xef\xbb\xbf# a comment = no setting\r\n"
						"\r\n"
						"\tCluster_ID=  \"blue #1\"  # quoted\r\n"
						"page-cache = Yes\r"
						"task = worker:7 # with no newline"));

	assert_string_equal(sys_status(a, "cluster"), "blue\\x20#1");
	assert_string_equal(sys_status(a, "reads"), "page-cache");
	assert_string_equal(sys_status(a, "task"), "worker:7");
}

static void the_command_line_wins_wherever_it_names_the_file(void **state)
{
	const char *flag = config_flag(
		format("task = worker:7\ncluster-id = file\nmountpoint = %s\n", outside("unused")));
	struct node *a = node_alone(format("--task worker:1 %s --cluster-id command", flag));

	assert_string_equal(sys_status(a, "task"), "worker:1");
	assert_string_equal(sys_status(a, "cluster"), "command");
	assert_false(exists(outside("unused")));
}

static void join_on_the_command_line_overrules_discovery_in_the_file(void **state)
{
	struct node *a = node_lead("");

	node_join(a, config_flag(format("discovery = dir:%s\n", outside("board"))));
	assert_int_equal(sys_rows(a, "nodes"), 2);
}

static void a_file_alone_can_mount_a_node(void **state)
{
	struct node *a = node_create(NULL, "");
	const char *flag = config_flag(
		format("mountpoint = %s\nstate = %s\nname = a\ngpus = none\nforeground = on\n",
		       a->mount, a->state));

	node_await_start(a, child_tensorfs("mount %s", flag));
	assert_string_equal(sys_status(a, "state"), a->state);
}

static void a_mistake_is_named_with_its_line(void **state)
{
	static const char *const mistakes[][2] = {
		{ "\r\n# x\r\ncolour = red\r\n", "line 3: there is no setting 'colour'" },
		{ "copies 2\n", "line 1: 'copies 2' is not of the form name = value" },
		{ "copies = many\n", "line 1: copies takes a number from 1 to 32, not 'many'" },
		{ "copies = 1\ncopies = 2\n", "line 2: copies is set twice" },
		{ "copies = # two\n", "line 1: copies has no value" },
		{ "cluster-id = 'blue\n", "line 1: quotes must enclose the whole value" },
		{ "page-cache = maybe\n", "line 1: page-cache takes yes or no" },
		{ "etcd-ca = ~/ca.pem\n", "line 1: etcd-ca takes a path that starts with /" },
		{ "config = /dev/null\n", "line 1: there is no setting 'config'" },
	};

	for (size_t i = 0; i < COUNT_OF(mistakes); i++)
		assert_contains(node_refusal(node_create(NULL, config_flag(mistakes[i][0])), 2),
				mistakes[i][1]);
}

static void what_is_no_file_of_settings_is_refused(void **state)
{
	const char *absent = format("--config %s", outside("absent"));

	assert_contains(node_refusal(node_create(NULL, absent), 2), "No such file");
	assert_contains(node_refusal(node_create(NULL, "--config /dev/zero"), 2), "too large");
	shell("printf 'n\\0a\\0' > %s", outside("absent"));
	assert_contains(node_refusal(node_create(NULL, absent), 2), "save it as UTF-8");
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(a_file_stands_for_options_however_an_editor_saved_it),
		cmocka_unit_test(the_command_line_wins_wherever_it_names_the_file),
		cmocka_unit_test(join_on_the_command_line_overrules_discovery_in_the_file),
		cmocka_unit_test(a_file_alone_can_mount_a_node),
		cmocka_unit_test(a_mistake_is_named_with_its_line),
		cmocka_unit_test(what_is_no_file_of_settings_is_refused),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
