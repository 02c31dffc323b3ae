/* Any bytes as a safetensors file, as the JSON of its header, and as an index of shards. */
#include "tensor/formats/safetensors.h"

#include "tensor/desc.h"
#include "tensor/formats/kind.h"
#include "tensor/formats/shards.h"
#include "tests/fuzz/fuzz.h"

#define SEED_DATA_SIZE 48

static void check_tiling(const struct tfs_safetensors *file, uint64_t end, uint64_t file_size)
{
	for (size_t i = 0; i < file->count; i++) {
		require(!tfs_desc_check(&file->tensors[i].desc, NULL));
		require(file->tensors[i].offset == end);
		end += file->tensors[i].desc.size;
	}
	require(end == file_size);
}

static void check_rewriting(struct tfs_safetensors *file, uint64_t data_size)
{
	struct tfs_safetensors again;
	struct tfs_buf header = { 0 };

	require(!tfs_safetensors_write(file->tensors, file->count, &header, NULL));
	require(!tfs_safetensors_parse(tfs_buf_bytes(&header), header.size + data_size, &again,
				       NULL));
	require(again.count == file->count);
	for (size_t i = 0; i < file->count; i++) {
		const struct tfs_safetensor *written = &file->tensors[i], *read = again.tensors;

		while (read + 1 < again.tensors + again.count && strcmp(read->name, written->name))
			read++;
		require(!strcmp(read->name, written->name) && read->offset == written->offset);
		require(tfs_desc_same_type(&read->desc, &written->desc));
	}
	tfs_safetensors_finish(&again);
	tfs_buf_finish(&header);
}

static void try_file(struct tfs_bytes start, uint64_t file_size)
{
	struct tfs_safetensors file;
	struct tfs_why why = { "" };
	size_t header_size;
	int err = tfs_safetensors_parse(start, file_size, &file, &why);

	if (err) {
		require((err == -EINVAL || err == -E2BIG) && *why.text && !file.count &&
			!file.json);
		return;
	}
	require(!tfs_safetensors_measure(start, file_size, &header_size, NULL));
	check_tiling(&file, header_size, file_size);
	check_rewriting(&file, file_size - header_size);
	tfs_safetensors_finish(&file);
}

/* Few mutations would keep the length in front of the JSON right. */
static void try_header(struct tfs_bytes json)
{
	struct tfs_buf header = { 0 };

	tfs_put_u64(&header, json.size);
	tfs_buf_append(&header, json.data, json.size);
	try_file(tfs_buf_bytes(&header), header.size + SEED_DATA_SIZE);
	tfs_buf_finish(&header);
}

static void try_index(struct tfs_bytes index)
{
	json_t *shards, *names;
	const char *path;

	if (tfs_shards_parse(index, &shards, NULL))
		return;
	json_object_foreach (shards, path, names) {
		require(*path != '/' && strncmp(path, "../", 3) && !strstr(path, "/../"));
		require(json_array_size(names));
		tfs_shards_promised(path);
	}
	json_decref(shards);
}

void fuzz_one(struct tfs_bytes input)
{
	struct tfs_why why = { "" };
	enum tfs_kind kind;

	require(!tfs_kind_of(input, &kind, &why) || *why.text);
	try_file(input, input.size);
	try_header(input);
	try_index(input);
}

static void save_seeds_for(uint32_t dtype)
{
	uint64_t count = SEED_DATA_SIZE / 2 / tfs_dtype_size(dtype);
	struct tfs_safetensor tensors[] = {
		{ "a/w", { SEED_DATA_SIZE / 2, dtype, 2, .shape = { 1, count } } },
		{ "empty", { 0, dtype, 1 } },
		{ "\xc3\xa9\n", tfs_desc_of_bytes(SEED_DATA_SIZE / 2) },
	};
	struct tfs_buf file = { 0 }, json = { 0 };

	if (tfs_safetensors_write(tensors, TFS_COUNT(tensors), &file, NULL))
		return;
	tfs_buf_append(&json, file.data + sizeof(uint64_t), file.size - sizeof(uint64_t));
	seed_save(&json);
	tfs_buf_printf(&file, "%0*d", SEED_DATA_SIZE, 0);
	seed_save(&file);
}

void fuzz_make_seeds(void)
{
	for (uint32_t dtype = 0; tfs_dtype_name(dtype); dtype++)
		save_seeds_for(dtype);
	seed_save_text(
		TFS_BYTE_ORDER_MARK
		"{\"weight_map\": {\"w\": \"a/./m-00001-of-00002.safetensors\", \"b\": \"..b\"}}");
}
