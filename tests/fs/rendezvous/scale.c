/* What a publish and a get cost does not depend on the size of the cluster. */
#include "tests/fs/rendezvous/sim.h"

#define PUBLISHER 1
#define READER 2

enum {
	PUBLISH,
	GET,
	REPLACE,
	EARLY_GET,
	SEND,
	RECEIVE,
	OPERATIONS
};

static uint64_t cost_of(struct sim *sim, size_t node, enum tfs_verb verb, const char *key)
{
	uint64_t before = sim->messages;
	struct tfs_request request = { verb, .key = key };

	assert_status(sim_do(sim, node, request, verb == TFS_PUBLISH ? "value" : NULL), 0);
	return sim->messages - before;
}

/* In a large cluster, not every node has a shard. */
static const char *key_at_third_node(struct sim *sim)
{
	size_t home = READER + 1;

	while (!sim_is_a_home(sim, home))
		home++;
	return sim_key_at(sim, home);
}

static void measure(struct sim *sim, uint64_t costs[OPERATIONS])
{
	const char *key = key_at_third_node(sim);

	costs[PUBLISH] = cost_of(sim, PUBLISHER, TFS_PUBLISH, key);
	costs[GET] = cost_of(sim, READER, TFS_GET, key);
	costs[REPLACE] = cost_of(sim, PUBLISHER, TFS_PUBLISH, key);
	cost_of(sim, PUBLISHER, TFS_UNLINK, key);

	uint64_t before = sim->messages;
	struct sim_call *early = sim_ask(sim, READER, TFS_GET, key);

	sim_put(sim, PUBLISHER, key, "late");
	assert_read(early, "late");
	costs[EARLY_GET] = sim->messages - before;
	cost_of(sim, PUBLISHER, TFS_UNLINK, key);
	costs[SEND] = cost_of(sim, PUBLISHER, TFS_PUBLISH, SIM_EDGE);
	costs[RECEIVE] = cost_of(sim, READER, TFS_TAKE, SIM_EDGE);
}

/* Inline and bulky. The first use of a step tells every node of it, once, and is not counted. */
static void measure_cluster(size_t size, uint64_t costs[2][OPERATIONS])
{
	struct sim *sim = sim_create(size);

	sim_put(sim, PUBLISHER, "first", "value");
	measure(sim, costs[0]);
	sim->is_bulky = true;
	measure(sim, costs[1]);
	sim_destroy(sim);
}

static void messages_do_not_grow_with_the_cluster(void **state)
{
	static const size_t sizes[] = { 100, SIM_LARGE };
	uint64_t small[2][OPERATIONS], large[2][OPERATIONS];

	measure_cluster(4, small);
	assert_int_equal(small[0][PUBLISH], 2);
	assert_in_range(small[0][GET], 2, 3);
	for (size_t i = 0; i < TFS_COUNT(sizes); i++) {
		measure_cluster(sizes[i], large);
		assert_memory_equal(large, small, sizeof(small));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(
		messages_do_not_grow_with_the_cluster) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
