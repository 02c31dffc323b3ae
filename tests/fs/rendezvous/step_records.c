/* Steps: listing, settings, abort and removal. */
#include "tests/fs/rendezvous/sim.h"

static struct sim_call *abort_step(struct sim *sim, size_t node, const char *reason)
{
	return sim_do(sim, node, (struct tfs_request){ TFS_ABORT_STEP, .reason = reason }, NULL);
}

static void set(struct sim *sim, enum tfs_setting setting, uint64_t value)
{
	struct tfs_request request = { TFS_SET_STEP, .setting = setting, .value = value };

	assert_status(sim_do(sim, 3, request, NULL), 0);
}

static struct sim_call *list_steps(struct sim *sim)
{
	return sim_do(sim, 0, (struct tfs_request){ TFS_LIST }, NULL);
}

static void numbered_step_is_listed_while_it_is_in_use(void **state)
{
	struct sim *sim = *state;

	assert_read(list_steps(sim), "");
	sim_put(sim, 1, "w", "abc");
	assert_contains(list_steps(sim)->value, "7 ");
	assert_read(sim_ask(sim, 2, TFS_LIST, NULL), "w ");
	sim_ask(sim, 2, TFS_UNLINK, "w");
	assert_read(list_steps(sim), "");
	sim_ask(sim, 2, TFS_MAKE_STEP, NULL);
	assert_contains(list_steps(sim)->value, "7 ");
}

static void abort_fails_present_and_later_calls_with_the_first_reason(void **state)
{
	struct sim *sim = *state;
	struct sim_call *waiter = sim_ask(sim, 2, TFS_GET, "w");

	assert_status(abort_step(sim, 1, "out of memory"), 0);
	abort_step(sim, 3, "a consequence");
	sim_start(sim, 4);
	sim_settle(sim);
	assert_status(waiter, -ECANCELED);
	assert_contains(waiter->why, "out of memory");
	assert_contains(sim_put(sim, 4, "w", "abc")->why, "out of memory");
	assert_status(sim_ask(sim, 3, TFS_GET, "w"), -ECANCELED);
	assert_status(sim_do(sim, 1, (struct tfs_request){ TFS_PUBLISH, 0, "8", "w" }, "abc"), 0);
}

static void simultaneous_aborts_agree_on_one_reason(void **state)
{
	struct sim *sim = *state;

	sim_submit(sim, 1, (struct tfs_request){ TFS_ABORT_STEP, .reason = "b" }, NULL);
	abort_step(sim, 2, "a");
	for (size_t node = 0; node < 4; node++)
		assert_string_equal(tfs_core_step(sim->nodes[node].core, SIM_STEP)->abort_reason,
				    "a");
}

static void abort_reaches_everyone_though_its_author_crashes_midway(void **state)
{
	struct sim *sim = *state;
	struct sim_call *waiter = sim_ask(sim, 3, TFS_GET, "w");

	sim_submit(sim, 1, (struct tfs_request){ TFS_ABORT_STEP, .reason = "why" }, NULL);
	assert_true(sim_deliver(sim, 1, 0));
	sim_crash(sim, 1);
	sim_remove(sim, 1);
	sim_settle(sim);
	assert_status(waiter, -ECANCELED);
}

static void removal_cancels_waiters_and_frees_the_name(void **state)
{
	struct sim *sim = *state;
	struct sim_call *waiter = sim_ask(sim, 2, TFS_GET, "absent");

	sim_put(sim, 1, "w", "abc");
	sim_peek(sim, 2, "w");
	assert_status(sim_ask(sim, 3, TFS_REMOVE_STEP, NULL), 0);
	assert_status(waiter, -ECANCELED);
	assert_int_equal(sim->blocks, 0);
	abort_step(sim, 1, "why");
	sim_ask(sim, 3, TFS_REMOVE_STEP, NULL);
	sim_put(sim, 1, "w", "afresh");
	assert_read(sim_peek(sim, 2, "w"), "afresh");
}

static void late_publish_cannot_bring_a_removed_step_back(void **state)
{
	struct sim *sim = *state;
	const char *key = sim_key_at(sim, 2);
	struct sim_call *late =
		sim_submit(sim, 1, (struct tfs_request){ TFS_PUBLISH, .key = key }, "abc");

	sim_submit(sim, 3, (struct tfs_request){ TFS_REMOVE_STEP }, NULL);
	assert_true(sim_deliver(sim, 3, 2));
	assert_true(sim_deliver(sim, 1, 2));
	sim_settle(sim);
	assert_status(late, -ECANCELED);
	assert_status(sim_peek(sim, 3, key), -ENOENT);
	assert_int_equal(sim->blocks, 0);
}

static void settings_apply_on_every_node(void **state)
{
	struct sim *sim = *state;

	set(sim, TFS_SETTING_TIMEOUT_MS, 0);
	set(sim, TFS_SETTING_TTL_MS, 200);
	set(sim, TFS_SETTING_SPACE, TENSORFS_GPU(0));
	assert_status(sim_ask(sim, 2, TFS_GET, "w"), -ENOENT);
	sim_put(sim, 1, "w", "abc");
	assert_int_equal(sim_peek(sim, 2, "w")->space, TENSORFS_GPU(0));
	set(sim, TFS_SETTING_TIMEOUT_MS, TFS_UNSET);
	sim_advance(sim, 200);
	assert_status(sim_ask(sim, 2, TFS_GET, "w"), SIM_WAITING);
}

static void bad_names_are_refused(void **state)
{
	struct sim *sim = *state;
	struct tfs_request edge_only = { TFS_GET, TENSORFS_EDGE_ONLY, .key = "plain" };

	assert_status(sim_ask(sim, 1, TFS_GET, ""), -EINVAL);
	assert_status(sim_do(sim, 1, (struct tfs_request){ TFS_GET, 0, "a/b", "w" }, NULL),
		      -EINVAL);
	assert_status(sim_do(sim, 1, edge_only, NULL), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		sim_test(numbered_step_is_listed_while_it_is_in_use),
		sim_test(abort_fails_present_and_later_calls_with_the_first_reason),
		sim_test(simultaneous_aborts_agree_on_one_reason),
		sim_test(abort_reaches_everyone_though_its_author_crashes_midway),
		sim_test(removal_cancels_waiters_and_frees_the_name),
		sim_test(late_publish_cannot_bring_a_removed_step_back),
		sim_test(settings_apply_on_every_node),
		sim_test(bad_names_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
