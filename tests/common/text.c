/* Numbers, devices, dtypes and shapes, as people write them. */
#include "common/text.h"
#include "tensor/desc.h"
#include "tests/fixtures/unit.h"

#define REFUSED UINT64_C(0xbad)

struct example {
	const char *text;
	uint64_t value;
};

static void check(int (*parse)(const char *, uint64_t *), const struct example *examples,
		  size_t count)
{
	for (size_t i = 0; i < count; i++) {
		uint64_t value = 0;

		if ((parse(examples[i].text, &value) ? REFUSED : value) != examples[i].value)
			fail_msg("'%s' was misread", examples[i].text);
	}
}

static int parse_space(const char *text, uint64_t *value)
{
	uint32_t space = 0;
	int err = tfs_parse_space(text, &space);

	*value = space;
	return err;
}

static int measure_float32(const char *text, uint64_t *size)
{
	struct tensorfs_desc desc = { .dtype = TENSORFS_FLOAT32 };
	int err = tfs_shape_parse(text, &desc);

	return err ? err : tfs_desc_measure(&desc, size, NULL);
}

static void integers_are_plain_digits(void **state)
{
	static const struct example examples[] = {
		{ "0", 0 },
		{ "18446744073709551615", UINT64_MAX },
		{ "18446744073709551616", REFUSED },
		{ "", REFUSED },
		{ "-1", REFUSED },
		{ " 1", REFUSED },
		{ "0x1", REFUSED },
	};

	check(tfs_parse_u64, examples, TFS_COUNT(examples));
}

static void sizes_are_in_powers_of_1024(void **state)
{
	static const struct example examples[] = {
		{ "512", 512 },
		{ "64M", 64 * TFS_MIB },
		{ "1.5GiB", 1536 * TFS_MIB },
		{ "2 kb", 2048 },
		{ "1T", 1024 * TFS_GIB },
		{ "M", REFUSED },
		{ "1X", REFUSED },
		{ "1e3", REFUSED },
		{ "-1G", REFUSED },
		{ "99999999999T", REFUSED },
	};

	check(tfs_parse_size, examples, TFS_COUNT(examples));
	assert_string_equal(tfs_size_text(1536 * TFS_MIB).text, "1.5 GiB");
	assert_string_equal(tfs_size_text(UINT64_MAX).text, "16 EiB");
}

static void only_zero_seconds_are_zero(void **state)
{
	static const struct example examples[] = {
		{ "0", 0 },	    { "2.5", 2500 },
		{ "3s", 3000 },	    { "0.00001", 1 },
		{ "nan", REFUSED }, { "1.2.3", REFUSED },
		{ "1m", REFUSED },  { "99999999999", REFUSED },
	};

	check(tfs_parse_seconds, examples, TFS_COUNT(examples));
	assert_string_equal(tfs_seconds_text(2500).text, "2.5");
}

static void devices_are_named_as_in_pytorch(void **state)
{
	static const struct example examples[] = {
		{ "auto", TENSORFS_AUTO },   { "cpu", TENSORFS_HOST },
		{ "cuda", TENSORFS_GPU(0) }, { "cuda:31", TENSORFS_GPU(31) },
		{ "cuda:32", REFUSED },	     { "cuda:", REFUSED },
	};

	check(parse_space, examples, TFS_COUNT(examples));
	assert_string_equal(tfs_space_text(TENSORFS_GPU(3)).text, "cuda:3");
}

static void shapes_give_sizes_unless_they_overflow(void **state)
{
	static const struct example examples[] = {
		{ "", 4 },
		{ "2,3", 24 },
		{ "(2, 3)", 24 },
		{ "[2,3]", 24 },
		{ "(3,)", 12 },
		{ "5,0", 0 },
		{ "1073741824", 4 * TFS_GIB },
		{ "(2,3]", REFUSED },
		{ "-1", REFUSED },
		{ "2,,3", REFUSED },
		{ "0,4294967296,4294967296", REFUSED },
		{ "99999999999999999999", REFUSED },
	};

	check(measure_float32, examples, TFS_COUNT(examples));
}

static void description_must_agree_with_itself(void **state)
{
	struct tensorfs_desc desc = { 12, TENSORFS_BFLOAT16, 2, TENSORFS_DEAD, { 2, 3 } };
	struct tfs_why why;

	assert_int_equal(tfs_desc_check(&desc, &why), 0);
	desc.size++;
	assert_int_equal(tfs_desc_check(&desc, &why), -EINVAL);
	assert_contains(why.text, "bfloat16 of shape (2,3) takes 12 bytes");
	desc.rank = TENSORFS_RANK_MAX + 1;
	assert_int_equal(tfs_desc_check(&desc, &why), -E2BIG);
	desc.dtype = 1000;
	assert_int_equal(tfs_desc_check(&desc, &why), -EINVAL);
}

static void every_dtype_is_found_by_its_name(void **state)
{
	uint32_t found;

	for (uint32_t dtype = 0; dtype <= TENSORFS_FLOAT4_E2M1FN_X2; dtype++) {
		assert_int_equal(tfs_dtype_parse(tfs_dtype_name(dtype), &found), 0);
		assert_int_equal(found, dtype);
	}
	assert_int_equal(tfs_dtype_parse("float", &found), -EINVAL);
}

static void sentences_hold_no_control_characters(void **state)
{
	struct tfs_why why;

	tfs_why_set(&why, "key '%s'", "a\n\033\xc3\xa9\xff");
	assert_string_equal(why.text, "key 'a\\x0a\\x1b\xc3\xa9\\xff'");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(integers_are_plain_digits),
		cmocka_unit_test(sizes_are_in_powers_of_1024),
		cmocka_unit_test(only_zero_seconds_are_zero),
		cmocka_unit_test(devices_are_named_as_in_pytorch),
		cmocka_unit_test(shapes_give_sizes_unless_they_overflow),
		cmocka_unit_test(description_must_agree_with_itself),
		cmocka_unit_test(every_dtype_is_found_by_its_name),
		cmocka_unit_test(sentences_hold_no_control_characters),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
