/* Plain keys in a cluster whose members stay as they are. */
#include "fs/rendezvous/core.h"
#include "tests/fs/rendezvous/sim.h"

static struct sim_call *claim(struct sim *sim, size_t node, uint32_t flags)
{
	uint64_t id = tfs_core_new_id(sim->nodes[node].core);

	return sim_do(sim, node, (struct tfs_request){ TFS_CLAIM, flags, .key = "w", .claim = id },
		      NULL);
}

static void reader_and_writer_meet_in_either_order(void **state)
{
	struct sim *sim = *state;
	struct sim_call *early = sim_ask(sim, 2, TFS_GET, "w");

	assert_status(early, SIM_WAITING);
	assert_status(sim_peek(sim, 3, "w"), -ENOENT);
	assert_status(sim_put(sim, 1, "w", "abc"), 0);
	assert_read(early, "abc");
	assert_read(sim_ask(sim, 3, TFS_GET, "w"), "abc");
	assert_int_equal(early->meta.owner, sim->nodes[1].incarnation);
}

static void small_values_ride_in_messages_and_large_ones_are_pulled(void **state)
{
	struct sim *sim = *state;
	const char *key = sim_key_at(sim, 1);

	sim_put(sim, 1, key, "small");
	assert_int_equal(sim_peek(sim, 2, key)->transport, TENSORFS_VIA_INLINE);
	sim->is_bulky = true;
	sim_put(sim, 1, key, "large");
	assert_int_equal(sim_peek(sim, 2, key)->transport, TENSORFS_VIA_TCP);
	assert_int_equal(sim_peek(sim, 1, key)->transport, TENSORFS_VIA_LOCAL);
}

static void readers_on_one_node_share_one_fetch(void **state)
{
	struct sim *sim = *state;
	struct sim_call *first = sim_ask(sim, 2, TFS_GET, "w");
	struct sim_call *second = sim_ask(sim, 2, TFS_GET, "w");

	sim->is_bulky = true;
	sim_put(sim, 1, "w", "abc");
	assert_read(first, "abc");
	assert_read(second, "abc");
	assert_read(sim_peek(sim, 2, "w"), "abc");
	assert_int_equal(sim->nodes[2].fetches_started, 1);
}

static void second_space_is_filled_from_the_first(void **state)
{
	struct sim *sim = *state;
	struct tfs_request get = { TFS_GET, .key = "w", .space = TENSORFS_GPU(0) };

	sim_put(sim, 1, "w", "abc");
	sim_peek(sim, 2, "w");

	struct sim_call *on_gpu = sim_do(sim, 2, get, NULL);

	assert_read(on_gpu, "abc");
	assert_int_equal(on_gpu->space, TENSORFS_GPU(0));
	assert_int_equal(on_gpu->transport, TENSORFS_VIA_COPY);
	get.space = TENSORFS_GPU(1);
	assert_status(sim_do(sim, 2, get, NULL), -ENODEV);
}

static void replace_and_unlink_drop_every_copy(void **state)
{
	struct sim *sim = *state;

	sim_put(sim, 1, "w", "old");
	sim_peek(sim, 2, "w");
	sim_put(sim, 3, "w", "new");
	assert_int_equal(sim->blocks, 1);
	assert_read(sim_peek(sim, 2, "w"), "new");
	assert_status(sim_ask(sim, 0, TFS_UNLINK, "w"), 0);
	assert_int_equal(sim->blocks, 0);
	assert_status(sim_peek(sim, 2, "w"), -ENOENT);
	assert_status(sim_ask(sim, 0, TFS_UNLINK, "w"), -ENOENT);
}

static void replace_finishes_only_when_the_holders_have_heard(void **state)
{
	struct sim *sim = *state;
	const char *key = sim_key_at(sim, 1);

	sim_put(sim, 2, key, "old");
	sim->nodes[2].is_frozen = true;

	struct sim_call *replace = sim_put(sim, 3, key, "new");

	assert_status(replace, SIM_WAITING);
	sim->nodes[2].is_frozen = false;
	sim_settle(sim);
	assert_status(replace, 0);
}

static void publish_waits_for_an_unlink_that_is_not_finished(void **state)
{
	struct sim *sim = *state;
	const char *key = sim_key_at(sim, 1);

	sim_put(sim, 2, key, "old");
	sim->nodes[2].is_frozen = true;
	sim_ask(sim, 0, TFS_UNLINK, key);

	struct sim_call *publish = sim_put(sim, 3, key, "new");

	assert_status(publish, SIM_WAITING);
	sim->nodes[2].is_frozen = false;
	sim_settle(sim);
	assert_status(publish, 0);
	assert_read(sim_peek(sim, 2, key), "new");
}

static void fetch_of_a_replaced_value_moves_on_to_the_new_one(void **state)
{
	struct sim *sim = *state;

	sim->is_bulky = true;
	sim_put(sim, 1, "w", "old");

	struct sim_call *get =
		sim_submit(sim, 2, (struct tfs_request){ TFS_GET, .key = "w" }, NULL);

	sim_talk(sim);
	sim_submit(sim, 3, (struct tfs_request){ TFS_PUBLISH, .key = "w" }, "new");
	sim_settle(sim);
	sim_advance(sim, 1);
	assert_read(get, "new");
}

static void only_one_take_gets_a_plain_value(void **state)
{
	struct sim *sim = *state;
	struct sim_call *a = sim_ask(sim, 2, TFS_TAKE, "w"), *b = sim_ask(sim, 3, TFS_TAKE, "w");

	sim_put(sim, 1, "w", "abc");
	sim_advance(sim, 1);
	assert_read(a->status ? b : a, "abc");
	assert_status(a->status ? a : b, SIM_WAITING);
	assert_int_equal(sim->blocks, 0);
}

static void wait_ends_at_its_timeout(void **state)
{
	struct sim *sim = *state;
	struct sim_call *usual = sim_ask(sim, 2, TFS_GET, "w");
	struct sim_call *brief = sim_do(
		sim, 2, (struct tfs_request){ TFS_GET, .key = "w", .timeout_ms = 500 }, NULL);

	sim_advance(sim, 499);
	assert_status(brief, SIM_WAITING);
	sim_advance(sim, 1);
	assert_status(brief, -ETIMEDOUT);
	assert_contains(brief->why, "step 7, key 'w', on node n2");
	assert_status(usual, SIM_WAITING);
	sim_advance(sim, SIM_TIMEOUT_MS - 500);
	assert_status(usual, -ETIMEDOUT);
	for (size_t node = 0; node < 4; node++)
		assert_int_equal(sim_counts(sim, node).steps, 0);
}

static void cancelling_ends_only_that_wait(void **state)
{
	struct sim *sim = *state;
	struct tfs_request get = { TFS_GET, .key = "w" };

	sim->is_bulky = true;
	sim_put(sim, 1, "w", "abc");

	struct sim_call *first = sim_submit(sim, 2, get, NULL);
	struct sim_call *second = sim_submit(sim, 2, get, NULL);
	struct sim_call *alone = sim_submit(sim, 3, get, NULL);

	sim_talk(sim);
	sim_cancel(first);
	sim_cancel(alone);
	assert_status(first, SIM_WAITING);
	sim_settle(sim);
	assert_status(first, -EINTR);
	assert_status(alone, -EINTR);
	assert_read(second, "abc");
	assert_int_equal(sim_counts(sim, 3).copies, 0);
}

static void value_goes_when_its_time_is_up(void **state)
{
	struct sim *sim = *state;
	struct tfs_meta meta = { .ttl_ms = 300 };

	sim_do(sim, 1, (struct tfs_request){ TFS_PUBLISH, .key = "w", .meta = &meta }, "abc");
	sim_advance(sim, 100);
	assert_int_equal(sim_peek(sim, 2, "w")->meta.ttl_ms, 200);
	sim_start(sim, 4);
	sim_settle(sim);
	sim_advance(sim, 199);
	assert_read(sim_peek(sim, 3, "w"), "abc");
	sim_advance(sim, 1);
	assert_status(sim_peek(sim, 3, "w"), -ENOENT);
	assert_int_equal(sim->blocks, 0);
}

static void homes_spread_over_all_but_the_lead(void **state)
{
	struct sim *sim = sim_create_with(4, TFS_SHARDS, TFS_EFFORT_PER_RUN);
	char key[16];

	for (unsigned i = 0; i < 300; i++) {
		snprintf(key, sizeof(key), "k%u", i);
		sim_put(sim, 0, key, "abc");
	}
	assert_int_equal(sim_counts(sim, 0).homed, 0);
	for (size_t node = 1; node < 4; node++)
		assert_in_range(sim_counts(sim, node).homed, 70, 130);
	sim_destroy(sim);
}

static void lone_lead_is_its_own_home(void **state)
{
	struct sim *sim = sim_create(1);

	sim_put(sim, 0, "w", "abc");
	assert_read(sim_peek(sim, 0, "w"), "abc");
	sim_destroy(sim);
}

static void reader_becomes_a_holder_and_stat_moves_nothing(void **state)
{
	struct sim *sim = *state;

	assert_status(sim_ask(sim, 3, TFS_STAT, "w"), -ENOENT);
	sim_put(sim, 1, "w", "abc");
	assert_int_equal(sim_ask(sim, 3, TFS_STAT, "w")->holder_count, 1);
	sim_peek(sim, 2, "w");
	assert_int_equal(sim_ask(sim, 3, TFS_STAT, "w")->holder_count, 2);
	assert_int_equal(sim->nodes[3].fetches_started, 0);
}

static void eviction_takes_the_least_recent_spare_and_never_an_original(void **state)
{
	struct sim *sim = *state;

	sim_put(sim, 1, "a", "1");
	sim_put(sim, 1, "b", "2");
	sim_peek(sim, 2, "a");
	sim_peek(sim, 2, "b");
	sim_peek(sim, 2, "a");
	assert_false(tfs_core_evict(sim->nodes[1].core, TENSORFS_HOST));
	assert_true(tfs_core_evict(sim->nodes[2].core, TENSORFS_HOST));
	sim_settle(sim);
	assert_int_equal(sim_ask(sim, 0, TFS_STAT, "a")->holder_count, 2);
	assert_int_equal(sim_ask(sim, 0, TFS_STAT, "b")->holder_count, 1);
	assert_read(sim_peek(sim, 2, "b"), "2");
}

static void eviction_spares_a_copy_that_is_in_use_or_the_last(void **state)
{
	struct sim *sim = *state;
	struct tfs_core *core = sim->nodes[2].core;
	uint32_t transport;

	sim_put(sim, 1, "w", "abc");

	uint64_t id = sim_peek(sim, 2, "w")->id;
	struct tfs_block *block =
		sim_block_ref(tfs_core_find_copy(core, id, TENSORFS_HOST, &transport));

	assert_false(tfs_core_evict(core, TENSORFS_HOST));
	sim_block_unref(block);
	sim_start(sim, 1);
	sim_settle(sim);
	assert_false(tfs_core_evict(core, TENSORFS_HOST));
}

static void exclusive_claim_holds_until_it_is_published_or_given_up(void **state)
{
	struct sim *sim = *state;
	struct tfs_request publish = { TFS_PUBLISH, TENSORFS_EXCLUSIVE, .key = "w" };
	struct sim_call *first = claim(sim, 1, TENSORFS_EXCLUSIVE);

	assert_status(first, 0);
	sim_start(sim, 4);
	assert_status(claim(sim, 2, TENSORFS_EXCLUSIVE), -EEXIST);
	assert_status(sim_do(sim, 2, publish, "no"), -EEXIST);
	tfs_core_unclaim(sim->nodes[1].core, first->request.claim);
	sim_settle(sim);
	publish.claim = claim(sim, 2, TENSORFS_EXCLUSIVE)->request.claim;
	assert_status(sim_do(sim, 2, publish, "yes"), 0);
	assert_status(claim(sim, 3, TENSORFS_EXCLUSIVE), -EEXIST);
	assert_read(sim_peek(sim, 3, "w"), "yes");
}

static void one_of_two_exclusive_claims_wins_across_a_view_change(void **state)
{
	struct sim *sim = *state;
	struct sim_call *claims[2];

	for (size_t i = 0; i < TFS_COUNT(claims); i++)
		claims[i] = sim_submit(sim, 2 + i,
				       (struct tfs_request){ TFS_CLAIM, TENSORFS_EXCLUSIVE,
							     .key = sim_key_at(sim, 1),
							     .claim = 1 + i },
				       NULL);
	sim->view.number++;
	sim_settle(sim);
	assert_int_equal(claims[0]->status + claims[1]->status, -EEXIST);
}

static void pending_key_hides_its_old_value(void **state)
{
	struct sim *sim = *state;
	struct tfs_request publish = { TFS_PUBLISH, .key = "w" };

	sim_put(sim, 1, "w", "old");
	publish.claim = claim(sim, 1, TFS_PENDING)->request.claim;

	struct sim_call *get = sim_ask(sim, 2, TFS_GET, "w");

	sim_advance(sim, 5000);
	assert_status(get, SIM_WAITING);
	sim_do(sim, 1, publish, "new");
	assert_read(get, "new");
}

static void discarded_write_uncovers_the_old_value(void **state)
{
	struct sim *sim = *state;

	sim_put(sim, 1, "w", "old");

	uint64_t id = claim(sim, 1, TFS_PENDING)->request.claim;
	struct sim_call *get = sim_ask(sim, 2, TFS_GET, "w");

	tfs_core_unclaim(sim->nodes[1].core, id);
	sim_settle(sim);
	assert_read(get, "old");
}

static void republish_gives_a_new_name_without_moving_bytes(void **state)
{
	struct sim *sim = *state;

	sim_put(sim, 1, "old", "abc");

	struct sim_call *found = sim_ask(sim, 2, TFS_STAT, "old");
	struct tfs_request republish = { TFS_REPUBLISH, .key = "new", .meta = &found->meta,
					 .id = found->id, .holder = found->first_holder };

	assert_status(sim_do(sim, 2, republish, NULL), 0);
	assert_int_equal(sim->blocks, 1);
	sim_ask(sim, 2, TFS_UNLINK, "old");
	assert_read(sim_peek(sim, 3, "new"), "abc");
	assert_status(sim_do(sim, 2, republish, NULL), -ENOENT);
}

static void conditional_change_fails_once_the_value_is_another(void **state)
{
	struct sim *sim = *state;
	uint64_t id = sim_put(sim, 1, "w", "old")->id;
	struct tfs_request publish = { TFS_PUBLISH, .key = "w", .if_id = id };
	struct tfs_request unlink = { TFS_UNLINK, .key = "w", .if_id = id };

	assert_status(sim_do(sim, 2, publish, "new"), 0);
	assert_status(sim_do(sim, 3, publish, "late"), -ENOENT);
	assert_status(sim_do(sim, 3, unlink, NULL), -ENOENT);
	assert_read(sim_peek(sim, 3, "w"), "new");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		sim_test(reader_and_writer_meet_in_either_order),
		sim_test(small_values_ride_in_messages_and_large_ones_are_pulled),
		sim_test(readers_on_one_node_share_one_fetch),
		sim_test(second_space_is_filled_from_the_first),
		sim_test(replace_and_unlink_drop_every_copy),
		sim_test(replace_finishes_only_when_the_holders_have_heard),
		sim_test(publish_waits_for_an_unlink_that_is_not_finished),
		sim_test(fetch_of_a_replaced_value_moves_on_to_the_new_one),
		sim_test(only_one_take_gets_a_plain_value),
		sim_test(wait_ends_at_its_timeout),
		sim_test(cancelling_ends_only_that_wait),
		sim_test(value_goes_when_its_time_is_up),
		cmocka_unit_test(homes_spread_over_all_but_the_lead),
		sim_test(lone_lead_is_its_own_home),
		sim_test(reader_becomes_a_holder_and_stat_moves_nothing),
		sim_test(eviction_takes_the_least_recent_spare_and_never_an_original),
		sim_test(eviction_spares_a_copy_that_is_in_use_or_the_last),
		sim_test(exclusive_claim_holds_until_it_is_published_or_given_up),
		sim_test(one_of_two_exclusive_claims_wins_across_a_view_change),
		sim_test(pending_key_hides_its_old_value),
		sim_test(discarded_write_uncovers_the_old_value),
		sim_test(republish_gives_a_new_name_without_moving_bytes),
		sim_test(conditional_change_fails_once_the_value_is_another),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
