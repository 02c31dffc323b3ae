/*
 * Random requests, delivery orders, joins and crashes, checked against what users are promised.
 * TENSORFS_TEST_SEED is the first seed, and TENSORFS_TEST_SEEDS is how many to try.
 * TENSORFS_TEST_TRACE shows every event.
 */
#include <inttypes.h>

#include "common/text.h"
#include "tests/unit/sim.h"

#define EVENTS 1500
#define DEFAULT_SEEDS 300

static const char *const steps[] = { SIM_STEP, "named" };
static const char *const plain_keys[] = { "a", "b" };

struct run {
	struct sim *sim;
	uint64_t random;
	bool has_crashes;
	uint64_t
		served[SIM_NODES]; /* the incarnation that has been synced, and so takes requests */
};

static uint64_t current_seed;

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
	char value[32];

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
	snprintf(value, sizeof(value), "v%" PRIu64, run->sim->ticks);
	if (takes_requests(run, node))
		sim_submit(run->sim, node, request, request.verb == TFS_PUBLISH ? value : NULL);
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

/* The lead stays up, since it stands for whoever makes the views. */
static void change_members(struct run *run, size_t node)
{
	struct sim *sim = run->sim;

	if (!node || (sim->nodes[node].is_up && !run->has_crashes))
		sim->view.number++;
	else if (sim->nodes[node].is_up)
		sim_crash(sim, node);
	else if (pick(run, 2))
		sim_start(sim, node);
	else if (pick(run, 2))
		sim_set_away(sim, node, true);
	else
		sim_set_reachable(sim, node, false);
}

static void act(struct run *run)
{
	struct sim *sim = run->sim;
	size_t node = pick(run, SIM_NODES), choice = pick(run, 100);

	if (choice < 45) {
		for (size_t i = 0; i < 2 * (size_t)SIM_NODES; i++)
			sim_deliver(sim, pick(run, SIM_NODES), node);
	} else if (choice < 65) {
		sim_run(sim, node);
	} else if (choice < 75) {
		sim_land(sim, node);
	} else if (choice < 84) {
		sim_show_view(sim, node);
	} else if (choice < 94) {
		submit(run, node);
	} else if (choice < 95) {
		cancel_one(run);
	} else if (choice < 97 && sim->nodes[node].is_up) {
		tfs_core_evict(sim->nodes[node].core, TENSORFS_HOST + (uint32_t)pick(run, 2));
	} else if (choice < 98) {
		sim->now_ms += pick(run, 100);
	} else if (choice < 99) {
		change_members(run, node);
	} else if (!pick(run, 2)) {
		sim_settle(sim);
	}
}

static bool has_same_key(const struct sim_call *a, const struct sim_call *b)
{
	return !strcmp(a->step, b->step) && !strcmp(a->key, b->key);
}

static bool removes(const struct sim_call *call)
{
	return call->request.verb == TFS_UNLINK || call->request.verb == TFS_TAKE;
}

static const struct sim_call *find_publish(const struct sim_call *read)
{
	tfs_list_for_each (call, &read->sim->calls, struct sim_call, link)
		if (call->request.verb == TFS_PUBLISH && !strcmp(call->value, read->value) &&
		    has_same_key(call, read) && call->started < read->finished)
			return call;
	return NULL;
}

static void check_value(const struct sim_call *read)
{
	const struct sim_call *publish = find_publish(read);
	bool is_edge = !strcmp(read->key, SIM_EDGE);

	if (!publish) {
		fail_msg("%s was never published as %s", read->value, read->key);
		return;
	}
	tfs_list_for_each (other, &read->sim->calls, struct sim_call, link) {
		if (other == read || other->status || !has_same_key(other, read))
			continue;
		if (is_edge && read->request.verb == TFS_TAKE && other->request.verb == TFS_TAKE &&
		    !strcmp(read->value, other->value))
			fail_msg("%s was delivered twice", read->value);
		if (!is_edge && (removes(other) || other->request.verb == TFS_PUBLISH) &&
		    !publish->status && publish->finished < other->started &&
		    other->finished < read->started)
			fail_msg("call %" PRIu64 " read %s, which call %" PRIu64 " had ended",
				 read->started, read->value, other->started);
	}
}

static bool may_have_been_removed(const struct sim_call *publish, const struct sim_call *read)
{
	tfs_list_for_each (call, &read->sim->calls, struct sim_call, link) {
		bool undoes =
			has_same_key(call, read) &&
			(removes(call) || (call->request.verb == TFS_PUBLISH && call->status));

		if ((undoes || call->request.verb == TFS_REMOVE_STEP) &&
		    call->finished > publish->started && call->started < read->finished)
			return true;
	}
	return false;
}

static void check_absence(const struct sim_call *read)
{
	tfs_list_for_each (call, &read->sim->calls, struct sim_call, link)
		if (call->request.verb == TFS_PUBLISH && !call->status &&
		    has_same_key(call, read) && call->finished < read->started &&
		    !may_have_been_removed(call, read))
			fail_msg("call %" PRIu64 " missed %s: %s", read->started, call->value,
				 read->why);
}

static void check_history(const struct run *run)
{
	tfs_list_for_each (call, &run->sim->calls, struct sim_call, link) {
		enum tfs_verb verb = call->request.verb;

		if (verb != TFS_GET && verb != TFS_TAKE) {
			assert_int_not_equal(call->status, SIM_WAITING);
			assert_int_not_equal(call->status, -ETIMEDOUT);
		} else if (!call->status) {
			check_value(call);
		} else if (!run->has_crashes && verb == TFS_GET && call->status != -EINTR &&
			   strcmp(call->key, SIM_EDGE) != 0) {
			check_absence(call);
		}
	}
}

/* Brings every node back, and lets every request end. */
static void calm_down(struct run *run)
{
	struct sim *sim = run->sim;

	for (size_t node = 0; node < SIM_NODES; node++)
		if (!sim->nodes[node].is_up && sim->nodes[node].incarnation)
			sim_start(sim, node);
	for (size_t i = 0; i < 10; i++)
		sim_advance(sim, 200);
	for (size_t i = 0; i < TFS_COUNT(plain_keys); i++)
		sim_peek(sim, 0, plain_keys[i]);
	sim_advance(sim, SIM_TIMEOUT_MS);
}

/* Key by key, since removing the steps would sweep a stray copy away too. */
static void check_that_unlinking_frees_everything(struct sim *sim)
{
	for (size_t i = 0; i < TFS_COUNT(steps); i++) {
		struct tfs_request unlink = { TFS_UNLINK, .step = steps[i], .key = SIM_EDGE };

		while (!sim_do(sim, 0, unlink, NULL)->status)
			continue;
		for (size_t k = 0; k < TFS_COUNT(plain_keys); k++) {
			unlink.key = plain_keys[k];
			sim_do(sim, 0, unlink, NULL);
		}
	}
	assert_int_equal(sim->blocks, 0);
	for (size_t node = 0; node < SIM_NODES; node++) {
		if (!sim->nodes[node].is_up)
			continue;

		struct tfs_core_counts counts = sim_counts(sim, node);

		assert_int_equal(counts.owned + counts.copies + counts.waiters, 0);
		assert_int_equal(counts.homed, 0);
	}
}

static void try_seed(uint64_t seed)
{
	struct run run = { .random = seed, .has_crashes = seed % 2 };

	run.sim = sim_create(3 + pick(&run, SIM_NODES - 2));
	for (size_t i = 0; i < EVENTS; i++)
		act(&run);
	calm_down(&run);
	check_history(&run);
	check_that_unlinking_frees_everything(run.sim);
	sim_destroy(run.sim);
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

	for (current_seed = first; current_seed < first + count; current_seed++)
		try_seed(current_seed);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(random_histories_keep_the_promises) };
	int failures = cmocka_run_group_tests(tests, NULL, NULL);

	if (failures)
		printf("# run it again with TENSORFS_TEST_SEED=%" PRIu64 "\n", current_seed);
	return failures;
}
