/* A replace that is cut short at any message leaves the old value or the new, and never neither. */
#include <stdio.h>

#include "tests/fs/rendezvous/sim.h"

#define PUBLISHER 1
#define HOME 3
#define READER 0
#define MOMENTS 40 /* more events than a replace has */

static struct sim_call *put_with_two_copies(struct sim *sim, size_t node, const char *key,
					    const char *value)
{
	return sim_submit(sim, node,
			  (struct tfs_request){ TFS_PUBLISH, .key = key,
						.meta = &(struct tfs_meta){ .copies = 2 } },
			  value);
}

static bool take_one_step(struct sim *sim)
{
	for (size_t node = 0; node < sim->size; node++)
		sim_run(sim, node);
	for (size_t node = 0; node < sim->size; node++)
		if (sim_deliver_any(sim, node, 0) || sim_land(sim, node))
			return true;
	return false;
}

/* Returns whether there were that many events. */
static bool take_steps(struct sim *sim, size_t count)
{
	while (count && take_one_step(sim))
		count--;
	return !count;
}

/* As in a real crash: fetches from it fail first, then it is suspected, then a view comes. */
static void kill_node(struct sim *sim, size_t node)
{
	sim_crash(sim, node);
	for (size_t i = 0; i < 10; i++)
		sim_advance(sim, 100);
	sim_set_reachable(sim, node, false);
	sim_settle(sim);
	sim_set_away(sim, node, true);
	sim_advance(sim, 100);
}

static struct sim *start_replacing(char key[16], struct sim_call **replace)
{
	struct sim *sim = sim_create(5);

	sim->is_bulky = true;
	snprintf(key, 16, "%s", sim_key_at(sim, HOME));
	put_with_two_copies(sim, PUBLISHER, key, "old");
	sim_settle(sim);
	*replace = put_with_two_copies(sim, PUBLISHER, key, "new");
	return sim;
}

static void any_one_crash_during_a_replace_leaves_a_value(void **state)
{
	for (size_t victim = 1; victim < 5; victim++) {
		for (size_t moment = 0; moment <= MOMENTS; moment++) {
			struct sim_call *replace;
			char key[16];
			struct sim *sim = start_replacing(key, &replace);

			assert_false(take_steps(sim, moment) && moment == MOMENTS);
			kill_node(sim, victim);

			const char *read = sim_read(sim_peek(sim, READER, key));

			if (!replace->status || strcmp(read, "old") != 0)
				assert_string_equal(read, "new");
			sim_destroy(sim);
		}
	}
}

static void a_new_view_during_a_replace_loses_nothing(void **state)
{
	for (size_t moment = 0; moment <= MOMENTS; moment++) {
		struct sim_call *replace;
		char key[16];
		struct sim *sim = start_replacing(key, &replace);

		take_steps(sim, moment);

		struct sim_call *next = put_with_two_copies(sim, 2, key, "newest");

		take_steps(sim, moment % 7);
		sim_start(sim, 5);
		sim_advance(sim, 100);
		assert_status(replace, 0);
		assert_status(next, 0);
		assert_memory_equal(sim_read(sim_peek(sim, READER, key)), "new", 3);
		sim_check_leaks(sim);
		sim_destroy(sim);
	}
}

static void a_counter_with_copies_outlives_any_one_crash(void **state)
{
	for (size_t victim = 1; victim < 5; victim++) {
		for (size_t moment = 0; moment <= MOMENTS; moment++) {
			struct sim *sim = sim_create(5);

			sim_add_one(sim, READER, "count", 2);
			sim_settle(sim);

			struct sim_call *second = sim_add_one(sim, READER, "count", 2);

			take_steps(sim, moment);
			kill_node(sim, victim);

			struct sim_call *third = sim_add_one(sim, READER, "count", 2);

			sim_advance(sim, 100);
			if (second->status)
				assert_non_null(strstr(second->why, "may or may not"));
			if (!second->status || strcmp(sim_read(third), "2") != 0)
				assert_read(third, "3");
			sim_destroy(sim);
		}
	}
}

static void a_publisher_that_stops_leaves_a_value(void **state)
{
	for (size_t moment = 0; moment <= MOMENTS; moment++) {
		for (size_t delay = 0; delay < 8; delay++) {
			struct sim_call *replace;
			char key[16];
			struct sim *sim = start_replacing(key, &replace);

			take_steps(sim, moment);
			tfs_core_stop(sim->nodes[PUBLISHER].core);
			take_steps(sim, delay);
			sim_crash(sim, PUBLISHER);
			sim_remove(sim, PUBLISHER);
			for (size_t i = 0; i < 10; i++)
				sim_advance(sim, 100);
			assert_status(sim_peek(sim, READER, key), 0);
			sim_destroy(sim);
		}
	}
}

static void readers_do_not_wait_for_a_dead_lead_to_finish_its_replace(void **state)
{
	for (size_t moment = 0; moment <= MOMENTS; moment++) {
		struct sim_call *replace;
		char key[16];
		struct sim *sim = start_replacing(key, &replace);

		sim_settle(sim);
		put_with_two_copies(sim, 0, key, "newest");
		take_steps(sim, moment);
		sim_crash(sim, 0);
		sim_set_reachable(sim, 0, false);

		struct sim_call *read = sim_ask(sim, 2, TFS_GET, key);

		for (size_t i = 0; i < 3; i++)
			sim_advance(sim, SIM_GRACE_MS);
		assert_memory_equal(sim_read(read), "new", 3);
		sim_destroy(sim);
	}
}

/* Either order is right: 1 + 1 and then 10, or 10 and then 10 + 1. */
static void an_add_does_not_undo_a_put_that_races_it(void **state)
{
	for (size_t moment = 0; moment <= MOMENTS; moment++) {
		struct sim *sim = sim_create(5);
		struct tfs_request put = { TFS_PUBLISH, .step = SIM_COUNTERS, .key = "count" };
		struct tfs_request get = { TFS_GET, .step = SIM_COUNTERS, .key = "count" };

		sim_do(sim, READER, put, "1");

		struct sim_call *add = sim_add_one(sim, READER, "count", 1);

		take_steps(sim, moment);
		sim_submit(sim, READER, put, "10");
		sim_talk(sim);
		sim_advance(sim, 100);
		sim_advance(sim, 100);
		assert_read(sim_do(sim, 2, get, NULL), strcmp(sim_read(add), "2") ? "11" : "10");
		sim_destroy(sim);
	}
}

static void a_home_that_was_fenced_midway_reports_an_add_as_uncertain(void **state)
{
	size_t uncertain = 0;

	for (size_t moment = 0; moment <= MOMENTS; moment++) {
		struct sim *sim = sim_create(5);
		struct sim_call *add = sim_add_one(sim, READER, "count", 2);

		take_steps(sim, moment);
		for (size_t node = 0; node < 5; node++) {
			tfs_core_set_fenced(sim->nodes[node].core, true);
			tfs_core_set_fenced(sim->nodes[node].core, false);
		}
		sim_advance(sim, 100);
		uncertain += add->status == -EHOSTDOWN && strstr(add->why, "may or may not");
		sim_destroy(sim);
	}
	assert_in_range(uncertain, 1, MOMENTS - 1);
}

/* A view may come before the heartbeats that lift a suspicion. */
static void a_lingering_suspicion_does_not_undo_the_later_value(void **state)
{
	struct sim *sim = sim_create(5);
	struct tfs_core *home = sim->nodes[HOME].core;
	char key[16];

	snprintf(key, sizeof(key), "%s", sim_key_at(sim, HOME));
	assert_status(sim_put(sim, HOME, key, "earlier"), 0);
	sim->nodes[HOME].is_frozen = true;
	sim_set_away(sim, HOME, true);
	sim_settle(sim);
	assert_status(sim_put(sim, PUBLISHER, key, "later"), 0);

	sim->nodes[HOME].is_frozen = false;
	tfs_core_set_reachable(home, sim->nodes[PUBLISHER].incarnation, false);
	sim_set_away(sim, HOME, false);
	sim_settle(sim);
	tfs_core_set_reachable(home, sim->nodes[PUBLISHER].incarnation, true);
	sim_advance(sim, 100);
	for (size_t node = 0; node < 5; node++)
		assert_read(sim_peek(sim, node, key), "later");
	sim_destroy(sim);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_one_crash_during_a_replace_leaves_a_value),
		cmocka_unit_test(a_new_view_during_a_replace_loses_nothing),
		cmocka_unit_test(a_counter_with_copies_outlives_any_one_crash),
		cmocka_unit_test(a_publisher_that_stops_leaves_a_value),
		cmocka_unit_test(readers_do_not_wait_for_a_dead_lead_to_finish_its_replace),
		cmocka_unit_test(an_add_does_not_undo_a_put_that_races_it),
		cmocka_unit_test(a_home_that_was_fenced_midway_reports_an_add_as_uncertain),
		cmocka_unit_test(a_lingering_suspicion_does_not_undo_the_later_value),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
