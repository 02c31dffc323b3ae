/* A replace that is cut short at any message leaves the old value or the new, and never neither. */
#include <stdio.h>

#include "tests/unit/sim.h"

#define PUBLISHER 1
#define HOME 3
#define READER 0
#define MOMENTS 40 /* more events than a replace has */

static struct sim_call *put_twice_over(struct sim *sim, size_t node, const char *key,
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

/* Fetches from it fail before anybody suspects it, and only then comes a view. */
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
	put_twice_over(sim, PUBLISHER, key, "old");
	sim_settle(sim);
	*replace = put_twice_over(sim, PUBLISHER, key, "new");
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

		struct sim_call *next = put_twice_over(sim, 2, key, "newest");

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

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_one_crash_during_a_replace_leaves_a_value),
		cmocka_unit_test(a_new_view_during_a_replace_loses_nothing),
		cmocka_unit_test(a_counter_with_copies_outlives_any_one_crash),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
