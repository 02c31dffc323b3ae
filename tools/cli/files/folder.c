#include "tools/cli/files/folder.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "tensor/formats/shards.h"
#include "tools/cli/files/path.h"

struct folder {
	const char *path;
	struct dirent **entries;
	size_t count;
};

/* macOS leaves a "._model.safetensors" beside each file that it copies. */
static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

static bool is_index(const char *name)
{
	return tfs_has_suffix(name, TFS_INDEX_SUFFIX);
}

static bool is_tensor_file(const char *name)
{
	return tfs_has_suffix(name, ".safetensors") || tfs_has_suffix(name, ".npy");
}

static bool is_pickle(const char *name)
{
	return tfs_has_suffix(name, ".bin") || tfs_has_suffix(name, ".pt") ||
	       tfs_has_suffix(name, ".pth") || tfs_has_suffix(name, ".ckpt");
}

static size_t count_files(const struct folder *folder, bool (*matches)(const char *name))
{
	size_t count = 0;

	for (size_t i = 0; i < folder->count; i++)
		count += matches(folder->entries[i]->d_name);
	return count;
}

static size_t count_shards_of(const struct folder *folder, uint64_t promised)
{
	size_t count = 0;

	for (size_t i = 0; i < folder->count; i++)
		count += tfs_shards_promised(folder->entries[i]->d_name) == promised;
	return count;
}

/* Without an index, only the shards' names can show that a download is unfinished. */
static int check_complete(const struct folder *folder, struct tfs_why *why)
{
	for (size_t i = 0; i < folder->count; i++) {
		uint64_t promised = tfs_shards_promised(folder->entries[i]->d_name);
		size_t count = promised ? count_shards_of(folder, promised) : 0;

		if (count < promised)
			return tfs_fail(why, -EINVAL, "it has only %zu of %" PRIu64 " shards",
					count, promised);
	}
	return 0;
}

static int check_folder(const struct folder *folder, struct tfs_why *why)
{
	size_t indexes = count_files(folder, is_index);

	if (indexes > 1)
		return tfs_fail(why, -EINVAL, "it has %zu indexes of shards; name one", indexes);
	if (indexes)
		return 0;
	if (!count_files(folder, is_tensor_file))
		return tfs_fail(
			why, -EINVAL, "it has no .safetensors or .npy file%s",
			count_files(folder, is_pickle)
				? ", only pickles, which could run code; convert them with safetensors.torch.save_file()"
				: "");
	return check_complete(folder, why);
}

static int visit_files(const struct folder *folder, tfs_file_visitor *visit, void *context,
		       struct tfs_why *why)
{
	bool (*is_wanted)(const char *) = count_files(folder, is_index) ? is_index : is_tensor_file;
	int err = check_folder(folder, why);

	if (err)
		return tfs_fail(why, err, "cannot load %s: %s", folder->path, why->text);
	for (size_t i = 0; i < folder->count && !err; i++) {
		char *path = tfs_path_join(folder->path, folder->entries[i]->d_name);

		err = is_wanted(path) ? visit(context, path, why) : 0;
		free(path);
	}
	return err;
}

int tfs_folder_visit(const char *path, tfs_file_visitor *visit, void *context, struct tfs_why *why)
{
	struct folder folder = { path };
	int count = scandir(path, &folder.entries, is_visible, versionsort);

	if (count < 0)
		return tfs_fail_errno(why, "cannot load %s", path);
	folder.count = (size_t)count;

	int err = visit_files(&folder, visit, context, why);

	for (size_t i = 0; i < folder.count; i++)
		free(folder.entries[i]);
	free(folder.entries);
	return err;
}
