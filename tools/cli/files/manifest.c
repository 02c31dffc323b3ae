#include "tools/cli/files/manifest.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/alloc.h"
#include "tensor/desc.h"
#include "tensor/edge.h"
#include "tensor/formats/kind.h"
#include "tensor/formats/safetensors.h"
#include "tensor/formats/shards.h"
#include "tools/cli/files/folder.h"
#include "tools/cli/files/path.h"

/* A file whose header is being read. */
struct source {
	struct tfs_manifest *manifest;
	struct tfs_input *input;
	struct tfs_buf start;
	enum tfs_kind kind;
};

static char *key_for(const struct tfs_manifest *manifest, const char *name)
{
	return tfs_path_join(manifest->folder, name);
}

static int check_key(const struct tfs_manifest *manifest, const char *key, struct tfs_why *why)
{
	const struct tfs_file_tensor *twin = tfs_table_find_name(&manifest->tensors, key);

	if (twin)
		return tfs_fail(why, -EEXIST,
				"'%s' is in %s too; load them into different steps or folders", key,
				twin->input->path);
	if (tfs_key_is_edge(key))
		return tfs_fail(why, -EINVAL, "'%s' would be an edge key, which is a queue", key);
	if (tfs_table_count(&manifest->tensors) == TENSORFS_BATCH_MAX)
		return tfs_fail(why, -E2BIG, "one load may have at most %d tensors",
				TENSORFS_BATCH_MAX);
	return tfs_key_check(key, why);
}

static int add_tensor(struct source *source, const char *name, const struct tfs_npy *layout,
		      struct tfs_why *why)
{
	struct tfs_manifest *manifest = source->manifest;
	char *key = key_for(manifest, name);
	int err = check_key(manifest, key, why);

	if (!err) {
		struct tfs_file_tensor *stored = tfs_alloc(sizeof(*stored) + strlen(key) + 1);

		stored->input = source->input;
		stored->layout = *layout;
		memcpy(stored->key, key, strlen(key) + 1);
		tfs_table_add_name(&manifest->tensors, &stored->slot, stored->key);
		manifest->size += layout->desc.size;
	}
	free(key);
	return err;
}

static int give_dtype(struct tensorfs_desc *desc, const uint32_t *dtype, struct tfs_why *why)
{
	uint32_t width = tfs_dtype_size(desc->dtype);

	if (!dtype || tfs_dtype_size(*dtype) != width)
		return tfs_fail(
			why, -EINVAL,
			"it says only that its elements have %u bits; name their type, as in --dtype %s",
			8 * width,
			width == 1   ? "float8_e4m3fn"
			: width == 2 ? "bfloat16"
				     : "complex32");
	desc->dtype = *dtype;
	return 0;
}

static int add_npy(struct source *source, struct tfs_why *why)
{
	struct tfs_npy npy;
	int err = tfs_npy_parse(tfs_buf_bytes(&source->start), source->input->size, &npy, why);

	if (!err && npy.lacks_a_type)
		err = give_dtype(&npy.desc, source->manifest->raw_dtype, why);
	if (err)
		return err;

	char *stem = tfs_strdup(basename(source->input->path)), name[TFS_KEY_MAX + 1] = "";

	if (tfs_has_suffix(stem, ".npy"))
		*strrchr(stem, '.') = '\0';
	tfs_key_append_name(name, sizeof(name), stem);
	free(stem);
	return add_tensor(source, name, &npy, why);
}

static int add_safetensors(struct source *source, struct tfs_why *why)
{
	struct tfs_safetensors file = { 0 };
	uint64_t size = source->input->size;
	size_t header_size;
	int err = tfs_safetensors_measure(tfs_buf_bytes(&source->start), size, &header_size, why);

	if (!err)
		err = tfs_input_read_start(source->input, header_size, &source->start, why);
	if (!err)
		err = tfs_safetensors_parse(tfs_buf_bytes(&source->start), size, &file, why);
	for (size_t i = 0; i < file.count && !err; i++) {
		const struct tfs_safetensor *tensor = &file.tensors[i];

		err = add_tensor(source, tensor->name,
				 &(struct tfs_npy){ tensor->desc, tensor->offset }, why);
	}
	tfs_safetensors_finish(&file);
	return err;
}

/* Whatever the result, the caller frees source->start. */
static int open_source(struct source *source, const char *path, struct tfs_why *why)
{
	int err = tfs_input_open(path, &source->input, why);

	if (err)
		return err;
	source->input->next = source->manifest->inputs;
	source->manifest->inputs = source->input;
	err = tfs_input_read_start(source->input, TFS_NPY_HEADER_MAX, &source->start, why);
	return err ? err : tfs_kind_of(tfs_buf_bytes(&source->start), &source->kind, why);
}

static int check_promise(const struct source *shard, const char *name, struct tfs_why *why)
{
	char *key = key_for(shard->manifest, name);
	const struct tfs_file_tensor *stored = tfs_table_find_name(&shard->manifest->tensors, key);

	free(key);
	if (!stored || stored->input != shard->input)
		return tfs_fail(why, -EINVAL, "it lacks '%s', which the index promises", name);
	return 0;
}

static int add_shard(const struct source *index, const char *name, const json_t *promised,
		     struct tfs_why *why)
{
	struct source shard = { index->manifest };
	char *path = tfs_path_beside(index->input->path, name);
	int err = open_source(&shard, path, why);

	if (!err)
		err = shard.kind == TFS_KIND_SAFETENSORS
			      ? add_safetensors(&shard, why)
			      : tfs_fail(why, -EINVAL, "it is not a safetensors file");
	for (size_t i = 0; i < json_array_size(promised) && !err; i++)
		err = check_promise(&shard, json_string_value(json_array_get(promised, i)), why);
	tfs_buf_finish(&shard.start);
	free(path);
	return err ? tfs_fail(why, err, "shard %s: %s", name, why->text) : 0;
}

static int add_index(struct source *index, struct tfs_why *why)
{
	json_t *shards = NULL, *promised;
	const char *name;
	int err;

	if (index->input->size > TFS_INDEX_MAX)
		return tfs_fail(why, -E2BIG, "it is JSON, but too large for an index of shards");
	if ((err = tfs_input_read_start(index->input, TFS_INDEX_MAX, &index->start, why)) ||
	    (err = tfs_shards_parse(tfs_buf_bytes(&index->start), &shards, why)))
		return err;
	json_object_foreach (shards, name, promised)
		if ((err = add_shard(index, name, promised, why)))
			break;
	json_decref(shards);
	return err;
}

static int add_file(void *manifest, const char *path, struct tfs_why *why)
{
	static int (*const add[])(struct source *, struct tfs_why *) = {
		[TFS_KIND_NPY] = add_npy,
		[TFS_KIND_SAFETENSORS] = add_safetensors,
		[TFS_KIND_INDEX] = add_index,
	};
	struct source source = { manifest };
	int err = open_source(&source, path, why);

	if (!err)
		err = add[source.kind](&source, why);
	tfs_buf_finish(&source.start);
	return err ? tfs_fail(why, err, "cannot load %s: %s", path, why->text) : 0;
}

int tfs_manifest_add(struct tfs_manifest *manifest, const char *path, struct tfs_why *why)
{
	struct stat status;

	if (!stat(path, &status) && S_ISDIR(status.st_mode))
		return tfs_folder_visit(path, add_file, manifest, why);
	return add_file(manifest, path, why);
}

void tfs_manifest_finish(struct tfs_manifest *manifest)
{
	tfs_table_for_each (stored, &manifest->tensors, struct tfs_file_tensor) {
		tfs_table_remove(&manifest->tensors, &stored->slot);
		free(stored);
	}
	for (struct tfs_input *input; (input = manifest->inputs);) {
		manifest->inputs = input->next;
		tfs_input_close(input);
	}
}
