/* Locks: their ranges, their order, and what view changes and failures do to them. */
#include "tests/fs/rendezvous/sim.h"

#define WHOLE(mode) ((struct tfs_lock){ 0, INT64_MAX, mode })

/* Each node is one owner, whose claim is its number plus one. */
static struct sim_call *start_lock(struct sim *sim, size_t node, const char *key,
				   struct tfs_lock lock, uint32_t flags)
{
	return sim_submit(sim, node,
			  (struct tfs_request){ TFS_LOCK, flags, .key = key, .claim = node + 1,
						.lock = lock },
			  NULL);
}

static struct sim_call *lock(struct sim *sim, size_t node, const char *key, enum tfs_lock_mode mode)
{
	struct sim_call *call = start_lock(sim, node, key, WHOLE(mode), 0);

	sim_settle(sim);
	return call;
}

static bool holds(const struct sim *sim, size_t node)
{
	return tfs_core_locks(sim->nodes[node].core, node + 1);
}

static void ranges_split_and_join_as_single_bytes_would(void **state)
{
	enum tfs_lock_mode bytes[16] = { 0 };
	struct tfs_locks locks = { 0 };
	unsigned seed = 1;

	for (int round = 0; round < 5000; round++) {
		uint64_t a = (uint64_t)rand_r(&seed) % 16, b = (uint64_t)rand_r(&seed) % 16;
		struct tfs_lock change = { tfs_min(a, b), tfs_max(a, b),
					   rand_r(&seed) % TFS_LOCK_MODES };
		size_t runs = 0;

		tfs_locks_apply(&locks, change);
		for (uint64_t i = change.first; i <= change.last; i++)
			bytes[i] = change.mode;
		for (uint64_t i = 0; i < TFS_COUNT(bytes); i++) {
			struct tfs_lock probe = tfs_lock_at(i, TFS_LOCK_EXCLUSIVE);
			const struct tfs_lock *found = tfs_locks_find_conflict(&locks, &probe);

			assert_int_equal(found ? found->mode : TFS_UNLOCKED, bytes[i]);
			runs += bytes[i] && (!i || bytes[i - 1] != bytes[i]);
		}
		assert_int_equal(locks.count, runs);
	}
	tfs_locks_finish(&locks);
}

static void waiters_get_it_in_order(void **state)
{
	struct sim *sim = *state;

	assert_status(lock(sim, 0, "k", TFS_LOCK_EXCLUSIVE), 0);

	struct sim_call *first = lock(sim, 2, "k", TFS_LOCK_EXCLUSIVE),
			*second = lock(sim, 1, "k", TFS_LOCK_SHARED),
			*third = lock(sim, 3, "k", TFS_LOCK_SHARED);

	lock(sim, 0, "k", TFS_UNLOCKED);
	assert_status(first, 0);
	assert_status(second, SIM_WAITING);
	lock(sim, 2, "k", TFS_LOCK_SHARED);
	assert_status(second, 0);
	assert_status(third, 0);
}

static void wait_ends_with_the_name_of_the_holder(void **state)
{
	struct sim *sim = *state;

	lock(sim, 1, "k", TFS_LOCK_SHARED);

	struct sim_call *waiter = lock(sim, 2, "k", TFS_LOCK_EXCLUSIVE);

	sim_advance(sim, SIM_TIMEOUT_MS + 10);
	assert_status(waiter, -ETIMEDOUT);
	assert_non_null(strstr(waiter->why, "on node n1"));
}

static void lock_outlives_its_home(void **state)
{
	struct sim *sim = *state;
	const char *key = sim_key_at(sim, 1);

	lock(sim, 2, key, TFS_LOCK_EXCLUSIVE);

	struct sim_call *waiter = lock(sim, 3, key, TFS_LOCK_EXCLUSIVE);

	sim_start(sim, 1);
	sim_settle(sim);
	assert_status(waiter, SIM_WAITING);
	lock(sim, 2, key, TFS_UNLOCKED);
	assert_status(waiter, 0);
}

static void new_home_waits_to_hear_from_a_holder_that_it_cannot_reach(void **state)
{
	struct sim *sim = *state;
	const char *key = sim_key_at(sim, 1);

	lock(sim, 2, key, TFS_LOCK_EXCLUSIVE);
	sim_set_cut(sim, 1, 2, true);
	sim_start(sim, 4);

	struct sim_call *waiter = lock(sim, 3, key, TFS_LOCK_EXCLUSIVE);

	assert_status(waiter, SIM_WAITING);
	sim_set_cut(sim, 1, 2, false);
	sim_settle(sim);
	assert_status(waiter, SIM_WAITING);
	assert_true(holds(sim, 2));
}

static void lock_goes_with_a_lead_that_no_view_replaces(void **state)
{
	struct sim *sim = *state;

	lock(sim, 0, "k", TFS_LOCK_EXCLUSIVE);

	struct sim_call *waiter = lock(sim, 2, "k", TFS_LOCK_EXCLUSIVE);

	sim_crash(sim, 0);
	sim_set_reachable(sim, 0, false);
	sim_advance(sim, SIM_GRACE_MS + 10);
	assert_status(waiter, 0);
}

static void holder_that_was_away_cannot_publish_under_its_lock(void **state)
{
	struct sim *sim = *state;

	lock(sim, 1, "k", TFS_LOCK_EXCLUSIVE);
	sim_set_away(sim, 1, true);
	assert_status(lock(sim, 2, "k", TFS_LOCK_EXCLUSIVE), 0);
	sim_put(sim, 2, "k", "new");
	lock(sim, 2, "k", TFS_UNLOCKED);
	sim_set_away(sim, 1, false);
	sim_settle(sim);
	assert_false(holds(sim, 1));
	assert_status(sim_do(sim, 1,
			     (struct tfs_request){ TFS_PUBLISH, .key = "k", .if_locked_by = 2 },
			     "old"),
		      -EIO);
	assert_read(sim_peek(sim, 3, "k"), "new");
}

/* A node is inside from its grant until it asks to unlock. */
static void act(struct sim *sim, size_t node, struct sim_call **last, bool cancels)
{
	if (*last && (*last)->status == SIM_WAITING) {
		if (cancels && (*last)->request.lock.mode)
			sim_cancel(*last);
		return;
	}
	*last = start_lock(sim, node, "k",
			   WHOLE(holds(sim, node) ? TFS_UNLOCKED : TFS_LOCK_EXCLUSIVE), 0);
}

static size_t run_seed(unsigned seed)
{
	struct sim *sim = sim_create(4);
	struct sim_call *last[4] = { 0 };
	size_t turns_inside = 0;

	for (int turn = 0; turn < 1500; turn++) {
		size_t node = (size_t)rand_r(&seed) % 4, inside = 0;
		int choice = rand_r(&seed) % 100;

		if (choice < 20)
			act(sim, node, &last[node], choice < 3);
		else if (choice == 20)
			sim_start(sim, 4);
		else if (choice < 35)
			sim_show_view(sim, (size_t)rand_r(&seed) % 5);
		else
			sim_deliver_any(sim, (size_t)rand_r(&seed) % 5, (size_t)rand_r(&seed) % 2);
		for (size_t i = 0; i < 5; i++)
			sim_run(sim, i);
		for (size_t i = 0; i < 4; i++)
			inside += holds(sim, i) && last[i]->request.lock.mode;
		assert_in_range(inside, 0, 1);
		turns_inside += inside;
	}

	/* No lock is left at the home that its owner does not know of. */
	for (size_t i = 0; i < 4; i++)
		if (last[i] && last[i]->request.lock.mode)
			sim_cancel(last[i]);
	sim_settle(sim);
	for (size_t i = 0; i < 4; i++)
		if (holds(sim, i))
			lock(sim, i, "k", TFS_UNLOCKED);
	assert_status(lock(sim, 1, "k", TFS_LOCK_EXCLUSIVE), 0);
	sim_destroy(sim);
	return turns_inside;
}

static void one_node_is_inside_through_delays_cancels_and_views(void **state)
{
	size_t turns_inside = 0;

	for (unsigned seed = 0; seed < 300; seed++)
		turns_inside += run_seed(seed);
	assert_true(turns_inside > 1000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ranges_split_and_join_as_single_bytes_would),
		sim_test(waiters_get_it_in_order),
		sim_test(wait_ends_with_the_name_of_the_holder),
		sim_test(lock_outlives_its_home),
		sim_test(new_home_waits_to_hear_from_a_holder_that_it_cannot_reach),
		sim_test(lock_goes_with_a_lead_that_no_view_replaces),
		sim_test(holder_that_was_away_cannot_publish_under_its_lock),
		cmocka_unit_test(one_node_is_inside_through_delays_cancels_and_views),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
