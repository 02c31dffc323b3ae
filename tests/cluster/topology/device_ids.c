/* Global device ids on real nodes with GPUs: over orders of arrival, joins and restarts. */
#include "tests/harness/etcd.h"
#include "tests/harness/gpu.h"
#include "tests/harness/harness.h"

/* NODE:PARTITION, and each GPU's id after it, in the table's order. */
static const char *numbers(const struct node *node)
{
	return shell("awk '$3 == \"node\" { printf \"%%s%%s:%%s\", n++ ? \" \" : \"\", $1, $2 }"
		     " $3 == \"gpu\" { printf \",%%s\", $5 }' '%s'",
		     at(node, ".sys/topology"));
}

static void assert_agree(const struct node *one, const struct node *other)
{
	assert_becomes(read_text(at(one, ".sys/topology")), read_text(at(other, ".sys/topology")));
}

static void gpus_are_described_and_numbered_alike_on_all_nodes(void **state)
{
	gpu_require_double("to know the GPUs");
	struct node *a = node_lead("--host-id x --gpus 1");
	struct node *b = node_join(a, "--host-id y " TWO_GPUS);
	struct node *c = node_join(a, "--host-id x --gpus 0");

	assert_string_equal(numbers(c), "a:0,0 c:0,3 b:1,1,2");
	assert_agree(a, b);
	assert_agree(a, c);
	assert_string_equal(sys_cell(c, "topology", "ID", "2", "NAME"), "cuda:1");
	assert_string_equal(sys_cell(c, "topology", "ID", "2", "UUID"),
			    sys_cell(b, "memory", "SPACE", "cuda:1", "DEVICE"));
	assert_contains(shell("\"$TENSORFS_BIN\" topology '%s'", c->mount),
			"device 2  cuda:1  CUDA test double  4 GiB  cc 8.");
}

static void form_in_order(bool c_is_first)
{
	gpu_require_double("to know the GPUs");
	struct node *a = node_create(NULL, "--expect 3 --host-id x --network r2 --gpus 0");
	struct node *b = node_create(a, "--host-id y --network r1 " TWO_GPUS);
	struct node *c = node_create(a, "--host-id x --network r0 --gpus 1");

	a->address = loopback_free_address();
	struct child *lead = node_command(a, true);

	node_start(c_is_first ? c : b);
	node_start(c_is_first ? b : c);
	node_await_start(a, lead);
	assert_string_equal(numbers(a), "c:0,0 a:0,1 b:1,2,3");
	assert_agree(a, b);
	assert_agree(a, c);
	assert_string_equal(numbers(node_join(a, "--host-id z --network a --gpus 0")),
			    "c:0,0 a:0,1 b:1,2,3 d:2,4");
}

static void expected_nodes_are_numbered_by_position(void **state)
{
	form_in_order(false);
}

static void expected_nodes_are_numbered_alike_in_another_order(void **state)
{
	form_in_order(true);
}

#define TRIO_NUMBERS "a:0,0 b:1,1,2 c:2,3"

static struct cluster trio_on_three_hosts(void)
{
	gpu_require_double("to know the GPUs");
	struct node *a = node_lead("--host-id x --network r3 --gpus 0");
	struct node *b = node_join(a, "--host-id y --network r2 " TWO_GPUS);

	return (struct cluster){ a, b, node_join(a, "--host-id z --network r1 --gpus 0") };
}

static void member_keeps_its_ids_over_a_crash_a_reboot_and_an_absence(void **state)
{
	struct cluster nodes = trio_on_three_hosts();

	node_kill(nodes.b);
	node_start(nodes.b);
	assert_string_equal(numbers(nodes.b), TRIO_NUMBERS);
	node_stop(nodes.b);
	node_join(nodes.a, "--host-id w --gpus 0");
	nodes.b->flags = "--host-id rebooted " TWO_GPUS;
	node_start(nodes.b);
	assert_string_equal(numbers(nodes.b), TRIO_NUMBERS " d:3,4");
	assert_false(sys_has_event(nodes.a, "renumbered"));
}

static void ids_outlive_the_lead_and_its_state_folder(void **state)
{
	struct cluster nodes = trio_on_three_hosts();

	node_kill(nodes.a);
	node_start(nodes.a);
	assert_string_equal(numbers(nodes.a), TRIO_NUMBERS);
	node_kill(nodes.a);
	nodes.a->state = outside("new-state");
	node_start(nodes.a);
	assert_string_equal(numbers(nodes.a), TRIO_NUMBERS);
	assert_agree(nodes.a, nodes.c);
}

static void ids_outlive_the_whole_cluster(void **state)
{
	struct cluster nodes = trio_on_three_hosts();

	node_stop(nodes.c);
	node_stop(nodes.b);
	node_stop(nodes.a);
	node_start(nodes.a);
	node_start(nodes.c);
	node_start(nodes.b);
	assert_string_equal(numbers(nodes.b), TRIO_NUMBERS);
}

static void restart_with_other_gpus_gets_new_ids_and_an_event(void **state)
{
	struct cluster nodes = trio_on_three_hosts();

	node_stop(nodes.b);
	nodes.b->flags = "--host-id y --gpus 1";
	node_start(nodes.b);
	assert_string_equal(numbers(nodes.c), "a:0,0 b:1,4 c:2,3");
	assert_true(sys_has_event(nodes.c, "node b is back with other GPUs"));
	assert_true(sys_has_event(nodes.b, "new device ids 4 to 4"));
}

static void etcd_numbers_by_position_and_keeps_the_ids(void **state)
{
	gpu_require_double("to know the GPUs");
	const char *etcd = format("--discovery etcd://%s --expect 2", etcd_cluster(1, "")->address);
	struct node *a = node_create(NULL, format("%s --host-id x --network r2 --gpus 0", etcd));
	struct node *b = node_create(NULL, format("%s --host-id y --network r1 " TWO_GPUS, etcd));
	struct child *first = node_command(a, true);

	node_start(b);
	node_await_start(a, first);
	assert_string_equal(numbers(a), "b:0,0,1 a:1,2");

	struct node *c = node_alone(format("%s --host-id z --network r0 --gpus 0", etcd));

	node_stop(b);
	b->state = outside("new-state");
	node_start(b);
	assert_string_equal(numbers(b), "b:0,0,1 a:1,2 c:2,3");
	assert_agree(a, b);
	assert_agree(c, b);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(gpus_are_described_and_numbered_alike_on_all_nodes),
		cmocka_unit_test(expected_nodes_are_numbered_by_position),
		cmocka_unit_test(expected_nodes_are_numbered_alike_in_another_order),
		cmocka_unit_test(member_keeps_its_ids_over_a_crash_a_reboot_and_an_absence),
		cmocka_unit_test(ids_outlive_the_lead_and_its_state_folder),
		cmocka_unit_test(ids_outlive_the_whole_cluster),
		cmocka_unit_test(restart_with_other_gpus_gets_new_ids_and_an_event),
		cmocka_unit_test(etcd_numbers_by_position_and_keeps_the_ids),
	};

	gpu_choose_driver(argv);
	return cases_run(cases, COUNT_OF(cases), 0);
}
