/* What a view change costs, and what a home says while a member that may have a key is silent. */
#include "tests/fs/rendezvous/sim.h"

#define KEYS 600
#define REMOVAL_MEMORY_MS (10 * 60 * 1000)

static size_t announcements;

static bool count_announcement(struct tfs_message *message)
{
	announcements += message->type == TFS_MSG_ANNOUNCE;
	return true;
}

/* The lead is the home of none, so each announcement has to travel. */
static void put_keys_on_the_lead(struct sim *sim)
{
	char key[16];

	for (size_t i = 0; i < KEYS; i++) {
		snprintf(key, sizeof(key), "k%zu", i);
		sim_put(sim, 0, key, "abc");
	}
	sim->tamper = count_announcement;
	announcements = 0;
}

static void only_the_keys_whose_home_changes_are_announced(void **state)
{
	struct sim *sim = *state;

	put_keys_on_the_lead(sim);
	sim_start(sim, 4);
	sim_settle(sim);
	assert_in_range(announcements, 1, KEYS / 2);
	assert_int_equal(announcements, sim_counts(sim, 4).homed);

	size_t orphans = sim_counts(sim, 2).homed;

	announcements = 0;
	sim_crash(sim, 2);
	sim_remove(sim, 2);
	sim_settle(sim);
	assert_int_equal(announcements, orphans);
}

static void shards_that_stay_answer_while_others_are_rebuilt(void **state)
{
	struct sim *sim = *state;
	struct sim_call *stats[30];
	size_t waiting = 0;
	char key[16];

	put_keys_on_the_lead(sim);
	sim->nodes[0].is_frozen = true;
	sim_start(sim, 4);
	for (size_t i = 0; i < TFS_COUNT(stats); i++) {
		snprintf(key, sizeof(key), "k%zu", i);
		stats[i] = sim_ask(sim, 1, TFS_STAT, key);
		waiting += stats[i]->status == SIM_WAITING;
	}
	assert_in_range(waiting, 1, TFS_COUNT(stats) / 2);
	sim->nodes[0].is_frozen = false;
	sim_settle(sim);
	for (size_t i = 0; i < TFS_COUNT(stats); i++)
		assert_status(stats[i], 0);
}

static void one_run_announces_and_removes_only_a_few_keys(void **state)
{
	struct sim *sim = sim_create_with(3, 256, 8);

	put_keys_on_the_lead(sim);
	sim_start(sim, 3);
	for (bool is_busy = true; is_busy; announcements = 0) {
		is_busy = false;
		for (size_t node = 0; node < 4; node++) {
			is_busy |= sim_show_view(sim, node);
			while (sim_deliver_any(sim, node, 0))
				is_busy = true;
			is_busy |= sim_run(sim, node);
		}
		assert_in_range(announcements, 0, 20);
	}
	assert_true(sim_counts(sim, 3).homed > 100);

	struct sim_call *removal =
		sim_submit(sim, 0, (struct tfs_request){ TFS_REMOVE_STEP }, NULL);

	sim_run(sim, 0);
	assert_in_range(sim_counts(sim, 0).copies, KEYS - 40, KEYS - 1);
	sim_settle(sim);
	assert_status(removal, 0);
	assert_int_equal(sim->blocks, 0);
	sim_destroy(sim);
}

static void fall_silent(struct sim *sim, size_t node)
{
	sim->nodes[node].is_frozen = true;
	sim_set_reachable(sim, node, false);
	sim_set_away(sim, node, true);
	sim_settle(sim);
}

static void come_back(struct sim *sim, size_t node)
{
	sim->nodes[node].is_frozen = false;
	sim_set_reachable(sim, node, true);
	sim_set_away(sim, node, false);
	sim_settle(sim);
	sim_advance(sim, SIM_GRACE_MS);
}

static void add_to_all(struct sim *sim, struct sim_call *adds[12])
{
	char key[16];

	for (size_t i = 0; i < 12; i++) {
		snprintf(key, sizeof(key), "counter%zu", i);
		adds[i] = sim_add_one(sim, 2, key, 1);
	}
	sim_settle(sim);
}

static size_t count_with_status(struct sim_call *adds[12], int status)
{
	size_t count = 0;

	for (size_t i = 0; i < 12; i++)
		count += adds[i]->status == status;
	return count;
}

static void counters_of_a_paused_member_wait_for_it(void **state)
{
	struct sim *sim = *state;
	struct sim_call *adds[12];

	add_to_all(sim, adds);
	fall_silent(sim, 1);
	add_to_all(sim, adds);
	assert_in_range(count_with_status(adds, SIM_WAITING), 1, 11);
	come_back(sim, 1);
	for (size_t i = 0; i < 12; i++)
		assert_read(adds[i], "2");
}

static void counters_of_a_member_that_stays_silent_fail_and_name_it(void **state)
{
	struct sim *sim = *state;
	struct sim_call *adds[12];

	add_to_all(sim, adds);
	fall_silent(sim, 1);
	add_to_all(sim, adds);
	sim_advance(sim, SIM_TIMEOUT_MS);
	sim_advance(sim, SIM_GRACE_MS);
	assert_in_range(count_with_status(adds, -EHOSTDOWN), 1, 11);
	for (size_t i = 0; i < 12; i++)
		assert_contains(sim_read(adds[i]),
				adds[i]->status ? "not changed, since node n1" : "2");
}

static void exclusive_publish_waits_until_a_silent_member_is_known_dead(void **state)
{
	struct sim *sim = *state;
	const char *key = sim_key_at(sim, 1);
	struct tfs_request create = { TFS_PUBLISH, TENSORFS_EXCLUSIVE | TFS_CERTAIN, .key = key };

	assert_status(sim_do(sim, 1, create, "first"), 0);
	fall_silent(sim, 1);

	struct sim_call *second = sim_do(sim, 2, create, "second");

	assert_status(second, SIM_WAITING);
	come_back(sim, 1);
	assert_status(second, -EEXIST);
	fall_silent(sim, 1);

	struct sim_call *third = sim_do(sim, 2, create, "third");

	assert_status(third, SIM_WAITING);
	sim_crash(sim, 1);
	sim_advance(sim, SIM_GRACE_MS);
	assert_status(third, 0);
}

static void wait_out_removals(struct sim *sim)
{
	for (size_t i = 0; i < 4; i++)
		sim_advance(sim, REMOVAL_MEMORY_MS / 2);
}

static void removed_step_is_forgotten_once_nobody_can_have_missed_it(void **state)
{
	struct sim *sim = *state;

	sim_put(sim, 1, "w", "old");
	fall_silent(sim, 1);
	assert_status(sim_ask(sim, 2, TFS_REMOVE_STEP, NULL), 0);
	wait_out_removals(sim);
	assert_int_equal(sim_counts(sim, 2).steps, 1);
	come_back(sim, 1);
	assert_status(sim_peek(sim, 3, "w"), -ENOENT);
	wait_out_removals(sim);
	for (size_t node = 0; node < 4; node++) {
		assert_int_equal(sim_counts(sim, node).steps, 0);
		assert_int_equal(tfs_table_count(&sim->nodes[node].saved_steps), 0);
	}
}

static void step_that_was_used_again_outlives_the_memory_of_its_removal(void **state)
{
	struct sim *sim = *state;

	sim_ask(sim, 2, TFS_REMOVE_STEP, NULL);
	sim_put(sim, 1, "w", "new");
	wait_out_removals(sim);
	sim_start(sim, 4);
	sim_start(sim, 3);
	for (size_t node = 0; node < 5; node++)
		assert_read(sim_peek(sim, node, "w"), "new");
	assert_status(sim_ask(sim, 4, TFS_REMOVE_STEP, NULL), 0);
	assert_int_equal(sim->blocks, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		sim_test(only_the_keys_whose_home_changes_are_announced),
		sim_test(shards_that_stay_answer_while_others_are_rebuilt),
		cmocka_unit_test(one_run_announces_and_removes_only_a_few_keys),
		sim_test(counters_of_a_paused_member_wait_for_it),
		sim_test(counters_of_a_member_that_stays_silent_fail_and_name_it),
		sim_test(exclusive_publish_waits_until_a_silent_member_is_known_dead),
		sim_test(removed_step_is_forgotten_once_nobody_can_have_missed_it),
		sim_test(step_that_was_used_again_outlives_the_memory_of_its_removal),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
