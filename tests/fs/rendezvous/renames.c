/* Renaming a folder: no reader sees part of one, wherever it is interrupted. */
#include <stdio.h>

#include "fs/rendezvous/rename.h"
#include "tests/fs/rendezvous/sim.h"

#define KEYS 6
#define RENAMER 3

static void note_status(void *status, int err, const char *why)
{
	*(int *)status = err;
}

static struct tfs_rename *start_rename(struct sim *sim, size_t node, const char *from,
				       const char *to, int *status)
{
	*status = SIM_WAITING;
	return tfs_rename_start(sim->nodes[node].core,
				&(struct tfs_rename_request){ SIM_STEP, from, to,
							      .done = note_status,
							      .context = status });
}

static int rename_now(struct sim *sim, size_t node, const char *from, const char *to)
{
	int status;

	start_rename(sim, node, from, to, &status);
	sim_settle(sim);
	return status;
}

static void fill(struct sim *sim, const char *folder)
{
	char key[32];

	for (int i = 0; i < KEYS; i++) {
		snprintf(key, sizeof(key), "%s/%s%d", folder, i % 2 ? "d/" : "", i);
		sim_put(sim, 1 + (size_t)i % 2, key, key);
	}
}

static struct sim_call *start_list(struct sim *sim, size_t node)
{
	return sim_submit(sim, node, (struct tfs_request){ TFS_LIST, .step = SIM_STEP }, NULL);
}

static size_t occurrences(const char *text, const char *part)
{
	size_t count = 0;

	for (; (text = strstr(text, part)); text++)
		count++;
	return count;
}

/* Returns whether it is the new one. */
static bool shows_one_whole_folder(const struct sim_call *list)
{
	size_t old = occurrences(list->value, "old/"), new = occurrences(list->value, "new/");

	assert_status(list, 0);
	assert_int_equal(old + new, KEYS);
	assert_true(!old || !new);
	return new;
}

static void take_turn(struct sim *sim, unsigned *seed)
{
	size_t node = (size_t)rand_r(seed) % 4;

	sim_deliver_any(sim, node, (size_t)rand_r(seed) % 3);
	sim_run(sim, node);
}

static void no_bytes_move(void **state)
{
	struct sim *sim = *state;

	sim->is_bulky = true;
	fill(sim, "old");
	assert_int_equal(rename_now(sim, RENAMER, "old", "new"), 0);
	for (size_t node = 0; node < 4; node++)
		assert_int_equal(sim->nodes[node].fetches_started, 0);
	assert_read(sim_peek(sim, 0, "new/d/3"), "old/d/3");
	assert_status(sim_peek(sim, 0, "old/d/3"), -ENOENT);
}

static void target_must_be_empty_and_source_must_exist(void **state)
{
	struct sim *sim = *state;

	fill(sim, "old");
	sim_put(sim, 1, "new/x", "x");
	assert_int_equal(rename_now(sim, RENAMER, "old", "new"), -ENOTEMPTY);
	assert_int_equal(rename_now(sim, RENAMER, "none", "other"), -ENOENT);
	assert_read(sim_peek(sim, 0, "new/x"), "x");
}

static void silent_home_stops_it(void **state)
{
	struct sim *sim = *state;
	int status;

	fill(sim, "old");
	sim_set_cut(sim, RENAMER, 1, true);
	start_rename(sim, RENAMER, "old", "new", &status);
	sim_advance(sim, 2 * SIM_GRACE_MS);
	assert_int_equal(status, -EHOSTDOWN);
	sim_set_cut(sim, RENAMER, 1, false);

	struct sim_call *list = start_list(sim, 2);

	sim_settle(sim);
	assert_false(shows_one_whole_folder(list));
}

static void every_listing_meanwhile_has_one_whole_folder(void **state)
{
	for (unsigned first_seed = 0; first_seed < 100; first_seed++) {
		struct sim *sim = sim_create(4);
		unsigned seed = first_seed;
		struct sim_call *list = NULL;
		bool has_seen_new = false;
		int status;

		fill(sim, "old");
		start_rename(sim, RENAMER, "old", "new", &status);
		while (status == SIM_WAITING) {
			if (list && list->status != SIM_WAITING) {
				assert_true(shows_one_whole_folder(list) >= has_seen_new);
				has_seen_new = shows_one_whole_folder(list);
				list = NULL;
			}
			list = list ? list : start_list(sim, first_seed % 4);
			take_turn(sim, &seed);
		}
		assert_int_equal(status, 0);
		sim_settle(sim);
		sim_destroy(sim);
	}
}

/* Afterwards all nodes agree, and the name that lost can be used again. */
static bool check_outcome(struct sim *sim)
{
	struct sim_call *lists[] = { start_list(sim, 0), start_list(sim, 1), start_list(sim, 2) };

	sim_settle(sim);

	bool is_new = shows_one_whole_folder(lists[0]);

	assert_int_equal(shows_one_whole_folder(lists[1]), is_new);
	assert_int_equal(shows_one_whole_folder(lists[2]), is_new);
	assert_status(sim_put(sim, 1, is_new ? "old/x" : "new/x", "x"), 0);
	assert_status(sim_ask(sim, 1, TFS_UNLINK, is_new ? "old/x" : "new/x"), 0);
	lists[0] = start_list(sim, 2);
	sim_settle(sim);
	assert_int_equal(shows_one_whole_folder(lists[0]), is_new);
	return is_new;
}

static void interrupt_at_every_point(void (*interrupt)(struct sim *, struct tfs_rename *),
				     bool status_tells)
{
	size_t renamed = 0, undone = 0;

	for (unsigned turns = 0; turns < 1500; turns++) {
		struct sim *sim = sim_create(4);
		unsigned seed = turns;
		int status;

		fill(sim, "old");

		struct tfs_rename *rename = start_rename(sim, RENAMER, "old", "new", &status);

		for (unsigned i = 0; i < turns && status == SIM_WAITING; i++)
			take_turn(sim, &seed);
		if (status == SIM_WAITING) {
			interrupt(sim, rename);
			sim_settle(sim);

			bool is_new = check_outcome(sim);

			assert_true(status_tells ? is_new == !status : is_new || status);
			*(is_new ? &renamed : &undone) += 1;
		}
		sim_settle(sim);
		sim_destroy(sim);
	}
	assert_true(renamed > 10 && undone > 10);
}

static void crash(struct sim *sim, struct tfs_rename *rename)
{
	sim_crash(sim, RENAMER);
	sim_set_reachable(sim, RENAMER, false);
	sim_set_away(sim, RENAMER, true);
}

static void crash_leaves_one_whole_folder(void **state)
{
	interrupt_at_every_point(crash, false);
}

static void cancel(struct sim *sim, struct tfs_rename *rename)
{
	tfs_rename_cancel(rename, -EINTR);
}

static void cancel_leaves_the_folder_that_its_result_names(void **state)
{
	interrupt_at_every_point(cancel, true);
}

static void pause_while_another_repairs(struct sim *sim, struct tfs_rename *rename)
{
	sim->nodes[RENAMER].is_frozen = true;
	sim_set_reachable(sim, RENAMER, false);
	sim_set_away(sim, RENAMER, true);
	sim_settle(sim);
	check_outcome(sim);
	sim->nodes[RENAMER].is_frozen = false;
	sim_set_reachable(sim, RENAMER, true);
	sim_settle(sim);
	sim_set_away(sim, RENAMER, false);
}

static void renamer_that_returns_spoils_no_repair(void **state)
{
	interrupt_at_every_point(pause_while_another_repairs, false);
}

static void join_does_not_disturb_it(void **state)
{
	for (unsigned turns = 0; turns < 600; turns++) {
		struct sim *sim = sim_create(4);
		unsigned seed = turns;
		int status;

		fill(sim, "old");
		start_rename(sim, RENAMER, "old", "new", &status);
		for (unsigned i = 0; i < turns; i++)
			take_turn(sim, &seed);
		sim_start(sim, 4);
		sim_settle(sim);
		assert_int_equal(status, 0);
		assert_true(check_outcome(sim));
		sim_destroy(sim);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		sim_test(no_bytes_move),
		sim_test(target_must_be_empty_and_source_must_exist),
		sim_test(silent_home_stops_it),
		cmocka_unit_test(every_listing_meanwhile_has_one_whole_folder),
		cmocka_unit_test(crash_leaves_one_whole_folder),
		cmocka_unit_test(cancel_leaves_the_folder_that_its_result_names),
		cmocka_unit_test(renamer_that_returns_spoils_no_repair),
		cmocka_unit_test(join_does_not_disturb_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
