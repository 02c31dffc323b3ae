#include "tensor/formats/shards.h"

#include <errno.h>
#include <string.h>

#include "common/alloc.h"
#include "tensor/formats/literal.h"

static bool stays_in_folder(const char *path)
{
	if (!*path || *path == '/')
		return false;
	for (; *path; path += strspn(path, "/")) {
		size_t length = strcspn(path, "/");

		if (length == 2 && !strncmp(path, "..", 2))
			return false;
		path += length;
	}
	return true;
}

static int add_tensor(json_t *shards, const char *name, const char *shard, struct tfs_why *why)
{
	if (!shard || !stays_in_folder(shard))
		return tfs_fail(why, -EINVAL,
				"it does not put '%.200s' in a file of its own folder", name);
	if (!json_object_get(shards, shard))
		json_object_set_new(shards, shard, json_array());
	if (json_array_append_new(json_object_get(shards, shard), json_string(name)))
		tfs_out_of_memory();
	return 0;
}

static int invert(json_t *weight_map, json_t *shards, struct tfs_why *why)
{
	const char *name;
	json_t *shard;

	if (!json_object_size(weight_map))
		return tfs_fail(
			why, -EINVAL,
			"it is JSON, but no index of shards: it has no tensors in a weight_map");
	json_object_foreach (weight_map, name, shard) {
		int err = add_tensor(shards, name, json_string_value(shard), why);

		if (err)
			return err;
	}
	return 0;
}

int tfs_shards_parse(struct tfs_bytes index, json_t **shards, struct tfs_why *why)
{
	struct tfs_reader text = tfs_reader_of(index);
	json_error_t error;

	if (text.left && *text.next == (uint8_t)*TFS_BYTE_ORDER_MARK)
		tfs_literal_accept(&text, TFS_BYTE_ORDER_MARK);

	json_t *root = json_loadb((const char *)text.next, text.left,
				  JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, &error);

	*shards = NULL;
	if (!root)
		return tfs_fail(why, -EINVAL, "its JSON is damaged at line %d: %s", error.line,
				error.text);

	json_t *inverse = json_object();
	int err = invert(json_object_get(root, "weight_map"), inverse, why);

	if (!err)
		*shards = json_incref(inverse);
	json_decref(inverse);
	json_decref(root);
	return err;
}

uint64_t tfs_shards_promised(const char *file_name)
{
	const char *dash = strrchr(file_name, '-');
	char *end;

	if (!dash || dash - file_name < 3 || strncmp(dash - 3, "-of", 3))
		return 0;

	uint64_t count = strtoull(dash + 1, &end, 10);

	return strcmp(end, ".safetensors") ? 0 : count;
}
