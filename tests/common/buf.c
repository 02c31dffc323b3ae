#include "tests/fixtures/unit.h"

static void values_are_little_endian_and_read_back(void **state)
{
	struct tfs_buf buf = { 0 };

	tfs_put_u8(&buf, 1);
	tfs_put_u32(&buf, 0);
	tfs_put_u64(&buf, UINT64_C(0x0807060504030201));
	tfs_put_text(&buf, "hi");
	tfs_put_status(&buf, -ENOENT);
	tfs_patch_u32(&buf, 1, 0x0201);
	assert_spelled(tfs_buf_bytes(&buf), "01 01020000 0102030405060708 03000000686900 02000000");

	struct tfs_reader reader = tfs_reader_of(tfs_buf_bytes(&buf));

	assert_int_equal(tfs_get_u8(&reader), 1);
	assert_int_equal(tfs_get_u32(&reader), 0x0201);
	assert_int_equal(tfs_get_u64(&reader), UINT64_C(0x0807060504030201));
	assert_string_equal(tfs_get_text(&reader, 2), "hi");
	assert_int_equal(tfs_get_status(&reader), -ENOENT);
	assert_false(reader.failed || reader.left);
	tfs_buf_finish(&buf);
}

static void reader_that_has_failed_gives_only_zeros(void **state)
{
	struct tfs_reader reader = tfs_reader_of(unit_bytes("abc"));

	assert_int_equal(tfs_get_u32(&reader), 0);
	assert_int_equal(tfs_get_u8(&reader), 0);
	assert_true(reader.failed);
}

static void malformed_text_is_refused(void **state)
{
	static const char *const texts[] = { "00000000", "01000000 61", "03000000 610000",
					     "04000000 61626300", "ffffffff 00" };

	for (size_t i = 0; i < TFS_COUNT(texts); i++) {
		struct tfs_buf buf = { 0 };

		unit_put_hex(&buf, texts[i]);

		struct tfs_reader reader = tfs_reader_of(tfs_buf_bytes(&buf));

		assert_string_equal(tfs_get_text(&reader, 2), "");
		assert_true(reader.failed);
		tfs_buf_finish(&buf);
	}
}

static void count_cannot_exceed_what_follows_nor_a_status_an_errno(void **state)
{
	static const uint8_t bytes[12] = { 2 };
	struct tfs_reader fits = tfs_reader_of((struct tfs_bytes){ bytes, sizeof(bytes) });
	struct tfs_reader too_many = fits, status = tfs_reader_of(unit_bytes("abcd"));

	assert_int_equal(tfs_get_count(&fits, 4), 2);
	assert_int_equal(tfs_get_count(&too_many, 5), 0);
	assert_int_equal(tfs_get_status(&status), 0);
	assert_true(too_many.failed && status.failed);
}

static void buffer_grows_and_drops_its_front(void **state)
{
	struct tfs_buf buf = { 0 };

	for (unsigned i = 0; i < 1000; i++)
		tfs_buf_printf(&buf, "%03u", i);
	tfs_buf_drop_front(&buf, 2994);
	assert_int_equal(buf.size, 6);
	assert_memory_equal(buf.data, "998999", 6);
	tfs_buf_finish(&buf);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(values_are_little_endian_and_read_back),
		cmocka_unit_test(reader_that_has_failed_gives_only_zeros),
		cmocka_unit_test(malformed_text_is_refused),
		cmocka_unit_test(count_cannot_exceed_what_follows_nor_a_status_an_errno),
		cmocka_unit_test(buffer_grows_and_drops_its_front),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
