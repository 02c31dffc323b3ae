/* Host copies that are large enough to be shared among threads, and written past the cache. */
#include "gpu/copier.h"
#include "common/alloc.h"
#include "common/parallel.h"
#include "tests/fixtures/unit.h"

#define SIZE (TFS_STREAMED_MIN + 3 * TFS_MIB + 7)

static uint8_t *patterned(size_t size)
{
	uint8_t *bytes = tfs_alloc(size);

	for (size_t i = 0; i < size; i++)
		bytes[i] = (uint8_t)(i % 251 + 1);
	return bytes;
}

static struct tfs_address on_host(uint8_t *bytes)
{
	return (struct tfs_address){ bytes, TFS_HOST };
}

static void streamed_copies_of_any_size_and_alignment_touch_only_their_bytes(void **state)
{
	uint8_t *from = patterned(512);

	for (size_t offset = 0; offset < 70; offset++) {
		for (size_t size = 0; size < 200; size++) {
			_Alignas(64) uint8_t to[300] = { 0 }, expected[300] = { 0 };

			tfs_stream_copy(to + offset, from + 3, size);
			memcpy(expected + offset, from + 3, size);
			assert_memory_equal(to, expected, sizeof(to));
		}
	}
	free(from);
}

static void a_batch_of_uneven_copies_arrives_whole(void **state)
{
	uint8_t *from = patterned(SIZE), *to = tfs_alloc(SIZE);
	struct tfs_copier copier = { 0 };
	uint64_t random = 1;

	for (size_t done = 0, size; done < SIZE; done += size) {
		size = tfs_min(unit_random(&random, unit_random(&random, 4) ? 5000 : 3 * TFS_MIB),
			       SIZE - done);
		assert_int_equal(tfs_copier_copy(&copier, on_host(to + done), on_host(from + done),
						 size, NULL),
				 0);
	}
	assert_int_equal(tfs_copier_finish(&copier, NULL), 0);
	assert_int_equal(memcmp(to, from, SIZE), 0);
	free(from);
	free(to);
}

static void shares_may_end_in_the_middle_of_a_row(void **state)
{
	const struct tfs_layout layout = { 5, 1500, 2, { { 100, 200000 }, { 117, 1700 } } };
	uint8_t *spread = patterned(SIZE + TFS_MIB), *dense = tfs_alloc(tfs_layout_size(&layout));

	assert_true(tfs_layout_size(&layout) >= TFS_STREAMED_MIN);
	tfs_layout_gather(&layout, spread, dense);
	for (size_t row = 0; row < 100; row++)
		for (size_t run = 0; run < 117; run++)
			assert_int_equal(memcmp(dense + (row * 117 + run) * 1500,
						spread + 5 + row * 200000 + run * 1700, 1500),
					 0);
	free(spread);
	free(dense);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(streamed_copies_of_any_size_and_alignment_touch_only_their_bytes),
		cmocka_unit_test(a_batch_of_uneven_copies_arrives_whole),
		cmocka_unit_test(shares_may_end_in_the_middle_of_a_row),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
