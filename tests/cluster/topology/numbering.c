/* Partitions, device ids and distances. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "tests/cluster/topology/nodes.h"

#define NODE(...) ((struct sketch){ __VA_ARGS__ })

/* The nodes of a cluster that knows its size, arriving in every order. */
static void check_forming(const struct sketch *nodes, size_t count, const char *expected)
{
	size_t orders = 1;

	for (size_t i = 2; i <= count; i++)
		orders *= i;
	for (size_t order = 0; order < orders; order++) {
		struct tfs_view view = { 0 };
		struct sketch waiting[8];

		memcpy(waiting, nodes, count * sizeof(*nodes));
		for (size_t left = count, code = order; left; code /= left--) {
			enter(&view, waiting[code % left]);
			tfs_topology_number(&view, count);
			waiting[code % left] = waiting[left - 1];
		}
		assert_string_equal(numbers(&view), expected);
		assert_false(tfs_topology_number(&view, count));
		tfs_view_finish(&view);
	}
}

static void ids_run_by_partition_though_the_nodes_of_a_host_are_not_adjacent(void **state)
{
	const struct sketch nodes[] = {
		{ "a", .boot_id = "x", .gpus = 2 },
		{ "b", .boot_id = "y", .gpus = 4 },
		{ "c", .boot_id = "x", .gpus = 1 },
		{ "d", .boot_id = "y", .gpus = 0 },
	};

	check_forming(nodes, TFS_COUNT(nodes), "a:0:0 b:1:3 c:0:2 d:1:7");
}

static void network_orders_level_by_level_and_groups_nothing(void **state)
{
	const struct sketch nodes[] = {
		{ "a", .network = "z+,r1", .gpus = 1 }, { "b", .network = "z,r2", .gpus = 1 },
		{ "c", .network = "z,r10", .gpus = 1 }, { "d", .network = "z,r10", .gpus = 1 },
		{ "e", .network = "z", .gpus = 1 },
	};

	check_forming(nodes, TFS_COUNT(nodes), "a:4:4 b:3:3 c:1:1 d:2:2 e:0:0");
}

static void tasks_come_before_names_and_count_by_value(void **state)
{
	const struct sketch nodes[] = {
		{ "a", "/job:w/replica:0/task:10", .gpus = 1 },
		{ "b", "/job:w/replica:0/task:2", .gpus = 1 },
		{ "a10", .gpus = 1 },
		{ "a9", .gpus = 1 },
	};

	check_forming(nodes, TFS_COUNT(nodes), "a:1:1 a10:3:3 a9:2:2 b:0:0");
}

static void fabrics_make_the_partitions_if_every_gpu_is_in_one(void **state)
{
	struct sketch nodes[] = {
		{ "a", .fabric = "f/1", .gpus = 2 },
		{ "b", .fabric = "f/2", .gpus = 2 },
		{ "c", .fabric = "f/1", .gpus = 2 },
		{ "d", .boot_id = "b" },
	};

	check_forming(nodes, TFS_COUNT(nodes), "a:0:0 b:1:4 c:0:2 d:1:6");
	nodes[3].gpus = 1;
	check_forming(nodes, TFS_COUNT(nodes), "a:0:0 b:1:2 c:2:5 d:1:4");
}

static void chosen_partitions_win_over_host_and_network(void **state)
{
	const struct sketch nodes[] = {
		{ "a", .boot_id = "x", .network = "r2", .partition = "5", .gpus = 1 },
		{ "b", .boot_id = "x", .network = "r3", .partition = "0", .gpus = 1 },
		{ "c", .boot_id = "y", .network = "r1", .partition = "5", .gpus = 1 },
	};

	check_forming(nodes, TFS_COUNT(nodes), "a:5:1 b:0:0 c:5:2");
}

static void partitions_are_chosen_by_all_or_none(void **state)
{
	struct tfs_view view = { 0 }, outside = { 0 };
	struct tfs_why why;

	join(&view, NODE("a", .partition = "1"));
	assert_int_equal(tfs_topology_check(&view, enter(&outside, NODE("b")), &why), -EINVAL);
	assert_non_null(strstr(why.text, "node a has --partition and node b does not"));
	assert_int_equal(tfs_topology_check(&view, enter(&outside, NODE("a")), &why), 0);
	assert_int_equal(
		tfs_topology_check(&view, enter(&outside, NODE("b", .partition = "0")), &why), 0);
	tfs_view_finish(&outside);
	tfs_view_finish(&view);
}

static void formed_cluster_only_appends_even_when_it_shrinks(void **state)
{
	struct tfs_view view = { 0 };

	enter(&view, NODE("m", .gpus = 2));
	enter(&view, NODE("n", .gpus = 2));
	tfs_topology_number(&view, 2);
	leave(&view, "m");
	assert_false(tfs_topology_number(&view, 2));
	enter(&view, NODE("a", .boot_id = "n", .gpus = 1));
	enter(&view, NODE("b", .gpus = 1));
	assert_true(tfs_topology_number(&view, 2));
	assert_string_equal(numbers(&view), "a:1:4 b:2:5 n:1:2");
	tfs_view_finish(&view);
}

static void reboot_keeps_the_numbers_and_draws_new_neighbours(void **state)
{
	struct tfs_view view = { 0 };

	join(&view, NODE("a", .gpus = 2));
	join(&view, NODE("b", .gpus = 2));
	join(&view, NODE("a", .boot_id = "again", .network = "z", .gpus = 2));
	join(&view, NODE("c", .boot_id = "again", .gpus = 1));
	assert_string_equal(numbers(&view), "a:0:0 b:1:2 c:0:4");
	assert_int_equal(tfs_device_table_find(&view.devices, "a")->renumbered, 0);
	tfs_view_finish(&view);
}

static void restart_with_other_gpus_gets_ids_that_were_never_used(void **state)
{
	struct tfs_view view = { 0 };

	join(&view, NODE("a", .gpus = 2));
	join(&view, NODE("b", .gpus = 2));
	enter(&view, NODE("a", .gpus = 2, .first_board = 1));
	assert_false(tfs_topology_apply(&view));
	tfs_topology_number(&view, 0);
	assert_string_equal(numbers(&view), "a:0:4 b:1:2");
	assert_int_equal(tfs_device_table_find(&view.devices, "a")->renumbered,
			 named(&view, "a")->incarnation);
	join(&view, NODE("a", .boot_id = "elsewhere", .gpus = 1));
	assert_string_equal(numbers(&view), "a:2:6 b:1:2");
	tfs_view_finish(&view);
}

static void restart_follows_a_changed_choice_of_partition(void **state)
{
	struct tfs_view view = { 0 };

	join(&view, NODE("a", .partition = "0", .gpus = 2));
	join(&view, NODE("b", .partition = "0", .gpus = 2));
	join(&view, NODE("b", .partition = "3", .gpus = 2));
	assert_string_equal(numbers(&view), "a:0:0 b:3:2");
	tfs_view_finish(&view);
}

static void lead_without_its_state_takes_a_members_ledger(void **state)
{
	struct tfs_view known = { 0 }, view = { 0 };

	join(&known, NODE("b", .gpus = 2));
	join(&known, NODE("a", .gpus = 1));
	join(&view, NODE("a", .gpus = 1));
	tfs_topology_recover(&view, &known);
	join(&view, NODE("b", .gpus = 2));
	assert_string_equal(numbers(&view), "a:1:2 b:0:0");

	join(&view, NODE("c", .gpus = 1));
	tfs_topology_recover(&view, &known);
	assert_non_null(tfs_device_table_find(&view.devices, "c"));
	tfs_view_finish(&known);
	tfs_view_finish(&view);
}

static void full_ledger_forgets_the_oldest_absentee(void **state)
{
	struct tfs_view view = { 0 };

	join(&view, NODE("a", .gpus = 1));
	for (unsigned i = 1; i < TFS_DEVICE_ROWS_MAX; i++) {
		struct tfs_device_row row = { 0 };

		snprintf(row.name, sizeof(row.name), "gone%u", i);
		tfs_device_table_add(&view.devices, &row);
	}
	join(&view, NODE("b", .gpus = 1));
	assert_int_equal(view.devices.count, TFS_DEVICE_ROWS_MAX);
	assert_null(tfs_device_table_find(&view.devices, "gone1"));
	assert_string_equal(numbers(&view), "a:0:0 b:1:1");
	tfs_view_finish(&view);
}

static void distance_grows_from_host_to_partition_to_network(void **state)
{
	const struct sketch nearest_first[] = {
		{ "self", .boot_id = "x", .network = "z,s,r", .partition = "0" },
		{ "host", .boot_id = "x", .partition = "1" },
		{ "partition", .network = "far", .partition = "0" },
		{ "rack", .network = "z,s,r", .partition = "2" },
		{ "spine", .network = "z,s,q", .partition = "3" },
		{ "zone", .network = "z,t,r", .partition = "4" },
		{ "world", .network = "y,s,r", .partition = "5" },
	};
	struct tfs_view view = { 0 };

	for (size_t i = 0; i < TFS_COUNT(nearest_first); i++)
		join(&view, nearest_first[i]);

	const struct tfs_member *members = view.members;

	assert_int_equal(tfs_member_distance(members, members + 1), 0);
	for (size_t i = 2; i < view.count; i++)
		assert_true(tfs_member_distance(members, members + i - 1) <
			    tfs_member_distance(members + i, members));
	tfs_view_finish(&view);
}

static void unknown_boot_ids_are_not_one_host(void **state)
{
	struct tfs_view view = { 0 };

	join(&view, NODE("a", .boot_id = ""));
	join(&view, NODE("b", .boot_id = ""));
	assert_string_equal(numbers(&view), "a:0:0 b:1:0");
	assert_int_not_equal(tfs_member_distance(view.members, view.members + 1), 0);
	tfs_view_finish(&view);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(ids_run_by_partition_though_the_nodes_of_a_host_are_not_adjacent),
		cmocka_unit_test(network_orders_level_by_level_and_groups_nothing),
		cmocka_unit_test(tasks_come_before_names_and_count_by_value),
		cmocka_unit_test(fabrics_make_the_partitions_if_every_gpu_is_in_one),
		cmocka_unit_test(chosen_partitions_win_over_host_and_network),
		cmocka_unit_test(partitions_are_chosen_by_all_or_none),
		cmocka_unit_test(formed_cluster_only_appends_even_when_it_shrinks),
		cmocka_unit_test(reboot_keeps_the_numbers_and_draws_new_neighbours),
		cmocka_unit_test(restart_with_other_gpus_gets_ids_that_were_never_used),
		cmocka_unit_test(restart_follows_a_changed_choice_of_partition),
		cmocka_unit_test(lead_without_its_state_takes_a_members_ledger),
		cmocka_unit_test(full_ledger_forgets_the_oldest_absentee),
		cmocka_unit_test(distance_grows_from_host_to_partition_to_network),
		cmocka_unit_test(unknown_boot_ids_are_not_one_host),
	};

	return cmocka_run_group_tests(cases, NULL, NULL);
}
