#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "fs/observe/nearest.h"

#define AMPLE 1000000
#define TOO_FAR SIZE_MAX

static size_t distance_between(const char *wanted, const char *name)
{
	struct tfs_nearest nearest = { wanted, AMPLE };

	assert_true(tfs_nearest_offer(&nearest, name));
	return nearest.count ? nearest.names[0].distance : TOO_FAR;
}

static void a_distance_counts_edits_but_not_case(void **state)
{
	assert_int_equal(distance_between("Weight", "weighT"), 0);
	assert_int_equal(distance_between("grad", "grads"), 1);
	assert_int_equal(distance_between("aaa", "aa"), 1);
	assert_int_equal(distance_between("gard", "grad"), 2);
	assert_int_equal(distance_between("kitten", "sitting"), 3);
	assert_int_equal(distance_between("layers.0.mlp.weight", "model.layers.0.mlp.weight"), 6);
	assert_int_equal(distance_between("weights", "optimizer"), TOO_FAR);
	assert_int_equal(distance_between("w", "weights"), TOO_FAR);
}

static void the_nearest_three_are_kept_in_order(void **state)
{
	static const char *const names[] = { "layer999", "layer199", "layer129",
					     "layer189", "LAYER123", "layer888" };
	struct tfs_nearest nearest = { "layer123", AMPLE };

	for (size_t i = 0; i < TFS_COUNT(names); i++)
		tfs_nearest_offer(&nearest, names[i]);
	assert_int_equal(nearest.count, 3);
	assert_string_equal(nearest.names[0].name, "LAYER123");
	assert_string_equal(nearest.names[1].name, "layer129");
	assert_string_equal(nearest.names[2].name, "layer199");
}

static void the_search_ends_when_its_effort_is_spent(void **state)
{
	struct tfs_nearest nearest = { "wanted", 1000 };
	size_t offers = 0;

	while (offers < 1000 && tfs_nearest_offer(&nearest, "another"))
		offers++;
	assert_in_range(offers, 1, 999);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(a_distance_counts_edits_but_not_case),
		cmocka_unit_test(the_nearest_three_are_kept_in_order),
		cmocka_unit_test(the_search_ends_when_its_effort_is_spent),
	};

	return cmocka_run_group_tests(cases, NULL, NULL);
}
