/* Host copies that are shared among threads and written past the cache, and a GPU's boxes. */
#include "gpu/copier.h"
#include "common/alloc.h"
#include "common/parallel.h"
#include "gpu/boxes.h"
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
	assert_int_equal(tfs_copier_finish(&copier, 0, NULL), 0);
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

static void paged_layers_of_a_batch_are_moved_together(void **state)
{
	enum {
		LAYERS = 6,
		PAGE = 300007,
		PAGES = 11,
		LAYER = PAGE * PAGES
	};
	const int64_t ids[] = { 9, 2, 4, 10, 0, 7, 1, 5, 8, 3 };
	const struct tfs_layout layout = { 0, PAGE, 1, { { TFS_COUNT(ids), PAGE, ids } } };
	uint8_t *cache = patterned(SIZE), *dense = tfs_alloc(SIZE), *other = tfs_alloc(SIZE);
	struct tfs_copier copier = { 0 };

	for (size_t at = 0; at < (size_t)LAYERS * LAYER; at += LAYER)
		assert_int_equal(tfs_copier_move(&copier, on_host(cache + at), &layout,
						 on_host(dense + at), true, NULL),
				 0);
	assert_int_equal(copier.host.size, LAYERS * tfs_layout_size(&layout));
	assert_int_equal(tfs_copier_finish(&copier, 0, NULL), 0);
	assert_int_equal(memcmp(dense + LAYER, cache + LAYER + ids[0] * PAGE, PAGE), 0);
	for (size_t at = 0; at < (size_t)LAYERS * LAYER; at += LAYER) {
		assert_int_equal(tfs_copier_move(&copier, on_host(other + at), &layout,
						 on_host(dense + at), false, NULL),
				 0);
		memset(cache + at + (size_t)6 * PAGE, 0, PAGE);
	}
	assert_int_equal(tfs_copier_finish(&copier, 0, NULL), 0);
	assert_int_equal(memcmp(other, cache, (size_t)LAYERS * LAYER), 0);
	free(cache);
	free(dense);
	free(other);
}

/* Returns how many runs the box has. */
static uint64_t check_box(const struct tfs_layout *layout, const struct tfs_box *box, bool *is_seen)
{
	assert_in_range(box->spread.pitch, box->extent.width, TFS_PITCH_MAX);
	assert_true(box->spread.height >= box->extent.height);
	assert_true(box->dense.height >= box->extent.height);
	for (uint64_t layer = 0; layer < box->extent.depth; layer++) {
		for (uint64_t row = 0; row < box->extent.height; row++) {
			uint64_t number = ((uint64_t)box->dense.offset +
					   (layer * box->dense.height + row) * box->dense.pitch) /
					  layout->run;

			assert_false(is_seen[number]);
			is_seen[number] = true;
			assert_int_equal(tfs_layout_locate(layout, number),
					 (uint64_t)box->spread.offset +
						 (layer * box->spread.height + row) *
							 box->spread.pitch);
		}
	}
	return box->extent.depth * box->extent.height;
}

static void boxes_hold_each_run_of_any_layout_once(void **state)
{
	const int64_t strides[] = { 0, 2, 4, 8, 12, 40, 64, 640, -8, INT64_C(1) << 31 };
	uint64_t random = 1;

	for (size_t turn = 0; turn < 20000; turn++) {
		struct tfs_layout layout = { 7, 4, unit_random(&random, 5) };
		bool is_seen[5 * 5 * 5 * 5] = { 0 };
		int64_t picks[5];
		struct tfs_boxes boxes;
		struct tfs_box box;
		uint64_t runs = 0;

		for (size_t i = 0; i < TFS_COUNT(picks); i++)
			picks[i] = (int64_t)unit_random(&random, 6);
		for (size_t i = 0; i < layout.rank; i++) {
			layout.axes[i].count = 1 + unit_random(&random, 5);
			layout.axes[i].stride = strides[unit_random(&random, TFS_COUNT(strides))];
			layout.axes[i].picks = unit_random(&random, 4) ? NULL : picks;
		}
		tfs_boxes_init(&boxes, &layout);
		while (tfs_boxes_next(&boxes, &box))
			runs += check_box(&layout, &box, is_seen);
		assert_int_equal(runs * layout.run, tfs_layout_size(&layout));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(streamed_copies_of_any_size_and_alignment_touch_only_their_bytes),
		cmocka_unit_test(a_batch_of_uneven_copies_arrives_whole),
		cmocka_unit_test(shares_may_end_in_the_middle_of_a_row),
		cmocka_unit_test(paged_layers_of_a_batch_are_moved_together),
		cmocka_unit_test(boxes_hold_each_run_of_any_layout_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
