#include "fs/store/delta.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "fs/store/compare.h"
#include "tests/fixtures/unit.h"

#define SIZE 400

static uint8_t old[SIZE], new[SIZE], rebuilt[SIZE], bytes[SIZE];

static size_t encode(uint32_t width)
{
	const struct tfs_delta_ends ends = { old, new, SIZE, width };
	struct tfs_delta *delta = tfs_delta_create(&ends);

	assert_non_null(delta);

	size_t size = delta->size;

	tfs_delta_write(delta, &ends, bytes);
	tfs_delta_destroy(delta);
	return size;
}

static bool apply(size_t size, uint32_t width)
{
	return tfs_delta_apply((struct tfs_bytes){ bytes, size },
			       &(struct tfs_delta_ends){ old, rebuilt, SIZE, width });
}

static void vectors_and_the_plain_path_find_each_byte(void **state)
{
	for (size_t i = 0; i < 2 * TFS_COMPARE_LINE; i++) {
		uint8_t a[2 * TFS_COMPARE_LINE + 1] = { 0 }, b[2 * TFS_COMPARE_LINE] = { 0 };
		size_t line = i / TFS_COMPARE_LINE, start = line * TFS_COMPARE_LINE;
		uint64_t masks[2];

		b[i] = (uint8_t)(1U << i % 8);
		tfs_compare_lines(a + 1, b, 2, masks);
		assert_int_equal(masks[line], UINT64_C(1) << (i - start));
		assert_int_equal(masks[!line], 0);
		assert_int_equal(tfs_compare_bytes(a, b + start, TFS_COMPARE_LINE), masks[line]);
	}
}

static void a_change_is_its_gap_and_its_element(void **state)
{
	memset(new, 0, SIZE);
	new[3] = 0xaa;
	new[SIZE - 2] = 0xbb;
	assert_int_equal(encode(2), 12 + 7);
	assert_memory_equal(bytes, "\7\0\0\0", 4);
	assert_memory_equal(bytes + 12, "\1\0\xaa\xc5\1\xbb\0", 7);
}

/* This file is built without AVX2, as a node on another CPU would hash. */
static void the_hash_is_the_same_on_every_cpu(void **state)
{
	struct tfs_reader hash = tfs_reader_of((struct tfs_bytes){ bytes + 4, 8 });

	memset(new, 0, SIZE);
	new[70] = 1;
	encode(2);
	assert_int_equal(tfs_get_u64(&hash), XXH3_64bits(new, SIZE));
}

static void every_position_comes_back_at_every_width(void **state)
{
	for (uint32_t width = 1; width <= 8; width *= 2) {
		for (size_t i = 0; i < SIZE; i++) {
			memset(new, 0, SIZE);
			new[i] = new[i * 7 % SIZE] = 9;
			assert_true(apply(encode(width), width));
			assert_memory_equal(rebuilt, new, SIZE);
		}
	}
}

static void a_delta_that_is_cut_or_damaged_is_refused(void **state)
{
	memset(new, 0, SIZE);
	new[1] = new[300] = 1;

	size_t size = encode(2);

	assert_false(apply(size + 1, 2));
	for (size_t i = 0; i < size; i++) {
		assert_false(apply(i, 2));
		bytes[i] ^= 0x80;
		assert_false(apply(size, 2));
		bytes[i] ^= 0x80;
	}
	assert_true(apply(size, 2));
}

static void there_is_none_of_more_than_half(void **state)
{
	memset(new, 1, SIZE);
	assert_null(tfs_delta_create(&(struct tfs_delta_ends){ old, new, SIZE, 2 }));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(vectors_and_the_plain_path_find_each_byte),
		cmocka_unit_test(a_change_is_its_gap_and_its_element),
		cmocka_unit_test(the_hash_is_the_same_on_every_cpu),
		cmocka_unit_test(every_position_comes_back_at_every_width),
		cmocka_unit_test(a_delta_that_is_cut_or_damaged_is_refused),
		cmocka_unit_test(there_is_none_of_more_than_half),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
