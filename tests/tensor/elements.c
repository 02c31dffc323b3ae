/* Decoding and reordering. tests/python/test_load_show.py holds every dtype against ml_dtypes. */
#include "tensor/formats/element.h"
#include "tensor/formats/reorder.h"
#include "tests/fixtures/unit.h"

static void wide_integers_are_exact_at_any_alignment(void **state)
{
	static const uint8_t bytes[] = { 0, 0xfd, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff };
	long double number;

	tfs_elements_decode(TENSORFS_UINT64, bytes + 1, 1, &number);
	assert_int_equal((uint64_t)number, UINT64_MAX - 2);
	tfs_elements_decode(TENSORFS_INT64, bytes + 1, 1, &number);
	assert_true(number == -3);
}

static void a_packed_byte_gives_its_low_half_first(void **state)
{
	long double numbers[2];

	tfs_elements_decode(TENSORFS_FLOAT4_E2M1FN_X2, "\xf1", 1, numbers);
	assert_true(numbers[0] == 0.5 && numbers[1] == -6);
}

static void the_parts_of_a_complex_number_are_swapped_apart(void **state)
{
	char real[] = "abcdefgh", pair[] = "abcdefgh";

	tfs_reorder_bytes(TENSORFS_FLOAT64, real, 8);
	assert_string_equal(real, "hgfedcba");
	tfs_reorder_bytes(TENSORFS_COMPLEX64, pair, 8);
	assert_string_equal(pair, "dcbahgfe");
}

static void a_transposition_can_start_at_any_element(void **state)
{
	const struct tensorfs_desc desc = { 48, TENSORFS_UINT16, 4, .shape = { 2, 3, 1, 4 } };
	uint16_t column_major[24], out[24];

	for (uint16_t i = 0; i < 24; i++)
		column_major[i / 12 + i / 4 % 3 * 2 + i % 4 * 6] = i;
	for (size_t first = 0; first < 24; first++) {
		tfs_reorder_axes(&desc, column_major, 2 * first, 2 * (24 - first), out);
		for (size_t i = first; i < 24; i++)
			assert_int_equal(out[i - first], i);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(wide_integers_are_exact_at_any_alignment),
		cmocka_unit_test(a_packed_byte_gives_its_low_half_first),
		cmocka_unit_test(the_parts_of_a_complex_number_are_swapped_apart),
		cmocka_unit_test(a_transposition_can_start_at_any_element),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
