#include "common/index.h"
#include "tests/fixtures/unit.h"

#define ITEMS 5000

struct item {
	struct tfs_index_link link;
	uint64_t id;
};

static uint64_t hash_of(const void *item)
{
	return tfs_hash_id(((const struct item *)item)->id);
}

/* Gives how many others it had to pass, too. */
static struct item *find(const struct tfs_index *index, uint64_t id, size_t *passed)
{
	struct item *item = tfs_index_first(index, tfs_hash_id(id));

	for (; item && item->id != id; item = tfs_index_next(item))
		++*passed;
	return item;
}

static void fill_and_empty(uint64_t first, uint64_t stride)
{
	static struct item items[ITEMS];
	struct tfs_index index = { 0 };
	size_t passed = 0, unused = 0;

	for (size_t i = 0; i < ITEMS; i++) {
		items[i].id = first + i * stride;
		assert_null(find(&index, items[i].id, &unused));
		tfs_index_add(&index, &items[i], hash_of);
		assert_ptr_equal(find(&index, items[i / 2].id, &passed), &items[i / 2]);
	}
	assert_in_range(passed, 0, 2 * ITEMS);
	for (size_t i = 0; i < ITEMS; i++) {
		assert_ptr_equal(find(&index, items[i].id, &unused), &items[i]);
		tfs_index_remove(&index, &items[i], hash_of);
		assert_null(find(&index, items[i].id, &unused));
	}
	assert_null(index.buckets);
}

static void ids_in_any_even_steps_are_found_in_short_chains(void **state)
{
	const uint64_t strides[] = { 1, 2, 3, 32, 4096, UINT64_C(1) << 40 };

	for (size_t i = 0; i < TFS_COUNT(strides); i++)
		fill_and_empty(UINT64_MAX - 100, strides[i]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ids_in_any_even_steps_are_found_in_short_chains),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
