#include "tensor/formats/npy.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "tensor/desc.h"
#include "tensor/formats/literal.h"

#define MAGIC_SIZE (sizeof(TFS_NPY_MAGIC) - 1)
#define DATA_ALIGNMENT 64
#define HOST_ORDER (BYTE_ORDER == LITTLE_ENDIAN ? '<' : '>')
#define OTHER_ORDER (BYTE_ORDER == LITTLE_ENDIAN ? '>' : '<')

struct type_code {
	const char *code;
	uint32_t dtype;
};

static const struct type_code numpy_types[] = {
	{ "u1", TENSORFS_UINT8 },     { "u2", TENSORFS_UINT16 },      { "u4", TENSORFS_UINT32 },
	{ "u8", TENSORFS_UINT64 },    { "i1", TENSORFS_INT8 },	      { "i2", TENSORFS_INT16 },
	{ "i4", TENSORFS_INT32 },     { "i8", TENSORFS_INT64 },	      { "b1", TENSORFS_BOOL },
	{ "f2", TENSORFS_FLOAT16 },   { "f4", TENSORFS_FLOAT32 },     { "f8", TENSORFS_FLOAT64 },
	{ "c8", TENSORFS_COMPLEX64 }, { "c16", TENSORFS_COMPLEX128 }, { NULL },
};

/* What numpy.save makes of the types that ml_dtypes adds: it keeps their width alone. */
static const struct type_code raw_types[] = {
	{ "V1", TENSORFS_UINT8 },
	{ "f1", TENSORFS_UINT8 },
	{ "V2", TENSORFS_UINT16 },
	{ "V4", TENSORFS_UINT32 },
	{ NULL },
};

static void write_descr(uint32_t dtype, struct tfs_buf *dict)
{
	uint32_t width = tfs_dtype_size(dtype);
	const struct type_code *type = numpy_types;

	while (type->code && type->dtype != dtype)
		type++;
	if (type->code)
		tfs_buf_printf(dict, "'%c%s'", width == 1 ? '|' : HOST_ORDER, type->code);
	else
		tfs_buf_printf(dict, "[('%s', '|V%u')]", tfs_dtype_name(dtype), width);
}

static void write_dict(const struct tensorfs_desc *desc, struct tfs_buf *dict)
{
	tfs_buf_printf(dict, "{'descr': ");
	write_descr(desc->dtype, dict);
	tfs_buf_printf(dict, ", 'fortran_order': False, 'shape': (");
	for (size_t i = 0; i < desc->rank; i++)
		tfs_buf_printf(dict, "%s%" PRIu64, i ? ", " : "", desc->shape[i]);
	tfs_buf_printf(dict, "%s), }", desc->rank == 1 ? "," : "");
}

/* Version 1.0, which every reader knows. Its 16-bit length is ample for the largest rank. */
void tfs_npy_write(const struct tensorfs_desc *desc, struct tfs_buf *header)
{
	static const char opening[] = TFS_NPY_MAGIC "\1"; /* the NUL is the minor version */
	struct tfs_buf dict = { 0 };

	write_dict(desc, &dict);
	while ((sizeof(opening) + sizeof(uint16_t) + dict.size + 1) % DATA_ALIGNMENT)
		tfs_put_u8(&dict, ' ');
	tfs_put_u8(&dict, '\n');

	uint16_t length = htole16((uint16_t)dict.size);

	tfs_buf_append(header, opening, sizeof(opening));
	tfs_buf_append(header, &length, sizeof(length));
	tfs_buf_append(header, dict.data, dict.size);
	tfs_buf_finish(&dict);
}

static bool find_type(const struct type_code *types, const char *code, uint32_t *dtype)
{
	for (; types->code; types++) {
		if (!strcmp(types->code, code)) {
			*dtype = types->dtype;
			return true;
		}
	}
	return false;
}

static int parse_type_code(const char *descr, struct tfs_npy *npy, struct tfs_why *why)
{
	const char *code = *descr && strchr("<>|=", *descr) ? descr + 1 : descr;

	if (*code == 'O')
		return tfs_fail(
			why, -EINVAL,
			"it holds Python objects as a pickle, which could run code; save an array of numbers");
	npy->lacks_a_type = find_type(raw_types, code, &npy->desc.dtype);
	if (!npy->lacks_a_type && !find_type(numpy_types, code, &npy->desc.dtype))
		return tfs_fail(why, -EINVAL,
				"no tensor has the dtype '%s'; convert the array with astype()",
				descr);
	npy->is_swapped = *descr == OTHER_ORDER && tfs_dtype_size(npy->desc.dtype) > 1;
	return 0;
}

/* The only record that is a tensor is the one that write_descr() makes. */
static int parse_record(struct tfs_reader *dict, struct tfs_npy *npy, struct tfs_why *why)
{
	uint32_t named = 0;

	tfs_literal_expect(dict, "(");

	struct tfs_word name = tfs_literal_string(dict);

	tfs_literal_expect(dict, ",");

	struct tfs_word descr = tfs_literal_string(dict);

	tfs_literal_expect(dict, ")");
	tfs_literal_expect(dict, "]");
	if (dict->failed || tfs_dtype_parse(name.text, &named) ||
	    parse_type_code(descr.text, npy, NULL) || !npy->lacks_a_type ||
	    tfs_dtype_size(named) != tfs_dtype_size(npy->desc.dtype))
		return tfs_fail(why, -EINVAL,
				"it is a structured array; save each field as an array of its own");
	npy->desc.dtype = named;
	npy->lacks_a_type = false;
	return 0;
}

static int parse_descr(struct tfs_reader *dict, struct tfs_npy *npy, struct tfs_why *why)
{
	if (tfs_literal_accept(dict, "["))
		return parse_record(dict, npy, why);

	struct tfs_word descr = tfs_literal_string(dict);

	return dict->failed ? 0 : parse_type_code(descr.text, npy, why);
}

static int parse_order(struct tfs_reader *dict, struct tfs_npy *npy, struct tfs_why *why)
{
	npy->is_fortran = tfs_literal_bool(dict);
	return 0;
}

static int parse_shape(struct tfs_reader *dict, struct tfs_npy *npy, struct tfs_why *why)
{
	struct tensorfs_desc *desc = &npy->desc;

	tfs_literal_expect(dict, "(");
	while (tfs_literal_has_item(dict, desc->rank, ")")) {
		if (desc->rank == TENSORFS_RANK_MAX)
			return tfs_fail(why, -E2BIG, "it has more than %d dimensions; merge some",
					TENSORFS_RANK_MAX);
		desc->shape[desc->rank++] = tfs_literal_number(dict);
	}
	return 0;
}

static const struct {
	const char *name;
	int (*parse)(struct tfs_reader *dict, struct tfs_npy *npy, struct tfs_why *why);
} fields[] = { { "descr", parse_descr },
	       { "fortran_order", parse_order },
	       { "shape", parse_shape } };

static int parse_field(struct tfs_reader *dict, bool *seen, struct tfs_npy *npy,
		       struct tfs_why *why)
{
	struct tfs_word name = tfs_literal_string(dict);

	tfs_literal_expect(dict, ":");
	for (size_t i = 0; i < TFS_COUNT(fields); i++) {
		if (!seen[i] && !strcmp(name.text, fields[i].name)) {
			seen[i] = true;
			return fields[i].parse(dict, npy, why);
		}
	}
	tfs_reader_require(dict, false);
	return 0;
}

static int parse_dict(struct tfs_reader *dict, struct tfs_npy *npy, struct tfs_why *why)
{
	bool seen[TFS_COUNT(fields)] = { false };
	size_t count = 0;

	tfs_literal_expect(dict, "{");
	for (; tfs_literal_has_item(dict, count, "}"); count++) {
		int err = parse_field(dict, seen, npy, why);

		if (err)
			return err;
	}
	tfs_literal_expect_end(dict);
	if (dict->failed || count != TFS_COUNT(fields))
		return tfs_fail(
			why, -EINVAL,
			"its header is damaged: it is not a dict of descr, fortran_order and shape");
	return tfs_desc_measure(&npy->desc, &npy->desc.size, why);
}

/* Narrows `reader` from the start of the file to the dict. */
static int find_dict(struct tfs_reader *reader, uint64_t *end, struct tfs_why *why)
{
	size_t available = reader->left;
	uint8_t magic[MAGIC_SIZE];
	uint32_t length = 0;

	tfs_get_raw(reader, magic, sizeof(magic));
	if (memcmp(magic, TFS_NPY_MAGIC, sizeof(magic)))
		return tfs_fail(why, -EINVAL, "it does not start as an .npy file does");

	unsigned major = tfs_get_u8(reader), minor = tfs_get_u8(reader);

	tfs_get_raw(reader, &length, major == 1 ? sizeof(uint16_t) : sizeof(uint32_t));
	length = le32toh(length);
	if (!reader->failed && (major < 1 || major > 3 || minor))
		return tfs_fail(why, -EINVAL, "its .npy version is %u.%u, not 1.0, 2.0 or 3.0",
				major, minor);
	if (length > TFS_NPY_DICT_MAX)
		return tfs_fail(why, -E2BIG, "its header of %u bytes is over the limit of %d",
				length, TFS_NPY_DICT_MAX);
	if (reader->failed || length > reader->left)
		return tfs_fail(why, -EINVAL, "it is truncated: it ends inside its header");
	*end = available - reader->left + length;
	reader->left = length;
	return 0;
}

int tfs_npy_parse(struct tfs_bytes start, uint64_t file_size, struct tfs_npy *npy,
		  struct tfs_why *why)
{
	struct tfs_reader reader = tfs_reader_of(start);
	int err;

	*npy = (struct tfs_npy){ 0 };
	if ((err = find_dict(&reader, &npy->offset, why)) || (err = parse_dict(&reader, npy, why)))
		return err;
	/* As in NumPy, bytes after the data are ignored. */
	if (npy->offset + npy->desc.size > file_size)
		return tfs_fail(why, -EINVAL,
				"it is truncated: it has %" PRIu64
				" bytes, and its header promises %" PRIu64,
				file_size, npy->offset + npy->desc.size);
	return 0;
}
