/* Edge keys: queues from one task to another. */
#include "tensor/edge.h"
#include "tests/fs/rendezvous/sim.h"

#define SOURCE 1
#define TARGET 2

static struct sim_call *send_value(struct sim *sim, const char *value)
{
	return sim_put(sim, SOURCE, SIM_EDGE, value);
}

static struct sim_call *receive(struct sim *sim)
{
	return sim_ask(sim, TARGET, TFS_TAKE, SIM_EDGE);
}

static bool hold_back(struct tfs_request *request, struct tfs_block *block)
{
	return false;
}

/* It has the bytes, and has not taken the value yet. */
static struct sim_call *start_receiving(struct sim *sim)
{
	return sim_do(sim, TARGET,
		      (struct tfs_request){ TFS_TAKE, .key = SIM_EDGE, .may_commit = hold_back },
		      NULL);
}

static void sends_line_up_and_each_receive_takes_one(void **state)
{
	struct sim *sim = *state;

	send_value(sim, "1");
	send_value(sim, "2");
	assert_read(receive(sim), "1");
	send_value(sim, "3");
	assert_read(receive(sim), "2");
	assert_read(receive(sim), "3");
	assert_status(receive(sim), SIM_WAITING);
	assert_int_equal(sim->blocks, 0);
}

static void receivers_are_served_in_order_of_arrival(void **state)
{
	struct sim *sim = *state;
	struct sim_call *first = receive(sim), *second = receive(sim);

	send_value(sim, "1");
	assert_read(first, "1");
	assert_status(second, SIM_WAITING);
	send_value(sim, "2");
	assert_read(second, "2");
}

static void looking_consumes_nothing_and_unlink_takes_the_head(void **state)
{
	struct sim *sim = *state;

	send_value(sim, "1");
	send_value(sim, "2");
	assert_read(sim_peek(sim, 3, SIM_EDGE), "1");
	assert_read(sim_peek(sim, 3, SIM_EDGE), "1");
	assert_status(sim_ask(sim, 3, TFS_UNLINK, SIM_EDGE), 0);
	assert_read(receive(sim), "2");
}

static void cancelled_receiver_leaves_its_value_for_the_next(void **state)
{
	struct sim *sim = *state;

	send_value(sim, "abc");

	struct sim_call *first = start_receiving(sim), *second = receive(sim);

	assert_status(second, SIM_WAITING);
	sim_cancel(first);
	sim_settle(sim);
	assert_status(first, -EINTR);
	assert_read(second, "abc");
}

static void cancel_comes_too_late_for_a_commit(void **state)
{
	struct sim *sim = *state;

	send_value(sim, "abc");

	struct sim_call *take = start_receiving(sim);

	tfs_core_commit(&take->request);
	sim_cancel(take);
	sim_settle(sim);
	assert_read(take, "abc");
}

static void cancel_is_remembered_when_the_source_ends_during_a_commit(void **state)
{
	struct sim *sim = *state;

	send_value(sim, "abc");

	struct sim_call *take = start_receiving(sim);

	tfs_core_commit(&take->request);
	sim_cancel(take);
	sim_start(sim, SOURCE);
	sim_settle(sim);
	assert_status(take, -EINTR);
}

static void value_outlives_a_receiver_that_crashes(void **state)
{
	struct sim *sim = *state;

	send_value(sim, "abc");
	start_receiving(sim);
	sim_start(sim, TARGET);
	assert_read(receive(sim), "abc");
}

static void dead_tensor_is_delivered_like_any_other(void **state)
{
	struct sim *sim = *state;
	struct tfs_meta meta = { .desc.flags = TENSORFS_DEAD };

	sim_do(sim, SOURCE, (struct tfs_request){ TFS_PUBLISH, .key = SIM_EDGE, .meta = &meta },
	       "");
	send_value(sim, "alive");
	assert_int_equal(receive(sim)->meta.desc.flags, TENSORFS_DEAD);
	assert_read(receive(sim), "alive");
}

static void equivalent_spellings_meet_and_land_on_the_target_device(void **state)
{
	struct sim *sim = *state;

	sim_put(sim, SOURCE, "/job:worker/task:1;*;/job:worker/task:2/gpu:0;x;0:0", "abc");

	struct sim_call *take = sim_ask(
		sim, TARGET, TFS_TAKE,
		"job:worker/replica:0/task:1/device:CPU:0;*;/job:worker/task:2/device:GPU:0;x;0:0");

	assert_read(take, "abc");
	assert_int_equal(take->space, TENSORFS_GPU(0));
}

static void each_end_belongs_to_its_task(void **state)
{
	struct sim *sim = *state;
	struct sim_call *stray = sim_put(sim, 3, SIM_EDGE, "abc");

	assert_status(stray, -EINVAL);
	assert_contains(stray->why, "--task worker:1");
	assert_status(sim_ask(sim, 3, TFS_TAKE, SIM_EDGE), -EINVAL);
}

static void restart_makes_a_named_incarnation_stale_but_not_a_star(void **state)
{
	struct sim *sim = *state;
	char key[TFS_KEY_MAX + 1];

	tfs_edge_spell(SIM_EDGE, sim->nodes[SOURCE].incarnation, key);
	send_value(sim, "before");
	assert_read(sim_ask(sim, TARGET, TFS_TAKE, key), "before");

	struct sim_call *named = sim_ask(sim, TARGET, TFS_TAKE, key), *any = receive(sim);

	sim_start(sim, SOURCE);
	assert_status(sim_put(sim, SOURCE, key, "stale"), -ESTALE);
	send_value(sim, "after");
	assert_status(named, -ESTALE);
	assert_read(any, "after");
}

static void receiver_waits_for_a_source_that_has_not_joined(void **state)
{
	static const char key[] = "/job:worker/task:4;*;/job:worker/task:2;x;0:0";
	struct sim *sim = *state;
	struct sim_call *take = sim_ask(sim, TARGET, TFS_TAKE, key);

	assert_status(sim_peek(sim, TARGET, key), -ENOENT);
	sim_start(sim, 4);
	sim_put(sim, 4, key, "abc");
	assert_read(take, "abc");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		sim_test(sends_line_up_and_each_receive_takes_one),
		sim_test(receivers_are_served_in_order_of_arrival),
		sim_test(looking_consumes_nothing_and_unlink_takes_the_head),
		sim_test(cancelled_receiver_leaves_its_value_for_the_next),
		sim_test(cancel_comes_too_late_for_a_commit),
		sim_test(cancel_is_remembered_when_the_source_ends_during_a_commit),
		sim_test(value_outlives_a_receiver_that_crashes),
		sim_test(dead_tensor_is_delivered_like_any_other),
		sim_test(equivalent_spellings_meet_and_land_on_the_target_device),
		sim_test(each_end_belongs_to_its_task),
		sim_test(restart_makes_a_named_incarnation_stale_but_not_a_star),
		sim_test(receiver_waits_for_a_source_that_has_not_joined),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
