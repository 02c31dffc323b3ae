/* The folders that keys imply, as their homes index and list them. */
#include <stdio.h>

#include "fs/rendezvous/directory/binding.h"
#include "tests/fs/rendezvous/sim.h"

static struct sim_call *list(struct sim *sim, const char *folder, uint32_t flags)
{
	return sim_do(sim, 0,
		      (struct tfs_request){ TFS_LIST, TFS_IN_FOLDER | flags, SIM_STEP, folder },
		      NULL);
}

static void put_as(struct sim *sim, const char *key, enum tfs_file_type type)
{
	struct tfs_meta meta = { .type = type, .mode = 0750 };

	assert_status(
		sim_do(sim, 1, (struct tfs_request){ TFS_PUBLISH, .key = key, .meta = &meta }, ""),
		0);
}

static void folder_lists_its_own_names_with_their_types(void **state)
{
	struct sim *sim = *state;

	put_as(sim, "a/b/c/w", TFS_FILE);
	put_as(sim, "link/l", TFS_SYMLINK);
	assert_read(list(sim, "a", 0), "2b ");
	assert_read(list(sim, "a/b/c", 0), "0w ");
	assert_read(list(sim, "link", 0), "1l ");
	assert_read(list(sim, "a/b/c/w", 0), "");
	assert_status(sim_ask(sim, 2, TFS_UNLINK, "link/l"), 0);
	assert_read(list(sim, "", 0), "2a ");
}

static void marker_shows_only_as_its_folder(void **state)
{
	struct sim *sim = *state;

	put_as(sim, "empty/" TFS_MARKER_LEAF, TFS_FOLDER);
	assert_read(list(sim, "", 0), "2empty ");
	assert_read(list(sim, "empty", 0), "");
	assert_read(list(sim, "empty", TFS_ANY_NAME), "");
	assert_read(sim_do(sim, 0, (struct tfs_request){ TFS_LIST, .step = SIM_STEP }, NULL), "");
	assert_int_equal(sim_ask(sim, 2, TFS_STAT, "empty/" TFS_MARKER_LEAF)->meta.mode, 0750);
}

static void waiter_makes_no_folder(void **state)
{
	struct sim *sim = *state;
	struct sim_call *waiter = sim_ask(sim, 2, TFS_GET, "a/w");

	assert_read(list(sim, "", 0), "");
	assert_false(tfs_core_step(sim->nodes[2].core, SIM_STEP)->has_folders);
	sim_put(sim, 1, "a/w", "here");
	assert_read(waiter, "here");
	assert_read(list(sim, "", 0), "2a ");
}

static void folders_outlast_a_change_of_view(void **state)
{
	struct sim *sim = *state;

	sim_put(sim, 1, "a/b/w", "x");
	sim_start(sim, 4);
	sim_remove(sim, 2);
	sim_settle(sim);
	assert_read(list(sim, "a", 0), "2b ");
	assert_true(tfs_core_step(sim->nodes[4].core, SIM_STEP)->has_folders);
}

static uint64_t messages_to_publish(struct sim *sim, const char *key)
{
	uint64_t before = sim->messages;

	assert_status(sim_put(sim, 0, key, "x"), 0);
	return sim->messages - before;
}

static void only_the_first_key_in_a_folder_is_told_to_every_node(void **state)
{
	struct sim *sim = *state;
	uint64_t flat = messages_to_publish(sim, "w");

	assert_false(tfs_core_step(sim->nodes[3].core, SIM_STEP)->has_folders);
	assert_int_equal(messages_to_publish(sim, "a/w"), flat + 3);
	assert_true(tfs_core_step(sim->nodes[3].core, SIM_STEP)->has_folders);
	assert_int_equal(messages_to_publish(sim, "b/c/w"), flat);
}

static size_t count_bindings(const struct tfs_folder *folder)
{
	size_t count = 0;

	for (struct tfs_binding *binding = folder->first; binding;
	     binding = tfs_folder_next(folder, binding)) {
		assert_ptr_equal(tfs_folder_of(binding), folder);
		count++;
	}
	tfs_list_for_each (child, &folder->children, struct tfs_folder, sibling) {
		assert_true(child->first || !tfs_list_is_empty(&child->children));
		count += count_bindings(child);
	}
	return count;
}

static void walking_a_folder_meets_its_bindings_and_no_others(void **state)
{
	static const char *const folders[] = { "", "a/", "b/", "a/b/", "a/b/c/", "/" };
	struct sim *sim = *state;
	struct tfs_step *step = tfs_step_get(sim->nodes[1].core, SIM_STEP);
	uint64_t random = 1;
	char key[32];

	for (size_t i = 0; i < 5000; i++) {
		const char *folder = folders[unit_random(&random, TFS_COUNT(folders))];

		snprintf(key, sizeof(key), "%s%d", folder, (int)unit_random(&random, 4));

		struct tfs_binding *binding = tfs_binding_get(step, key, false);

		if (unit_random(&random, 2))
			tfs_binding_destroy(binding);
		assert_int_equal(count_bindings(&step->top), step->binding_index.count);
	}
	while (tfs_home_clear_one(step))
		continue;
	assert_int_equal(tfs_table_count(&step->folders), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		sim_test(folder_lists_its_own_names_with_their_types),
		sim_test(marker_shows_only_as_its_folder),
		sim_test(waiter_makes_no_folder),
		sim_test(folders_outlast_a_change_of_view),
		sim_test(only_the_first_key_in_a_folder_is_told_to_every_node),
		sim_test(walking_a_folder_meets_its_bindings_and_no_others),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
