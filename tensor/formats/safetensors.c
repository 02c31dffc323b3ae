#include "tensor/formats/safetensors.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>

#include "common/alloc.h"
#include "tensor/desc.h"

_Static_assert(BYTE_ORDER == LITTLE_ENDIAN, "tensors are stored as they lie in memory");

#define METADATA "__metadata__"
#define LENGTH_SIZE sizeof(uint64_t)
#define DATA_ALIGNMENT 8

static const char *const type_names[] = {
	[TENSORFS_UINT8] = "U8",
	[TENSORFS_UINT16] = "U16",
	[TENSORFS_UINT32] = "U32",
	[TENSORFS_UINT64] = "U64",
	[TENSORFS_INT8] = "I8",
	[TENSORFS_INT16] = "I16",
	[TENSORFS_INT32] = "I32",
	[TENSORFS_INT64] = "I64",
	[TENSORFS_BOOL] = "BOOL",
	[TENSORFS_FLOAT16] = "F16",
	[TENSORFS_BFLOAT16] = "BF16",
	[TENSORFS_FLOAT32] = "F32",
	[TENSORFS_FLOAT64] = "F64",
	[TENSORFS_COMPLEX64] = "C64",
	[TENSORFS_FLOAT8_E4M3FN] = "F8_E4M3",
	[TENSORFS_FLOAT8_E4M3FNUZ] = "F8_E4M3FNUZ",
	[TENSORFS_FLOAT8_E5M2] = "F8_E5M2",
	[TENSORFS_FLOAT8_E5M2FNUZ] = "F8_E5M2FNUZ",
	[TENSORFS_FLOAT8_E8M0FNU] = "F8_E8M0",
	[TENSORFS_FLOAT4_E2M1FN_X2] = "F4",
};

static bool is_packed(const struct tensorfs_desc *desc)
{
	return desc->dtype == TENSORFS_FLOAT4_E2M1FN_X2;
}

static bool is_utf8(const char *text)
{
	json_t *string = json_string(text);
	bool is_valid = string != NULL;

	json_decref(string);
	return is_valid;
}

int tfs_safetensors_check(const char *name, const struct tensorfs_desc *desc, struct tfs_why *why)
{
	if (!is_utf8(name) || !strcmp(name, METADATA))
		return tfs_fail(why, -EINVAL, "safetensors cannot hold a tensor named '%s': %s",
				name, is_utf8(name) ? "that name is reserved" : "it is not UTF-8");
	if (desc->dtype >= TFS_COUNT(type_names) || !type_names[desc->dtype])
		return tfs_fail(why, -EINVAL,
				"safetensors cannot hold '%s': it has no dtype for %s", name,
				tfs_dtype_name(desc->dtype));
	if (is_packed(desc) && (!desc->rank || desc->shape[desc->rank - 1] > INT64_MAX / 2))
		return tfs_fail(
			why, -EINVAL,
			"safetensors cannot hold '%s': its last dimension cannot be doubled", name);
	return 0;
}

static int by_width_and_name(const void *one, const void *other)
{
	const struct tfs_safetensor *a = one, *b = other;
	int order = (int)tfs_dtype_size(b->desc.dtype) - (int)tfs_dtype_size(a->desc.dtype);

	return order ? order : strcmp(a->name, b->name);
}

static json_t *encode_tensor(const struct tfs_safetensor *tensor)
{
	const struct tensorfs_desc *desc = &tensor->desc;
	json_t *shape = json_array();

	for (size_t i = 0; i < desc->rank; i++) {
		json_int_t values = is_packed(desc) && i + 1 == desc->rank ? 2 : 1;

		if (json_array_append_new(shape, json_integer((json_int_t)desc->shape[i] * values)))
			tfs_out_of_memory();
	}
	return json_pack("{s:s, s:o, s:[II]}", "dtype", type_names[desc->dtype], "shape", shape,
			 "data_offsets", (json_int_t)tensor->offset,
			 (json_int_t)tensor->offset + (json_int_t)desc->size);
}

static char *encode(const struct tfs_safetensor *tensors, size_t count)
{
	/* Transformers refuses a checkpoint that does not name its framework. */
	json_t *root = json_pack("{s:{s:s}}", METADATA, "format", "pt");

	for (size_t i = 0; i < count; i++)
		if (json_object_set_new(root, tensors[i].name, encode_tensor(&tensors[i])))
			tfs_out_of_memory();

	char *text = json_dumps(root, JSON_COMPACT);

	if (!text)
		tfs_out_of_memory();
	json_decref(root);
	return text;
}

/* Gives the tensors their offsets within the data. */
static int lay_out(struct tfs_safetensor *tensors, size_t count, struct tfs_why *why)
{
	uint64_t end = 0;

	if (count)
		qsort(tensors, count, sizeof(*tensors), by_width_and_name);
	for (size_t i = 0; i < count; i++) {
		int err = tfs_safetensors_check(tensors[i].name, &tensors[i].desc, why);

		if (err)
			return err;
		tensors[i].offset = end;
		end += tensors[i].desc.size;
		if (end > INT64_MAX - TFS_SAFETENSORS_JSON_MAX - LENGTH_SIZE)
			return tfs_fail(why, -EFBIG, "the tensors are too large for one file");
	}
	return 0;
}

static int check_length(uint64_t length, struct tfs_why *why)
{
	if (length > TFS_SAFETENSORS_JSON_MAX)
		return tfs_fail(why, -E2BIG,
				"its header of %" PRIu64 " bytes is over safetensors' limit of %d",
				length, TFS_SAFETENSORS_JSON_MAX);
	return 0;
}

int tfs_safetensors_write(struct tfs_safetensor *tensors, size_t count, struct tfs_buf *header,
			  struct tfs_why *why)
{
	int err = lay_out(tensors, count, why);

	if (err)
		return err;

	char *json = encode(tensors, count);
	size_t length = tfs_round_up(strlen(json), DATA_ALIGNMENT);

	if (!(err = check_length(length, why))) {
		tfs_put_u64(header, length);
		tfs_buf_printf(header, "%-*s", (int)length, json);
		for (size_t i = 0; i < count; i++)
			tensors[i].offset += LENGTH_SIZE + length;
	}
	free(json);
	return err;
}

int tfs_safetensors_measure(struct tfs_bytes start, uint64_t file_size, size_t *header_size,
			    struct tfs_why *why)
{
	struct tfs_reader reader = tfs_reader_of(start);
	uint64_t length = tfs_get_u64(&reader);
	int err = check_length(length, why);

	if (err)
		return err;
	if (reader.failed || LENGTH_SIZE + length > file_size)
		return tfs_fail(why, -EINVAL, "it is truncated: it ends inside its header");
	*header_size = LENGTH_SIZE + length;
	return 0;
}

static int parse_dtype(const char *name, uint32_t *dtype, struct tfs_why *why)
{
	for (*dtype = 0; *dtype < TFS_COUNT(type_names); ++*dtype)
		if (type_names[*dtype] && !strcmp(type_names[*dtype], name))
			return 0;
	return tfs_fail(why, -EINVAL, "tensorfs has no dtype for %s", name);
}

static int parse_shape(const json_t *shape, struct tensorfs_desc *desc, struct tfs_why *why)
{
	if (!json_is_array(shape))
		return tfs_fail(why, -EINVAL, "its shape is not a list");
	if (json_array_size(shape) > TENSORFS_RANK_MAX)
		return tfs_fail(why, -E2BIG, "it has more than %d dimensions", TENSORFS_RANK_MAX);
	for (; desc->rank < json_array_size(shape); desc->rank++) {
		const json_t *length = json_array_get(shape, desc->rank);

		if (!json_is_integer(length) || json_integer_value(length) < 0)
			return tfs_fail(why, -EINVAL, "dimension %u is not a count", desc->rank);
		desc->shape[desc->rank] = (uint64_t)json_integer_value(length);
	}
	if (is_packed(desc)) {
		if (!desc->rank || desc->shape[desc->rank - 1] % 2)
			return tfs_fail(why, -EINVAL, "the last dimension of F4 must be even");
		desc->shape[desc->rank - 1] /= 2;
	}
	return tfs_desc_measure(desc, &desc->size, why);
}

static int parse_tensor(json_t *entry, size_t header_size, struct tfs_safetensor *tensor,
			struct tfs_why *why)
{
	struct tensorfs_desc *desc = &tensor->desc;
	json_int_t begin, end;
	json_error_t error;
	const char *dtype;
	json_t *shape;
	int err;

	if (json_unpack_ex(entry, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape",
			   &shape, "data_offsets", &begin, &end))
		return tfs_fail(why, -EINVAL, "it needs a dtype, a shape and two data_offsets (%s)",
				error.text);
	if ((err = parse_dtype(dtype, &desc->dtype, why)) || (err = parse_shape(shape, desc, why)))
		return err;
	if (begin < 0 || end < begin || (uint64_t)(end - begin) != desc->size)
		return tfs_fail(why, -EINVAL,
				"%s of shape (%s) takes %" PRIu64
				" bytes, but its data_offsets are [%lld, %lld]",
				tfs_dtype_name(desc->dtype), tfs_shape_text(desc).text, desc->size,
				begin, end);
	tensor->offset = header_size + (uint64_t)begin;
	return 0;
}

static int parse_tensors(struct tfs_safetensors *file, size_t header_size, struct tfs_why *why)
{
	struct tfs_buf tensors = { 0 };
	const char *name;
	json_t *entry;

	json_object_del(file->json, METADATA);
	json_object_foreach (file->json, name, entry) {
		struct tfs_safetensor tensor = { .name = name };
		struct tfs_why cause;
		int err = parse_tensor(entry, header_size, &tensor, &cause);

		if (err)
			return tfs_fail(why, err, "tensor '%.200s': %s", name, cause.text);
		tfs_buf_append(&tensors, &tensor, sizeof(tensor));
		file->tensors = (struct tfs_safetensor *)tensors.data;
		file->count++;
	}
	return 0;
}

/* An empty tensor goes before the one whose offset it shares. */
static int by_position(const void *one, const void *other)
{
	const struct tfs_safetensor *a = one, *b = other;

	if (a->offset != b->offset)
		return a->offset < b->offset ? -1 : 1;
	return (a->desc.size > b->desc.size) - (a->desc.size < b->desc.size);
}

static int check_tiling(struct tfs_safetensors *file, size_t header_size, uint64_t file_size,
			struct tfs_why *why)
{
	uint64_t end = header_size;

	if (file->count)
		qsort(file->tensors, file->count, sizeof(*file->tensors), by_position);
	for (size_t i = 0; i < file->count; i++) {
		const struct tfs_safetensor *tensor = &file->tensors[i];

		if (tensor->offset != end)
			return tfs_fail(why, -EINVAL, "tensor '%.200s' %s", tensor->name,
					tensor->offset < end ? "overlaps the one before it"
							     : "has a gap before it");
		end += tensor->desc.size;
	}
	if (end != file_size)
		return tfs_fail(why, -EINVAL,
				"it is %s: it has %" PRIu64
				" bytes, and its header promises %" PRIu64,
				end > file_size ? "truncated" : "too long", file_size, end);
	return 0;
}

int tfs_safetensors_parse(struct tfs_bytes start, uint64_t file_size, struct tfs_safetensors *file,
			  struct tfs_why *why)
{
	size_t header_size = 0;
	json_error_t error;
	int err = tfs_safetensors_measure(start, start.size, &header_size, why);

	*file = (struct tfs_safetensors){ 0 };
	if (err)
		return err;
	file->json = json_loadb((const char *)start.data + LENGTH_SIZE, header_size - LENGTH_SIZE,
				JSON_REJECT_DUPLICATES, &error);
	if (!json_is_object(file->json))
		err = tfs_fail(why, -EINVAL, "its header is damaged: %s",
			       file->json ? "it is not a JSON object" : error.text);
	if (err || (err = parse_tensors(file, header_size, why)) ||
	    (err = check_tiling(file, header_size, file_size, why)))
		tfs_safetensors_finish(file);
	return err;
}

void tfs_safetensors_finish(struct tfs_safetensors *file)
{
	free(file->tensors);
	json_decref(file->json);
	*file = (struct tfs_safetensors){ 0 };
}
