/* Each check of the simulation can fail: one history passes, and breaks it once it is sabotaged. */
#include "tests/fs/rendezvous/sim.h"

#define HOME 3

typedef bool tamper_fn(struct tfs_message *message);

static void replace_and_read(struct sim *sim)
{
	const char *key = sim_key_at(sim, HOME);

	sim_put(sim, 1, key, "old");
	sim_put(sim, 1, key, "new");
	sim_peek(sim, 2, key);
}

static void replace_under_a_waiter(struct sim *sim)
{
	const char *key = sim_key_at(sim, HOME);

	sim_put(sim, 1, key, "old");
	sim_ask(sim, 1, TFS_UNLINK, key);
	sim_ask(sim, 2, TFS_GET, key);
	sim_put(sim, 1, key, "new");
}

static void send_and_receive_two(struct sim *sim)
{
	sim_put(sim, 1, SIM_EDGE, "old");
	sim_put(sim, 1, SIM_EDGE, "new");
	sim_ask(sim, 2, TFS_TAKE, SIM_EDGE);
	sim_ask(sim, 2, TFS_TAKE, SIM_EDGE);
}

static void race_to_create(struct sim *sim)
{
	struct tfs_request create = { TFS_PUBLISH, TENSORFS_EXCLUSIVE,
				      .key = sim_key_at(sim, HOME) };

	sim_submit(sim, 1, create, "one");
	sim_do(sim, 2, create, "two");
}

static void count_to_two(struct sim *sim)
{
	sim_add_one(sim, 0, "count", 1);
	sim_add_one(sim, 0, "count", 1);
	sim_settle(sim);
}

static bool swallow_replies(struct tfs_message *message)
{
	return message->type != TFS_MSG_REPLY;
}

static bool forge_bytes(struct tfs_message *message)
{
	if (message->type == TFS_MSG_REPLY && message->data.size)
		message->data = unit_bytes("bad");
	return true;
}

static bool repeat_old_bytes(struct tfs_message *message)
{
	if (message->type == TFS_MSG_REPLY && message->data.size)
		message->data = unit_bytes("old");
	return true;
}

static bool ask_for_another_key(struct tfs_message *message)
{
	if (message->type == TFS_MSG_WANT)
		message->key = "another";
	return true;
}

static bool forget_exclusiveness(struct tfs_message *message)
{
	message->flags &= ~(uint64_t)TFS_MF_EXCLUSIVE;
	return true;
}

static bool add_nothing(struct tfs_message *message)
{
	static bool is_second;

	if (message->type == TFS_MSG_UPDATE && !(is_second = !is_second))
		message->operand = unit_bytes("0");
	return true;
}

static bool add_twice(struct tfs_message *message)
{
	if (message->type == TFS_MSG_UPDATE)
		message->operand = unit_bytes("2");
	return true;
}

static bool swallow_drops(struct tfs_message *message)
{
	return message->type != TFS_MSG_DROP;
}

static unsigned breaches_of(void (*history)(struct sim *), tamper_fn *tamper)
{
	struct sim *sim = sim_create(4);

	sim->expects_breaches = true;
	sim->tamper = tamper;
	history(sim);
	sim_advance(sim, SIM_TIMEOUT_MS);
	sim_check_history(sim, false);
	sim_check_leaks(sim);

	unsigned breaches = sim->breaches;

	sim_destroy(sim);
	return breaches;
}

static void expect_breach(void (*history)(struct sim *), tamper_fn *tamper,
			  enum sim_promise promise)
{
	assert_int_equal(breaches_of(history, NULL), 0);
	assert_int_equal(breaches_of(history, tamper), promise);
}

static void a_request_that_never_ends_is_caught(void **state)
{
	expect_breach(race_to_create, swallow_replies, SIM_COMPLETES_ONCE);
}

static void a_request_that_ends_twice_is_caught(void **state)
{
	struct sim *sim = *state;
	struct sim_call *call = sim_put(sim, 1, "key", "value");

	sim->expects_breaches = true;
	call->request.done(&call->request, &(struct tfs_outcome){ .why = "" });
	assert_int_equal(sim->breaches, SIM_COMPLETES_ONCE);
}

static void bytes_that_nobody_published_are_caught(void **state)
{
	expect_breach(replace_under_a_waiter, forge_bytes, SIM_READS_WHAT_WAS_PUBLISHED);
}

static void a_value_that_comes_back_is_caught(void **state)
{
	expect_breach(replace_under_a_waiter, repeat_old_bytes, SIM_NEVER_COMES_BACK);
}

static void a_missed_value_is_caught(void **state)
{
	expect_breach(replace_and_read, ask_for_another_key, SIM_NEVER_MISSES);
}

static void a_second_delivery_is_caught(void **state)
{
	expect_breach(send_and_receive_two, repeat_old_bytes, SIM_DELIVERS_ONCE);
}

static void a_second_winner_is_caught(void **state)
{
	expect_breach(race_to_create, forget_exclusiveness, SIM_HAS_ONE_WINNER);
}

static void a_lost_add_is_caught(void **state)
{
	expect_breach(count_to_two, add_nothing, SIM_COUNTS_ONCE);
}

static void a_repeated_add_is_caught(void **state)
{
	expect_breach(count_to_two, add_twice, SIM_COUNTS_ONCE);
}

static void a_stray_copy_is_caught(void **state)
{
	expect_breach(race_to_create, swallow_drops, SIM_LEAKS_NOTHING);
}

static void a_stray_reference_is_caught(void **state)
{
	struct sim *sim = *state;
	struct tfs_block *block = sim_block_ref(sim_put(sim, 1, "key", "value")->request.block);

	sim->expects_breaches = true;
	sim_check_leaks(sim);
	assert_int_equal(sim->breaches, SIM_LEAKS_NOTHING);
	sim_block_unref(block);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_request_that_never_ends_is_caught),
		sim_test(a_request_that_ends_twice_is_caught),
		cmocka_unit_test(bytes_that_nobody_published_are_caught),
		cmocka_unit_test(a_value_that_comes_back_is_caught),
		cmocka_unit_test(a_missed_value_is_caught),
		cmocka_unit_test(a_second_delivery_is_caught),
		cmocka_unit_test(a_second_winner_is_caught),
		cmocka_unit_test(a_lost_add_is_caught),
		cmocka_unit_test(a_repeated_add_is_caught),
		cmocka_unit_test(a_stray_copy_is_caught),
		sim_test(a_stray_reference_is_caught),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
