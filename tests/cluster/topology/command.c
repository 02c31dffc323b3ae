/* What real nodes publish and how it picks their sources, and the command that shows it. */
#include "tests/harness/harness.h"

#define NETWORK_VARIABLE "XLA_DISTRIBUTED_TOPOLOGY_NETWORK_NODES"

static const char *partition_of(const struct node *observer, const char *name)
{
	return sys_cell(observer, "topology", "NODE", name, "PARTITION");
}

static const char *output_of(const char *arguments, int status)
{
	struct child *command = child_tensorfs("topology %s", arguments);

	assert_exit(command, status);
	return child_output(command);
}

static void node_publishes_its_boot_id_and_position(void **state)
{
	must(setenv(NETWORK_VARIABLE, "zone,rack", 1));
	struct node *a = node_lead(""), *b = node_join(a, "--network elsewhere");

	assert_string_equal(format("%s\n", sys_cell(b, "topology", "NODE", "a", "UUID")),
			    read_text("/proc/sys/kernel/random/boot_id"));
	assert_string_equal(sys_cell(b, "topology", "NODE", "a", "NETWORK"), "zone,rack");
	assert_string_equal(sys_cell(a, "topology", "NODE", "b", "NETWORK"), "elsewhere");
	assert_string_equal(partition_of(b, "b"), partition_of(b, "a"));
	assert_file_text(at(a, ".sys/topology"), read_text(at(b, ".sys/topology")));
}

static void bad_position_is_refused(void **state)
{
	assert_contains(node_refusal(node_create(NULL, "--network a,,b"), 2), "--network takes");
	assert_contains(node_refusal(node_create(NULL, "--partition -1"), 2), "--partition takes");
	must(setenv(NETWORK_VARIABLE, "a,", 1));
	assert_contains(node_refusal(node_create(NULL, ""), 1), NETWORK_VARIABLE);
}

static void partitions_are_chosen_by_all_or_none(void **state)
{
	struct node *a = node_lead("--partition 4");

	assert_contains(node_refusal(node_create(a, ""), 1), "to every node, or to none");
	assert_string_equal(partition_of(node_join(a, "--partition 1"), "a"), "4");
	assert_string_equal(partition_of(a, "c"), "1");
}

/* Once for each holder, so that no preference for the owner or for a copy passes. */
static void check_nearer_holder_sends(const char *owner_place, const char *copy_place,
				      const char *near_owner, const char *near_copy)
{
	struct node *owner = node_lead(owner_place), *copy = node_join(owner, copy_place);
	struct node *by_owner = node_join(owner, near_owner),
		    *by_copy = node_join(owner, near_copy);

	publish_pattern(at(owner, "1/v"), MIB, 1);
	publish_pattern(at(owner, "1/w"), MIB, 2);
	assert_file_pattern(at(copy, "1/v"), MIB, 1);
	assert_file_pattern(at(copy, "1/w"), MIB, 2);
	assert_file_pattern(at(by_owner, "1/v"), MIB, 1);
	await_metric(owner, SENT_BY("tcp"), 3 * MIB);
	assert_file_pattern(at(by_copy, "1/w"), MIB, 2);
	await_metric(copy, SENT_BY("tcp"), MIB);
}

static void reader_pulls_from_its_own_host_before_its_partition(void **state)
{
	check_nearer_holder_sends("--host-id x --partition 0", "--host-id y --partition 1",
				  "--host-id x --partition 1", "--host-id y --partition 0");
}

static void reader_pulls_from_the_holder_nearer_in_the_network(void **state)
{
	check_nearer_holder_sends("--host-id w --network s1,r1", "--host-id x --network s2,r1",
				  "--host-id y --network s1,r2", "--host-id z --network s2,r2");
}

static void users_text_stays_text_in_each_format(void **state)
{
	struct node *a = node_alone("--network 'z \"1\",\\N&lt;é'");

	assert_string_equal(sys_cell(a, "topology", "NODE", "a", "NETWORK"),
			    "z\\x20\"1\",\\x5cN&lt;é");
	assert_contains(output_of(a->mount, 0), "network z \"1\",\\N&lt;é\n");

	const char *json = output_of(format("%s --json", a->mount), 0);
	const char *dot = output_of(format("%s --dot", a->mount), 0);

	assert_contains(json, "\"z \\\"1\\\"\",\n");
	assert_contains(json, "\"\\\\N&lt;é\"\n");
	assert_contains(dot, "label=\"z \\\"1\\\"\"]");
	assert_contains(dot, "label=\"\\\\N&amp;lt;é\"]");
}

static void mock_needs_no_mount(void **state)
{
	const char *tree = output_of("--mock 2x3x4", 0);

	assert_contains(tree, "partition 1\n├─ node host3 ");
	assert_contains(tree, "device 23  cuda:3");
	assert_null(strstr(tree, "device 24"));
	assert_contains(output_of("--mock 2x3x4 --json", 0), "\"id\": 23,");
	assert_contains(output_of("--mock 2x3x4 --dot", 0), "label=\"partition 1\"");
}

static void misuse_of_the_command_says_what_to_do(void **state)
{
	const char *shapes[] = { "''", "2x2", "2x2x2x2", "0x1x1", "1x-1x1", "axbxc" };

	for (size_t i = 0; i < COUNT_OF(shapes); i++)
		assert_contains(output_of(format("--mock %s", shapes[i]), 2), "like 2x4x8");
	assert_contains(output_of("--mock 4294967296x4294967296x1", 2), "too large");
	assert_contains(output_of("--mock 1x1x1 --json --dot", 2), "only one of");
	assert_contains(output_of(case_folder(), 1), "no node runs at");
	assert_contains(output_of("--help", 0), "Example");
	must(mkdir(outside(".sys"), 0755));
	write_text(outside(".sys/topology"), "something else\n");
	assert_contains(output_of(case_folder(), 1), "is not a node's table");
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(node_publishes_its_boot_id_and_position),
		cmocka_unit_test(bad_position_is_refused),
		cmocka_unit_test(partitions_are_chosen_by_all_or_none),
		cmocka_unit_test(reader_pulls_from_its_own_host_before_its_partition),
		cmocka_unit_test(reader_pulls_from_the_holder_nearer_in_the_network),
		cmocka_unit_test(users_text_stays_text_in_each_format),
		cmocka_unit_test(mock_needs_no_mount),
		cmocka_unit_test(misuse_of_the_command_says_what_to_do),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
