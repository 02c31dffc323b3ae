#include "tools/cli/files/catalog.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "common/alloc.h"
#include "common/buf.h"
#include "tools/cli/files/overlap.h"

static int by_natural_order(const void *one, const void *other)
{
	return strverscmp(*(char *const *)one, *(char *const *)other);
}

int tfs_list_naturally(struct tensorfs *fs, const char *step, char ***names, size_t *count,
		       struct tfs_why *why)
{
	int err = tfs_library_result(tensorfs_list(fs, step, names, count), why);

	if (!err)
		qsort(*names, *count, sizeof(**names), by_natural_order);
	return err;
}

static bool is_under(const char *key, const char *folder)
{
	size_t length = strlen(folder);

	return !length || (!strncmp(key, folder, length) && key[length] == '/');
}

static int list_folder(struct tfs_catalog *catalog, struct tensorfs *fs,
		       const struct tfs_place *place, struct tfs_why *why)
{
	size_t count = 0;
	int err = tfs_list_naturally(fs, place->step, &catalog->names, &count, why);

	if (err)
		return err;
	free(catalog->items);
	catalog->items = tfs_alloc(count * sizeof(*catalog->items));
	for (size_t i = 0; i < count; i++)
		if (is_under(catalog->names[i], place->key))
			catalog->items[catalog->count++].key = catalog->names[i];
	return 0;
}

struct place_items {
	const struct tfs_place *place;
	struct tensorfs_item *items;
};

static void drop_if_symlink(void *context, size_t index)
{
	const struct place_items *found = context;
	struct tensorfs_item *item = &found->items[index];
	char name[TFS_ESCAPED_KEY_MAX + 1];
	struct tfs_buf path = { 0 };
	struct stat status;

	if (item->status || item->tensor.desc.dtype != TENSORFS_UINT8)
		return;
	tfs_key_to_name(item->key, name);
	tfs_buf_printf(&path, "%s/%s/%s", found->place->root, found->place->step, name);
	if (!lstat((char *)path.data, &status) && S_ISLNK(status.st_mode))
		item->status = -ENOENT;
	tfs_buf_finish(&path);
}

/*
 * A daemon that has run since before an upgrade may refuse TENSORFS_NO_SYMLINKS. Its tensors must
 * be saved before it is restarted, so its mount then tells which keys are symlinks.
 */
static int stat_tensors(struct tensorfs *fs, const struct tfs_place *place,
			struct tensorfs_item *items, size_t count, struct tfs_why *why)
{
	const struct tensorfs_options options = { .flags = TENSORFS_NO_SYMLINKS };

	if (tensorfs_run(fs, TENSORFS_OP_STAT, place->step, items, count, &options) != -EINVAL)
		return 0;
	if (place->is_socket)
		return tfs_fail(
			why, -EINVAL,
			"%s (if the daemon is older than this command, go through its mount)",
			tensorfs_error());
	tensorfs_run(fs, TENSORFS_OP_STAT, place->step, items, count, NULL);
	tfs_overlap(count, drop_if_symlink, &(struct place_items){ place, items });
	return 0;
}

/* Leaves out symlinks, and keys that have gone since they were listed. Other errors fail it. */
static int describe(struct tfs_catalog *catalog, struct tensorfs *fs, const struct tfs_place *place,
		    struct tfs_why *why)
{
	struct tensorfs_item *items = catalog->items;
	size_t count = catalog->count;

	for (size_t done = 0; done < count; done += TENSORFS_BATCH_MAX) {
		int err = stat_tensors(fs, place, items + done,
				       tfs_min(count - done, TENSORFS_BATCH_MAX), why);

		if (err)
			return err;
	}
	catalog->count = 0;
	for (size_t i = 0; i < count; i++) {
		int err = items[i].status;

		if (err && err != -ENOENT)
			return tfs_fail(why, err, "step %s, key '%s': %s", place->step,
					items[i].key, strerror(-err));
		if (!err)
			items[catalog->count++] = items[i];
	}
	return 0;
}

int tfs_catalog_init(struct tfs_catalog *catalog, struct tensorfs *fs,
		     const struct tfs_place *place, struct tfs_why *why)
{
	int err = 0;

	*catalog = (struct tfs_catalog){ 0 };
	if (*place->key) {
		catalog->items = tfs_alloc(sizeof(*catalog->items));
		catalog->items[catalog->count++].key = place->key;
		err = describe(catalog, fs, place, why);
	}
	if (!err && !catalog->count && !(err = list_folder(catalog, fs, place, why)))
		err = describe(catalog, fs, place, why);
	if (err)
		tfs_catalog_finish(catalog);
	return err;
}

void tfs_catalog_finish(struct tfs_catalog *catalog)
{
	free(catalog->items);
	free(catalog->names);
	*catalog = (struct tfs_catalog){ 0 };
}
