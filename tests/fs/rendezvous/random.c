/*
 * Random requests, delivery orders, joins, crashes, lost connections and partitions, checked
 * against what users are promised. TENSORFS_TEST_SEED is the first seed, TENSORFS_TEST_SEEDS is how
 * many to try, and TENSORFS_TEST_NODES is the cluster's size, which is otherwise 3 to 6.
 * TENSORFS_TEST_TRACE shows every event.
 */
#include <inttypes.h>

#include "common/text.h"
#include "tests/fs/rendezvous/sim.h"

#define EVENTS 1500
#define DEFAULT_SEEDS 1000
#define MINORITY_MAX 16

/* A view costs the square of the cluster's size, so large ones get only a few. */
#define LARGE_FROM 50
#define LARGE_MEMBER_CHANGES 2
#define LARGE_CUTS 2
#define LARGE_SEED 7

static const char *const steps[] = { SIM_STEP, "named" };
static const char *const plain_keys[] = { "a", "b" };

struct run {
	struct sim *sim;
	uint64_t random;
	bool has_crashes, has_cuts, has_counters;
	bool has_cache; /* SIM_STEP is one */
	uint32_t counter_copies;
	bool is_mending;  /* since a crash, its copies may not have been made again */
	uint64_t *served; /* by node: the incarnation that has been synced, and so takes requests */
	size_t member_changes_left, cuts_left;

	/* One cut at a time: between `first` and `last`, or around them and all between. */
	enum {
		WHOLE,
		PAIR_CUT,
		MINORITY_CUT
	} network;
	size_t first, last;
	uint64_t cut_since; /* the tick of the first cut that is not healed and settled yet, or 0 */
	uint64_t settled_view; /* the last that settled in a whole network; 0 after a crash or the
				  like */
};

static uint64_t current_seed, current_nodes;
static bool is_under_way;

static size_t pick(struct run *run, size_t bound)
{
	return unit_random(&run->random, bound);
}

static bool takes_requests(struct run *run, size_t node)
{
	const struct sim_node *self = &run->sim->nodes[node];

	if (self->is_up && tfs_core_is_synced(self->core))
		run->served[node] = self->incarnation;
	return self->is_up && run->served[node] == self->incarnation;
}

static void submit(struct run *run, size_t node)
{
	static const enum tfs_verb verbs[] = { TFS_PUBLISH, TFS_PUBLISH, TFS_PUBLISH, TFS_GET,
					       TFS_GET,	    TFS_GET,	 TFS_GET,     TFS_TAKE,
					       TFS_UNLINK,  TFS_STAT,	 TFS_LIST };
	struct tfs_request request = { .verb = verbs[pick(run, TFS_COUNT(verbs))] };
	struct tfs_meta meta = { .copies = pick(run, 3) };
	char value[32];

	request.meta = &meta;
	request.step = steps[!pick(run, 4)];
	request.key = plain_keys[pick(run, TFS_COUNT(plain_keys))];
	request.flags = pick(run, 2) ? TENSORFS_NO_WAIT : 0;
	request.space = pick(run, 4) ? TENSORFS_HOST : TENSORFS_GPU(0);
	if (!pick(run, 4)) {
		request.key = SIM_EDGE;
		request.verb = request.verb == TFS_GET && pick(run, 2) ? TFS_TAKE : request.verb;
		if (request.verb == TFS_PUBLISH || request.verb == TFS_TAKE)
			node = request.verb == TFS_PUBLISH ? 1 : 2;
	}
	if (!pick(run, 60))
		request.verb = TFS_REMOVE_STEP;
	run->sim->is_bulky = pick(run, 2);
	run->sim->is_congested = !pick(run, 4);
	snprintf(value, sizeof(value), "v%" PRIu64, run->sim->ticks);
	if (takes_requests(run, node))
		sim_submit(run->sim, node, request, request.verb == TFS_PUBLISH ? value : NULL);
}

/* All nodes race for one key, and then for the next. */
static void create(struct run *run, size_t node)
{
	char key[32], value[32];
	struct tfs_request request = { TFS_PUBLISH, TENSORFS_EXCLUSIVE | TFS_CERTAIN,
				       .step = "races", .key = key };

	snprintf(key, sizeof(key), "race%" PRIu64, run->sim->ticks / 50);
	snprintf(value, sizeof(value), "v%" PRIu64, run->sim->ticks);
	if (takes_requests(run, node))
		sim_submit(run->sim, node, request, value);
}

static void count(struct run *run, size_t node)
{
	if (takes_requests(run, node))
		sim_add_one(run->sim, node, "count", run->counter_copies);
}

static void wait_for_latest_replicas(struct run *run)
{
	const struct sim_call *latest = NULL;

	tfs_list_for_each (call, &run->sim->calls, struct sim_call, link)
		if (call->request.verb == TFS_PUBLISH && !call->status && !call->crashed &&
		    call->meta.copies == 2)
			latest = call;
	if (latest)
		sim_submit(run->sim, latest->node,
			   (struct tfs_request){ TFS_WAIT_REPLICAS, .step = latest->step,
						 .key = latest->key, .if_id = latest->id,
						 .timeout_ms = SIM_TIMEOUT_MS },
			   NULL);
}

/* As a publisher does that is full. */
static void place_latest(struct run *run)
{
	const struct sim_call *latest = NULL;

	tfs_list_for_each (call, &run->sim->calls, struct sim_call, link)
		if (call->request.verb == TFS_PUBLISH && !call->status && !call->crashed &&
		    !strcmp(call->step, SIM_STEP))
			latest = call;
	if (!latest)
		return;

	struct sim_node *node = &run->sim->nodes[latest->node];

	node->is_full = pick(run, 4);

	uint64_t place = tfs_core_choose_place(node->core, latest->id);

	if (place)
		sim_submit(run->sim, latest->node,
			   (struct tfs_request){ TFS_PLACE, TFS_FAIL_FAST, .key = latest->key,
						 .if_id = latest->id, .holder = place },
			   NULL);
}

/* Removing the step removes its settings too. */
static void use_cache(struct run *run, size_t node)
{
	struct tfs_request make_cache = { TFS_SET_STEP, .setting = TFS_SETTING_CACHE, .value = 1 };
	struct tfs_request match = { TFS_STAT, TFS_LEASE | TENSORFS_NO_WAIT,
				     .key = plain_keys[pick(run, TFS_COUNT(plain_keys))] };

	if (!takes_requests(run, node))
		return;
	if (!tfs_step_is_cache(tfs_core_step(run->sim->nodes[node].core, SIM_STEP)))
		sim_submit(run->sim, node, make_cache, NULL);
	else if (pick(run, 4))
		place_latest(run);
	else
		sim_submit(run->sim, node, match, NULL);
}

/* Without faults, not even a cached value may be lost on its way from node to node. */
static bool may_evict(const struct run *run)
{
	return !run->has_cache || run->has_crashes || run->has_cuts;
}

static void cancel_one(struct run *run)
{
	tfs_list_for_each (call, &run->sim->calls, struct sim_call, link) {
		if (call->status == SIM_WAITING && !pick(run, 4)) {
			sim_cancel(call);
			return;
		}
	}
}

/*
 * Only a crash may cost a counter its value. Two copies outlive one at a time, in a whole network.
 */
static void crash(struct run *run, size_t node)
{
	run->sim->era += run->counter_copies == 1 || run->is_mending || run->cut_since;
	run->is_mending = true;
	sim_crash(run->sim, node);
}

static bool is_mended(const struct sim *sim)
{
	size_t live = 0;

	for (size_t node = 0; node < sim->size; node++) {
		const struct tfs_member *member =
			tfs_view_find(&sim->view, sim->nodes[node].incarnation);

		if (member && !member->is_away && !sim->nodes[node].is_up)
			return false;
		live += sim->nodes[node].is_up;
	}
	return live > 1;
}

/* Node 0 is the lead and never crashes, since the views are taken to come from it. */
static void change_members(struct run *run, size_t node)
{
	struct sim *sim = run->sim;

	if (!run->member_changes_left || sim->nodes[node].is_cut_off)
		return;
	run->member_changes_left--;
	run->settled_view = 0;
	if (!node || (sim->nodes[node].is_up && !run->has_crashes))
		sim->view.number++;
	else if (sim->nodes[node].is_up)
		crash(run, node);
	else if (pick(run, 2))
		sim_start(sim, node);
	else if (pick(run, 2))
		sim_set_away(sim, node, true);
	else
		sim_set_reachable(sim, node, false);
}

static void set_minority_cut(struct run *run, bool is_cut)
{
	struct sim *sim = run->sim;

	for (size_t node = run->first; node <= run->last; node++) {
		for (size_t other = 0; other < sim->size; other++)
			if (other < run->first || other > run->last)
				sim_set_cut(sim, node, other, is_cut);
		sim->nodes[node].is_cut_off = is_cut;
		if (!is_cut && pick(run, 2))
			sim_show_view(sim, node);
	}
	for (size_t node = run->first; node <= run->last; node++)
		if (sim->nodes[node].is_up)
			sim_set_away(sim, node, is_cut);
}

static void cut(struct run *run)
{
	size_t size = run->sim->size;

	if (!run->cut_since)
		run->cut_since = ++run->sim->ticks;
	run->sim->era += run->is_mending && run->counter_copies > 1;
	run->network = run->cuts_left-- % 2 ? PAIR_CUT : MINORITY_CUT;
	if (run->network == PAIR_CUT) {
		run->first = pick(run, size);
		run->last = (run->first + 1 + pick(run, size - 1)) % size;
		sim_set_cut(run->sim, run->first, run->last, true);
	} else {
		size_t count = 1 + pick(run, tfs_min((size - 1) / 2, MINORITY_MAX));

		run->first = 1 + pick(run, size - count);
		run->last = run->first + count - 1;
		set_minority_cut(run, true);
	}
}

static void heal(struct run *run)
{
	if (run->network == PAIR_CUT)
		sim_set_cut(run->sim, run->first, run->last, false);
	else if (run->network == MINORITY_CUT)
		set_minority_cut(run, false);
	run->network = WHOLE;
}

/*
 * A partition lasts until all that it held up has arrived. A lost connection counts as one only if
 * the view changes around it, since a home then opens without hearing from the node it suspects,
 * or if a node crashes, since what that had still to say is lost.
 */
static void settle(struct run *run)
{
	struct sim *sim = run->sim;

	sim_settle(sim);
	if (run->network != WHOLE)
		return;
	run->is_mending &= !is_mended(sim);
	if (run->cut_since && run->settled_view != sim->view.number)
		tfs_list_for_each (call, &sim->calls, struct sim_call, link)
			call->overlaps_partition |=
				call->status == SIM_WAITING || call->finished > run->cut_since;
	run->cut_since = 0;
	run->settled_view = sim->view.number;
}

static void change_network(struct run *run)
{
	if (run->network != WHOLE)
		heal(run);
	else if (run->cuts_left && !run->cut_since)
		cut(run);
	else
		settle(run);
}

static void step_one_node(struct run *run)
{
	struct sim *sim = run->sim;
	size_t node = pick(run, sim->size), choice = pick(run, 84);

	if (choice < 45)
		for (size_t i = 0; i < 8; i++)
			sim_deliver_any(sim, node, pick(run, 8));
	else if (choice < 65)
		sim_run(sim, node);
	else if (choice < 75)
		sim_land(sim, node);
	else
		sim_show_view(sim, node);
}

static void act(struct run *run)
{
	struct sim *sim = run->sim;
	size_t node = pick(run, sim->size), choice = pick(run, 100);

	if (run->has_cache && choice < 5)
		use_cache(run, node);
	else if (choice < 80)
		for (size_t i = 0; i < sim->size / SIM_NODES; i++)
			step_one_node(run);
	else if (choice < (run->has_counters ? 87 : 90))
		submit(run, node);
	else if (choice < 90)
		count(run, node);
	else if (choice < 92)
		create(run, node);
	else if (choice < 93)
		wait_for_latest_replicas(run);
	else if (choice < 94)
		cancel_one(run);
	else if (choice < 96 && sim->nodes[node].is_up && may_evict(run))
		tfs_core_evict(sim->nodes[node].core, TENSORFS_HOST + (uint32_t)pick(run, 2));
	else if (choice < 97)
		sim->now_ms += pick(run, pick(run, 8) ? 100 : 2 * SIM_GRACE_MS);
	else if (choice < 98)
		change_members(run, node);
	else if (pick(run, 2))
		return;
	else if (choice < 99 && run->has_cuts)
		change_network(run);
	else
		settle(run);
}

/* Brings every node back, and lets every request end. */
static void calm_down(struct run *run)
{
	struct sim *sim = run->sim;

	heal(run);
	for (size_t node = 0; node < sim->size; node++)
		if (!sim->nodes[node].is_up && sim->nodes[node].incarnation)
			sim_start(sim, node);
	settle(run);
	for (size_t i = 0; i < 10; i++)
		sim_advance(sim, 200);
	for (size_t i = 0; i < TFS_COUNT(plain_keys); i++)
		sim_peek(sim, 0, plain_keys[i]);
	sim_advance(sim, SIM_TIMEOUT_MS);
}

static void try_seed(uint64_t seed, size_t nodes)
{
	struct run run = { .random = seed, .has_crashes = seed & 1, .has_cuts = seed & 2 };

	run.has_counters = seed % 5 != 3;
	run.has_cache = seed % 11 == 0;
	run.counter_copies = 1 + (seed % 3 != 0);
	is_under_way = true;
	current_seed = seed;
	current_nodes = nodes;
	run.member_changes_left = nodes < LARGE_FROM ? EVENTS : LARGE_MEMBER_CHANGES;
	run.cuts_left = nodes < LARGE_FROM ? EVENTS + pick(&run, 2) : LARGE_CUTS;
	nodes = nodes ? nodes : 3 + pick(&run, SIM_NODES - 2);
	if (nodes < LARGE_FROM) {
		uint32_t shard_count = 1 + (uint32_t)pick(&run, 8);

		run.sim = sim_create_with(nodes, shard_count, 1 + (uint32_t)pick(&run, 8));
	} else {
		run.sim = sim_create(nodes);
	}
	run.served = tfs_alloc(run.sim->size * sizeof(*run.served));
	settle(&run);
	for (size_t i = 0; i < EVENTS; i++)
		act(&run);
	calm_down(&run);
	sim_check_history(run.sim, run.has_crashes || run.has_cuts);
	sim_check_leaks(run.sim);
	sim_destroy(run.sim);
	free(run.served);
	is_under_way = false;
}

static uint64_t setting(const char *name, uint64_t value)
{
	const char *text = getenv(name);

	if (text)
		assert_int_equal(tfs_parse_u64(text, &value), 0);
	return value;
}

static void random_histories_keep_the_promises(void **state)
{
	uint64_t first = setting("TENSORFS_TEST_SEED", 1);
	uint64_t count =
		setting("TENSORFS_TEST_SEEDS", getenv("TENSORFS_TEST_SEED") ? 1 : DEFAULT_SEEDS);

	for (uint64_t seed = first; seed < first + count; seed++)
		try_seed(seed, setting("TENSORFS_TEST_NODES", 0));
}

static void a_large_cluster_keeps_them_too(void **state)
{
	if (getenv("TENSORFS_TEST_SEED") || getenv("TENSORFS_TEST_NODES"))
		skip();
	try_seed(LARGE_SEED, SIM_LARGE);
}

/* Each of these has found a fault that the first thousand do not. */
static void rare_histories_keep_them_too(void **state)
{
	static const uint64_t seeds[] = { 2070,	  2314,	  2350,	  5015,	  5894,
					  12806,  19262,  22394,  36170,  153550,
					  169643, 220421, 520335, 581990, 735046 };

	if (getenv("TENSORFS_TEST_SEED"))
		skip();
	for (size_t i = 0; i < TFS_COUNT(seeds); i++)
		try_seed(seeds[i], 0);
}

/* Only a run that has failed leaves its seed behind. */
static int name_failed_seed(void **state)
{
	if (is_under_way)
		printf("# run it again with TENSORFS_TEST_SEED=%" PRIu64
		       " TENSORFS_TEST_NODES=%" PRIu64 "\n",
		       current_seed, current_nodes);
	is_under_way = false;
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(random_histories_keep_the_promises, name_failed_seed),
		cmocka_unit_test_teardown(a_large_cluster_keeps_them_too, name_failed_seed),
		cmocka_unit_test_teardown(rare_histories_keep_them_too, name_failed_seed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
