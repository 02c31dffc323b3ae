#include "gpu/extents.h"
#include "tests/fixtures/unit.h"

#define UNITS 200

/* Large, so that sizes and offsets pass 2^32. */
#define UNIT TFS_GIB

/* The simplest thing that works: a flag for each unit. */
struct model {
	struct tfs_extents extents;
	bool is_used[UNITS];
};

static size_t free_from(const struct model *model, size_t at)
{
	size_t end = at;

	while (end < UNITS && !model->is_used[end])
		end++;
	return end - at;
}

/* UNITS if there is none. */
static size_t best_fit(const struct model *model, size_t size)
{
	size_t best = UNITS;

	for (size_t at = 0; at < UNITS; at += free_from(model, at) + 1)
		if (free_from(model, at) >= size &&
		    (best == UNITS || free_from(model, at) < free_from(model, best)))
			best = at;
	return best;
}

static void mark(struct model *model, const struct tfs_extent *extent, bool is_used)
{
	for (uint64_t at = extent->offset; at < extent->offset + extent->size; at += UNIT) {
		assert_int_not_equal(model->is_used[at / UNIT], is_used);
		model->is_used[at / UNIT] = is_used;
	}
}

static void take(struct model *model, struct tfs_extent *extent, size_t size)
{
	size_t expected = best_fit(model, size);

	assert_int_equal(tfs_extent_take(&model->extents, extent, size * UNIT), expected < UNITS);
	if (expected < UNITS)
		assert_int_equal(extent->offset, expected * UNIT);
}

static void resize(struct model *model, struct tfs_extent *extent, size_t size, bool may_move)
{
	size_t at = extent->offset / UNIT;

	while (may_move && at && !model->is_used[at - 1])
		at--;

	bool fits = free_from(model, at) >= size;

	assert_int_equal((may_move ? tfs_extent_grow_down : tfs_extent_resize)(&model->extents,
									       extent, size * UNIT),
			 fits);
	if (!fits)
		return;
	assert_int_equal(extent->offset, at * UNIT);
	assert_in_range(extent->size, size * UNIT, may_move ? UNITS * UNIT : size * UNIT);
}

static void smallest_hole_is_chosen_and_neighbours_join(void **state)
{
	static const uint64_t sizes[] = { 30, 10, 20, 10, 30 };
	struct tfs_extent parts[TFS_COUNT(sizes)], extra;
	struct tfs_extents extents;

	tfs_extents_init(&extents, 100);
	for (size_t i = 0; i < TFS_COUNT(sizes); i++)
		assert_true(tfs_extent_take(&extents, &parts[i], sizes[i]));
	assert_false(tfs_extent_take(&extents, &extra, 1));
	tfs_extent_free(&extents, &parts[0]);
	tfs_extent_free(&extents, &parts[2]);
	assert_true(tfs_extent_take(&extents, &extra, 15));
	assert_int_equal(extra.offset, 40);
	tfs_extent_free(&extents, &extra);
	assert_false(tfs_extent_take(&extents, &extra, 31));
	tfs_extent_free(&extents, &parts[1]);
	assert_true(tfs_extent_take(&extents, &extra, 60));
	tfs_extent_free(&extents, &extra);
	tfs_extent_free(&extents, &parts[3]);
	tfs_extent_free(&extents, &parts[4]);
	tfs_extents_finish(&extents);
}

static void random_use_agrees_with_the_model(void **state)
{
	struct tfs_extent slots[24] = { 0 };
	struct model model = { 0 };
	uint64_t random = 1, used = 0;

	tfs_extents_init(&model.extents, UNITS * UNIT);
	for (size_t i = 0; i < 20000; i++) {
		struct tfs_extent *extent = &slots[unit_random(&random, TFS_COUNT(slots))];
		size_t size = 1 + unit_random(&random, 20), choice = unit_random(&random, 4);

		mark(&model, extent, false);
		used -= extent->size;
		if (!extent->size)
			take(&model, extent, size);
		else if (choice < 2)
			resize(&model, extent, size, choice);
		else
			tfs_extent_free(&model.extents, extent);
		mark(&model, extent, true);
		used += extent->size;
		assert_int_equal(model.extents.used, used);
	}
	for (size_t i = 0; i < TFS_COUNT(slots); i++)
		if (slots[i].size)
			tfs_extent_free(&model.extents, &slots[i]);
	assert_int_equal(tfs_list_length(&model.extents.all), 1);
	tfs_extents_finish(&model.extents);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(smallest_hole_is_chosen_and_neighbours_join),
		cmocka_unit_test(random_use_agrees_with_the_model),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
