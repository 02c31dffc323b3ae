/* The .npy header. tests/python/test_load.py holds it against NumPy itself. */
#include "tensor/formats/npy.h"
#include "tensor/desc.h"
#include "tests/fixtures/unit.h"

#define DICT(descr, shape) "{'descr': " descr ", 'fortran_order': False, 'shape': " shape "}"
#define AMPLE TFS_MIB

static int parse(const char *dict, uint64_t data_size, struct tfs_npy *npy, struct tfs_why *why)
{
	struct tfs_buf file = { 0 };

	tfs_buf_printf(&file, "%s%c%c", TFS_NPY_MAGIC, 2, 0);
	tfs_put_bytes(&file, unit_bytes(dict));

	int err = tfs_npy_parse(tfs_buf_bytes(&file), file.size + data_size, npy, why);

	tfs_buf_finish(&file);
	return err;
}

static void every_dtype_and_rank_reads_back(void **state)
{
	for (uint32_t dtype = 0; tfs_dtype_name(dtype); dtype++) {
		struct tensorfs_desc desc = { .dtype = dtype };

		for (; desc.rank <= TENSORFS_RANK_MAX; desc.rank++) {
			struct tfs_buf header = { 0 };
			struct tfs_npy npy;

			if (desc.rank)
				desc.shape[desc.rank - 1] = 1 + desc.rank % 3;
			tfs_npy_write(&desc, &header);
			assert_int_equal(header.size % 64, 0);
			assert_int_equal(
				tfs_npy_parse(tfs_buf_bytes(&header), INT64_MAX, &npy, NULL), 0);
			assert_true(tfs_desc_same_type(&desc, &npy.desc));
			assert_int_equal(npy.offset, header.size);
			assert_false(npy.is_fortran || npy.is_swapped || npy.lacks_a_type);
			tfs_buf_finish(&header);
		}
	}
}

static void other_writers_spellings_are_read(void **state)
{
	static const char *const dicts[] = {
		"{'shape':(2,3),'fortran_order':True,'descr':'>i2'}",
		"{u'descr': u'>i2', u'fortran_order': True, u'shape': (2L, 3L), }  \n",
		" { \"descr\" : \">i2\" ,\n\t\"fortran_order\" : True , \"shape\" : ( 2 , 3 , ) }",
	};

	for (size_t i = 0; i < TFS_COUNT(dicts); i++) {
		struct tfs_npy npy;

		assert_int_equal(parse(dicts[i], 12, &npy, NULL), 0);
		assert_int_equal(npy.desc.dtype, TENSORFS_INT16);
		assert_string_equal(tfs_shape_text(&npy.desc).text, "2,3");
		assert_true(npy.is_fortran && npy.is_swapped);
	}
}

static void bad_headers_are_refused_with_the_cause(void **state)
{
	static const char *const cases[][2] = {
		{ DICT("'|O'", "(1,)"), "pickle" },
		{ DICT("'<U3'", "(1,)"), "dtype '<U3'" },
		{ DICT("'<f16'", "(1,)"), "dtype '<f16'" },
		{ DICT("''", "(1,)"), "dtype ''" },
		{ DICT("[('x', '<f4'), ('y', '<f4')]", "(1,)"), "structured" },
		{ DICT("[('bfloat16', '|V1')]", "(1,)"), "structured" },
		{ DICT("'<f4'", "(-1,)"), "damaged" },
		{ DICT("'<f4'", "(1 2)"), "damaged" },
		{ DICT("'<f4'", "(1,)") "x", "damaged" },
		{ DICT("'<f4'", "(1,), 'shape': (1,)"), "damaged" },
		{ DICT("'<f4'", "(1,), 'extra': 1"), "damaged" },
		{ DICT("__import__('os')", "(1,)"), "damaged" },
		{ "{'descr': '<f4', 'shape': (1,)}", "damaged" },
		{ "{'descr': '<f4", "damaged" },
		{ DICT("'<f4'", "(4611686018427387904,)"), "overflows" },
		{ DICT("'|u1'", "(18446744073709551617,)"), "overflows" },
		{ DICT("'|u1'", "(1048577,)"), "truncated" },
		{ DICT("'|u1'",
		       "(1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1)"),
		  "32 dimensions" },
	};

	for (size_t i = 0; i < TFS_COUNT(cases); i++) {
		struct tfs_why why = { "" };
		struct tfs_npy npy;

		if (!parse(cases[i][0], AMPLE, &npy, &why) || !strstr(why.text, cases[i][1]))
			fail_msg("%s gave '%s'", cases[i][0], why.text);
	}
}

static void every_truncation_is_refused(void **state)
{
	struct tensorfs_desc desc = tfs_desc_of_bytes(3);
	struct tfs_buf file = { 0 };
	struct tfs_npy npy;
	struct tfs_why why;

	tfs_npy_write(&desc, &file);
	tfs_buf_printf(&file, "abc");
	for (size_t size = strlen(TFS_NPY_MAGIC); size < file.size; size++) {
		assert_int_equal(
			tfs_npy_parse((struct tfs_bytes){ file.data, size }, size, &npy, &why),
			-EINVAL);
		assert_contains(why.text, "truncated");
	}
	tfs_buf_finish(&file);
}

static void an_unknown_version_and_a_huge_header_are_refused(void **state)
{
	struct tfs_npy npy;
	struct tfs_why why;

	assert_int_equal(tfs_npy_parse((struct tfs_bytes){ TFS_NPY_MAGIC "\4\0\2\0\0\0{}", 14 },
				       AMPLE, &npy, &why),
			 -EINVAL);
	assert_contains(why.text, "version is 4.0");
	assert_int_equal(
		tfs_npy_parse((struct tfs_bytes){ TFS_NPY_MAGIC "\2\0\377\377\377\377", 12 },
			      INT64_MAX, &npy, &why),
		-E2BIG);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_dtype_and_rank_reads_back),
		cmocka_unit_test(other_writers_spellings_are_read),
		cmocka_unit_test(bad_headers_are_refused_with_the_cause),
		cmocka_unit_test(every_truncation_is_refused),
		cmocka_unit_test(an_unknown_version_and_a_huge_header_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
