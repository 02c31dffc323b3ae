/* Nodes that join, fall silent, crash and come back, and calls that are caught in between. */
#include "tests/fs/rendezvous/sim.h"

static void deliver_all(struct sim *sim, size_t from, size_t to)
{
	while (sim_deliver(sim, from, to))
		continue;
}

static struct sim_call *start_put(struct sim *sim, size_t node, const char *key, const char *value)
{
	return sim_submit(sim, node, (struct tfs_request){ TFS_PUBLISH, .key = key }, value);
}

static void keys_and_waiters_follow_their_homes_to_a_joiner(void **state)
{
	struct sim *sim = *state;
	struct sim_call *waiters[30];
	char key[16];

	for (size_t i = 0; i < TFS_COUNT(waiters); i++) {
		snprintf(key, sizeof(key), "k%zu", i);
		waiters[i] = sim_ask(sim, 2, TFS_GET, key);
		sim_put(sim, 1, key + 1, key);
	}
	sim_start(sim, 4);
	sim_settle(sim);
	assert_true(sim_counts(sim, 4).homed > 0);
	for (size_t i = 0; i < TFS_COUNT(waiters); i++) {
		assert_read(sim_peek(sim, 4, waiters[i]->key + 1), waiters[i]->key);
		sim_put(sim, 3, waiters[i]->key, "abc");
		assert_read(waiters[i], "abc");
	}
}

static void new_home_answers_only_when_everyone_has_announced(void **state)
{
	struct sim *sim = *state;
	const char *key = sim_key_at(sim, 1);

	sim_put(sim, 2, key, "abc");
	sim->nodes[2].is_frozen = true;
	sim_start(sim, 1);

	struct sim_call *get = sim_peek(sim, 3, key);

	assert_status(get, SIM_WAITING);
	sim->nodes[2].is_frozen = false;
	sim_settle(sim);
	assert_read(get, "abc");
}

static void exchange_goes_on_without_the_lead(void **state)
{
	struct sim *sim = *state;

	sim_crash(sim, 0);
	sim_set_reachable(sim, 0, false);
	assert_status(sim_put(sim, 1, "w", "abc"), 0);
	assert_read(sim_peek(sim, 2, "w"), "abc");
	assert_read(sim_ask(sim, 2, TFS_LIST, NULL), "w ");
}

static void copy_outlives_its_publisher(void **state)
{
	struct sim *sim = *state;

	sim_put(sim, 1, "w", "abc");
	sim_peek(sim, 2, "w");
	sim_start(sim, 1);
	sim_settle(sim);
	sim_report_lost_keys(sim, 1);
	sim_settle(sim);
	assert_read(sim_peek(sim, 3, "w"), "abc");
}

static void key_that_only_an_ended_node_held_is_stale_until_published_again(void **state)
{
	struct sim *sim = *state;
	const char *key = sim_key_at(sim, 2);

	sim_put(sim, 1, key, "abc");
	sim_start(sim, 1);
	assert_status(sim_ask(sim, 3, TFS_GET, key), -ESTALE);
	assert_status(sim_ask(sim, 3, TFS_STAT, key), -ENOENT);
	sim_start(sim, 4);
	assert_status(sim_ask(sim, 3, TFS_GET, key), -ESTALE);
	sim_put(sim, 1, key, "again");
	assert_read(sim_peek(sim, 3, key), "again");
}

static void restarted_node_reports_a_key_that_it_both_held_and_homed(void **state)
{
	struct sim *sim = *state;
	const char *key = sim_key_at(sim, 1);

	sim_put(sim, 1, key, "abc");
	sim_start(sim, 1);
	assert_status(sim_peek(sim, 3, key), -ENOENT);
	sim_report_lost_keys(sim, 1);
	sim_settle(sim);
	assert_status(sim_peek(sim, 3, key), -ESTALE);
}

static void frozen_holder_is_down_and_then_comes_back_with_its_tensors(void **state)
{
	struct sim *sim = *state;
	const char *key = sim_key_at(sim, 2);

	sim_put(sim, 1, key, "abc");
	sim->nodes[1].is_frozen = true;
	sim_set_away(sim, 1, true);
	assert_status(sim_peek(sim, 3, key), -EHOSTDOWN);
	sim->nodes[1].is_frozen = false;
	sim_settle(sim);
	sim_set_away(sim, 1, false);
	assert_read(sim_peek(sim, 3, key), "abc");
}

static void node_that_was_away_brings_no_old_value_back(void **state)
{
	struct sim *sim = *state;

	sim_put(sim, 1, "replaced", "old");
	sim_put(sim, 2, "unlinked", "old");
	sim_peek(sim, 1, "unlinked");
	sim->nodes[1].is_frozen = true;
	sim_set_away(sim, 1, true);
	assert_status(sim_put(sim, 2, "replaced", "new"), 0);
	assert_status(sim_ask(sim, 2, TFS_UNLINK, "unlinked"), 0);
	sim->nodes[1].is_frozen = false;
	sim_settle(sim);
	sim_set_away(sim, 1, false);
	assert_read(sim_peek(sim, 1, "replaced"), "new");
	assert_status(sim_peek(sim, 1, "unlinked"), -ENOENT);
}

/* Returns a key that node 1 is the home and only holder of, and misses a replace of. */
static const char *come_back_to_all_but_node_2(struct sim *sim, bool is_replaced)
{
	const char *key = sim_key_at(sim, 1);

	sim_put(sim, 1, key, "old");
	sim_set_cut(sim, 1, 2, true);
	sim_set_away(sim, 1, true);
	sim_settle(sim);
	if (is_replaced)
		assert_status(sim_put(sim, 2, key, "new"), 0);
	sim_set_away(sim, 1, false);
	sim_settle(sim);
	return key;
}

static void assert_reader_waits_for_node_2(struct sim *sim, bool is_replaced, const char *expected)
{
	const char *key = come_back_to_all_but_node_2(sim, is_replaced);
	struct sim_call *get = sim_ask(sim, 3, TFS_GET, key);

	assert_status(get, SIM_WAITING);
	assert_status(sim_peek(sim, 3, key), -EHOSTDOWN);
	sim_set_cut(sim, 1, 2, false);
	sim_settle(sim);
	assert_read(get, expected);
}

static void home_that_is_back_hides_an_old_value_until_it_has_heard_all(void **state)
{
	assert_reader_waits_for_node_2(*state, true, "new");
}

static void home_that_is_back_then_serves_a_value_that_nobody_replaced(void **state)
{
	assert_reader_waits_for_node_2(*state, false, "old");
}

static void key_that_was_unlinked_while_its_publisher_was_away_stays_so(void **state)
{
	struct sim *sim = *state;

	sim_put(sim, 1, "w", "abc");
	sim_peek(sim, 2, "w");
	sim->nodes[1].is_frozen = true;
	sim_set_away(sim, 1, true);
	assert_status(sim_ask(sim, 2, TFS_UNLINK, "w"), 0);
	sim->nodes[1].is_frozen = false;
	sim_set_away(sim, 1, false);
	sim_settle(sim);
	assert_status(sim_peek(sim, 3, "w"), -ENOENT);
	assert_int_equal(sim->blocks, 0);
}

static void silent_home_fails_its_waiters_after_the_grace(void **state)
{
	struct sim *sim = *state;
	const char *key = sim_key_at(sim, 1);
	struct sim_call *patient = sim_ask(sim, 2, TFS_GET, key);
	struct sim_call *impatient =
		sim_do(sim, 2, (struct tfs_request){ TFS_GET, TFS_FAIL_FAST, .key = key }, NULL);

	sim_crash(sim, 1);
	sim_set_reachable(sim, 1, false);
	sim_advance(sim, SIM_GRACE_MS - 1);
	assert_status(impatient, -EHOSTDOWN);
	assert_status(patient, SIM_WAITING);
	sim_advance(sim, 1);
	assert_status(patient, -EHOSTDOWN);
	assert_contains(patient->why, "node n1");
}

static void fetch_from_a_crashed_holder_moves_on_to_another(void **state)
{
	struct sim *sim = *state;
	const char *key = sim_key_at(sim, 3);

	sim->is_bulky = true;
	sim_put(sim, 1, key, "abc");

	struct sim_call *get =
		sim_submit(sim, 0, (struct tfs_request){ TFS_GET, .key = key }, NULL);

	sim_submit(sim, 2, (struct tfs_request){ TFS_GET, .key = key }, NULL);
	sim_talk(sim);
	assert_true(sim_land(sim, 2));
	sim_crash(sim, 1);
	for (size_t i = 0; i < 4; i++)
		sim_advance(sim, 200);
	assert_read(get, "abc");
}

static void replace_that_a_view_cuts_short_never_shows_the_key_as_absent(void **state)
{
	struct sim *sim = *state;
	const char *key = sim_key_at(sim, 1);

	sim_put(sim, 2, key, "old");
	start_put(sim, 3, key, "new");
	deliver_all(sim, 3, 1);
	deliver_all(sim, 1, 2);

	struct sim_call *get = sim_submit(
		sim, 0, (struct tfs_request){ TFS_GET, TENSORFS_NO_WAIT, .key = key }, NULL);

	sim->view.number++;
	sim_show_view(sim, 0);
	sim_show_view(sim, 1);
	deliver_all(sim, 0, 1);
	sim_settle(sim);
	assert_read(get, "new");
}

static void two_publishes_that_a_view_cuts_short_leave_one_value(void **state)
{
	struct sim *sim = *state;
	const char *key = sim_key_at(sim, 1);
	struct sim_call *first = start_put(sim, 3, key, "abc");
	struct sim_call *second = start_put(sim, 2, key, "abc");

	deliver_all(sim, 3, 1);
	deliver_all(sim, 2, 1);
	sim->view.number++;
	sim_settle(sim);
	assert_status(first, 0);
	assert_status(second, 0);
	assert_read(sim_peek(sim, 0, key), "abc");
	assert_int_equal(sim->blocks, 2);
}

static void reading_ones_own_value_during_a_view_change_does_not_lose_it(void **state)
{
	struct sim *sim = *state;
	const char *key = sim_key_at(sim, 1);

	sim_put(sim, 3, key, "old");
	sim->nodes[3].is_frozen = true;

	struct sim_call *put = start_put(sim, 2, key, "new");

	sim_submit(sim, 2, (struct tfs_request){ TFS_GET, .key = key, .space = TENSORFS_GPU(0) },
		   NULL);
	sim_talk(sim);
	sim->view.number++;
	sim_settle(sim);
	sim->nodes[3].is_frozen = false;
	sim_settle(sim);
	assert_status(put, 0);
	assert_read(sim_peek(sim, 0, key), "new");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		sim_test(keys_and_waiters_follow_their_homes_to_a_joiner),
		sim_test(new_home_answers_only_when_everyone_has_announced),
		sim_test(exchange_goes_on_without_the_lead),
		sim_test(copy_outlives_its_publisher),
		sim_test(key_that_only_an_ended_node_held_is_stale_until_published_again),
		sim_test(restarted_node_reports_a_key_that_it_both_held_and_homed),
		sim_test(frozen_holder_is_down_and_then_comes_back_with_its_tensors),
		sim_test(node_that_was_away_brings_no_old_value_back),
		sim_test(home_that_is_back_hides_an_old_value_until_it_has_heard_all),
		sim_test(home_that_is_back_then_serves_a_value_that_nobody_replaced),
		sim_test(key_that_was_unlinked_while_its_publisher_was_away_stays_so),
		sim_test(silent_home_fails_its_waiters_after_the_grace),
		sim_test(fetch_from_a_crashed_holder_moves_on_to_another),
		sim_test(replace_that_a_view_cuts_short_never_shows_the_key_as_absent),
		sim_test(two_publishes_that_a_view_cuts_short_leave_one_value),
		sim_test(reading_ones_own_value_during_a_view_change_does_not_lose_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
