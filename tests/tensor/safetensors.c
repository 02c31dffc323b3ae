/* The safetensors header. tests/python/test_load.py holds it against the library itself. */
#include "tensor/formats/safetensors.h"
#include "tensor/desc.h"
#include "tests/fixtures/unit.h"

#define ENTRY(name, dtype, shape, offsets) \
	"'" name "': {'dtype': '" dtype "', 'shape': " shape ", 'data_offsets': " offsets "}"
#define BYTES(name, offsets) ENTRY(name, "U8", "[4]", offsets)

/* `json` has ' for ". */
static int parse(const char *json, uint64_t data_size, struct tfs_safetensors *file,
		 struct tfs_why *why)
{
	struct tfs_buf header = { 0 };

	tfs_put_u64(&header, strlen(json));
	for (; *json; json++)
		tfs_put_u8(&header, *json == '\'' ? '"' : *json);

	int err = tfs_safetensors_parse(tfs_buf_bytes(&header), header.size + data_size, file, why);

	tfs_buf_finish(&header);
	return err;
}

static void the_widest_go_first_and_read_back(void **state)
{
	struct tfs_safetensor tensors[] = {
		{ "z", tfs_desc_of_bytes(3) },
		{ "packed", { 2, TENSORFS_FLOAT4_E2M1FN_X2, 2, .shape = { 2, 1 } } },
		{ "\"\n\xc3\xa9", { 2, TENSORFS_BFLOAT16 } },
		{ "wide", { 8, TENSORFS_FLOAT64 }, .user = state },
	};
	struct tfs_safetensors file;
	struct tfs_buf header = { 0 };

	assert_int_equal(tfs_safetensors_write(tensors, TFS_COUNT(tensors), &header, NULL), 0);
	assert_int_equal(header.size % 8, 0);
	assert_ptr_equal(tensors[0].user, state);
	assert_int_equal(tensors[0].offset, header.size);
	assert_string_equal(tensors[3].name, "z");
	assert_int_equal(
		tfs_safetensors_parse(tfs_buf_bytes(&header), header.size + 15, &file, NULL), 0);
	assert_int_equal(file.count, TFS_COUNT(tensors));
	for (size_t i = 0; i < file.count; i++) {
		assert_string_equal(file.tensors[i].name, tensors[i].name);
		assert_int_equal(file.tensors[i].offset, tensors[i].offset);
		assert_true(tfs_desc_same_type(&file.tensors[i].desc, &tensors[i].desc));
	}
	tfs_safetensors_finish(&file);
	tfs_buf_finish(&header);
}

static void what_the_format_cannot_hold_is_not_written(void **state)
{
	struct tfs_safetensor tensors[] = {
		{ "\xff", tfs_desc_of_bytes(1) },
		{ "__metadata__", tfs_desc_of_bytes(1) },
		{ "complex", { 16, TENSORFS_COMPLEX128 } },
		{ "packed scalar", { 1, TENSORFS_FLOAT4_E2M1FN_X2 } },
	};

	for (size_t i = 0; i < TFS_COUNT(tensors); i++) {
		struct tfs_buf header = { 0 };
		struct tfs_why why;

		assert_int_equal(tfs_safetensors_write(&tensors[i], 1, &header, &why), -EINVAL);
		assert_contains(why.text, "cannot hold");
		assert_int_equal(header.size, 0);
	}
}

static void entries_may_come_in_any_order_or_not_at_all(void **state)
{
	struct tfs_safetensors file;

	assert_int_equal(
		parse(" {" BYTES("c", "[4,8]") "," BYTES("a", "[0,4]") "," ENTRY(
			      "b", "F32", "[2,0]", "[4,4]") ", '__metadata__': {'x': 'y'}}  ",
		      8, &file, NULL),
		0);
	assert_int_equal(file.count, 3);
	for (size_t i = 0; i < file.count; i++)
		assert_int_equal(*file.tensors[i].name, 'a' + i);
	tfs_safetensors_finish(&file);
	assert_int_equal(parse("{}", 0, &file, NULL), 0);
	assert_int_equal(file.count, 0);
	tfs_safetensors_finish(&file);
}

static void bad_headers_are_refused_with_the_cause(void **state)
{
	static const char *const cases[][2] = {
		{ "[]", "not a JSON object" },
		{ "{" BYTES("a", "[0,4]"), "damaged" },
		{ "{" BYTES("a\\u0000b", "[0,4]") "}", "damaged" },
		{ "{" BYTES("a", "[0,4]") "," BYTES("a", "[4,8]") "}", "duplicate" },
		{ "{" BYTES("a", "[0,4]") "," BYTES("b", "[2,6]") "}", "'b' overlaps" },
		{ "{" BYTES("a", "[4,8]") "}", "gap" },
		{ "{" BYTES("a", "[0,4]") "}", "too long" },
		{ "{" ENTRY("a", "F32", "[4]", "[0,16]") "}", "truncated" },
		{ "{" BYTES("a", "[0,8]") "}", "takes 4 bytes" },
		{ "{" BYTES("a", "[-4,0]") "}", "takes 4 bytes" },
		{ "{" BYTES("a", "[4,0]") "}", "takes 4 bytes" },
		{ "{" BYTES("a", "[0,4,8]") "}", "two data_offsets" },
		{ "{'a': 1}", "needs a dtype" },
		{ "{" ENTRY("a", "F6_E2M3", "[4]", "[0,3]") "}", "no dtype for F6_E2M3" },
		{ "{" ENTRY("a", "F4", "[16,1]", "[0,8]") "}", "must be even" },
		{ "{" ENTRY("a", "U8", "8", "[0,8]") "}", "not a list" },
		{ "{" ENTRY("a", "U8", "[-8,-1]", "[0,8]") "}", "not a count" },
		{ "{" ENTRY("a", "U8", "[8.0]", "[0,8]") "}", "not a count" },
		{ "{" ENTRY("a", "F64", "[2305843009213693953]", "[0,8]") "}", "overflows" },
	};

	for (size_t i = 0; i < TFS_COUNT(cases); i++) {
		struct tfs_safetensors file;
		struct tfs_why why = { "" };

		if (!parse(cases[i][0], 8, &file, &why) || !strstr(why.text, cases[i][1]))
			fail_msg("%s gave '%s'", cases[i][0], why.text);
	}
}

static int measure(uint64_t length, uint64_t file_size)
{
	size_t header_size;

	return tfs_safetensors_measure((struct tfs_bytes){ &length, tfs_min(file_size, 8) },
				       file_size, &header_size, NULL);
}

static void the_length_is_checked_before_the_header_is_read(void **state)
{
	assert_int_equal(measure(TFS_SAFETENSORS_JSON_MAX, TFS_GIB), 0);
	assert_int_equal(measure(TFS_SAFETENSORS_JSON_MAX + 1, TFS_GIB), -E2BIG);
	assert_int_equal(measure(UINT64_MAX, TFS_GIB), -E2BIG);
	assert_int_equal(measure(2, 9), -EINVAL);
	assert_int_equal(measure(0, 7), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_widest_go_first_and_read_back),
		cmocka_unit_test(what_the_format_cannot_hold_is_not_written),
		cmocka_unit_test(entries_may_come_in_any_order_or_not_at_all),
		cmocka_unit_test(bad_headers_are_refused_with_the_cause),
		cmocka_unit_test(the_length_is_checked_before_the_header_is_read),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
