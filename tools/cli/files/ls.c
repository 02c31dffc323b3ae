/* tensorfs ls: the tensors under some paths, without moving any. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tensor/desc.h"
#include "tools/cli/commands.h"
#include "tools/cli/files/catalog.h"
#include "tools/cli/files/label.h"
#include "tools/cli/grid.h"

static const char help[] =
	"Usage: tensorfs ls [PATH...] [--json]\n\n"
	"Lists the dtype, shape, size, device and holders of every tensor under each PATH: a mount,\n"
	"a step, a folder or a key. The default is the working folder if that is in a tensorfs,\n"
	"or else $TENSORFS_MOUNT, $TENSORFS_SOCKET or " TFS_DEFAULT_MOUNT
	". It neither waits nor moves a tensor.\n\n" TFS_HELP_SOCKET
	"  --json  print an array with an object for each key\n\n"
	"Examples:\n\n"
	"  tensorfs ls /tensorfs/7/layers\n"
	"  tensorfs ls /tensorfs/7 --json | jq 'map(.size) | add'";

struct listing {
	json_t *array; /* NULL without --json */
	struct tfs_grid grid;
	size_t count;
	uint64_t size;
};

static void add_row(struct tfs_grid *grid, const struct tfs_label *label)
{
	const struct tensorfs_desc *desc = label->desc;
	bool is_dead = desc->flags & TENSORFS_DEAD;

	tfs_grid_text(grid, label->step);
	tfs_grid_text(grid, label->key);
	tfs_grid_cell(grid, is_dead ? TFS_WARNING : TFS_PLAIN, "%s%s", tfs_dtype_name(desc->dtype),
		      is_dead ? " (dead)" : "");
	tfs_grid_cell(grid, TFS_PLAIN, "[%s]", tfs_shape_text(desc).text);
	tfs_grid_text(grid, tfs_size_text(desc->size).text);
	tfs_grid_text(grid, label->device.text);
	tfs_grid_text(grid, label->holders ? label->holders : "");
}

static void add_key(struct listing *listing, const struct tfs_label *label)
{
	if (!listing->array && !listing->count)
		tfs_grid_init(&listing->grid, "STEP KEY DTYPE SHAPE >SIZE DEVICE HOLDERS");
	if (listing->array)
		json_array_append_new(listing->array, tfs_label_json(label));
	else
		add_row(&listing->grid, label);
	listing->count++;
	listing->size += label->desc->size;
}

static int list_step(struct listing *listing, struct tensorfs *fs, const struct tfs_place *place,
		     struct tfs_why *why)
{
	struct tfs_catalog catalog;
	int err = tfs_catalog_init(&catalog, fs, place, why);
	struct tfs_label *labels = tfs_labels_create(fs, place->step, catalog.items, catalog.count);

	for (size_t i = 0; i < catalog.count; i++)
		add_key(listing, &labels[i]);
	tfs_labels_destroy(labels, catalog.count);
	tfs_catalog_finish(&catalog);
	return err;
}

/* One step that cannot be listed does not hide the others. */
static int list_steps(struct listing *listing, struct tensorfs *fs, struct tfs_place place,
		      struct tfs_why *why)
{
	char **steps = NULL;
	size_t count = 0;
	int err = tfs_list_naturally(fs, NULL, &steps, &count, why);

	for (size_t i = 0; i < count; i++) {
		tfs_copy_text(place.step, sizeof(place.step), steps[i]);

		int result = list_step(listing, fs, &place, err ? NULL : why);

		err = err || result == -ENOENT ? err : result;
	}
	free(steps);
	return err;
}

/* For a path with no tensor under it. Only a mount has empty folders inside a step. */
static int check_exists(struct tensorfs *fs, const struct tfs_place *place, const char *path)
{
	char **steps = NULL;
	size_t count = 0;
	int err = *place->step ? -ENOENT : 0;

	if (!place->is_socket)
		return access(path, F_OK) ? -errno : 0;
	if (err && !*place->key)
		tensorfs_list(fs, NULL, &steps, &count);
	for (size_t i = 0; i < count && err; i++)
		err = strcmp(steps[i], place->step) ? err : 0;
	free(steps);
	return err;
}

static int list_path(struct listing *listing, const char *path)
{
	size_t count_before = listing->count;
	struct tensorfs *fs = NULL;
	struct tfs_place place;
	struct tfs_why why;
	int err = tfs_place_find(path, TFS_AT_ROOT, &place, &why);

	if (!err && !(err = tfs_place_connect(&place, &fs, &why)))
		err = *place.step ? list_step(listing, fs, &place, &why)
				  : list_steps(listing, fs, place, &why);
	if (!err && listing->count == count_before && (err = check_exists(fs, &place, path)))
		tfs_why_set(&why, "cannot list %s: %s", path, strerror(-err));
	tensorfs_disconnect(fs);
	return tfs_exit_status(err, &why);
}

static const char *default_path(void)
{
	struct tfs_place place;

	return tfs_place_find(".", TFS_AT_ROOT, &place, NULL) ? tensorfs_default_path() : ".";
}

static void print_listing(struct listing *listing)
{
	if (listing->array) {
		tfs_print_json(listing->array);
		json_decref(listing->array);
		return;
	}
	if (listing->count)
		tfs_grid_print(&listing->grid, stdout);
	if (listing->count > 1 && tfs_is_terminal(stdout))
		tfs_print_line(stdout, TFS_DIM, "%zu tensors, %s", listing->count,
			       tfs_size_text(listing->size).text);
}

static int run(const struct tfs_arguments *arguments)
{
	struct listing listing = { .array = arguments->wants_json ? json_array() : NULL };
	int status = arguments->count ? EXIT_SUCCESS : list_path(&listing, default_path());

	for (size_t i = 0; i < arguments->count; i++) {
		int result = list_path(&listing, arguments->words[i]);

		status = status ? status : result;
	}
	print_listing(&listing);
	return status;
}

const struct tfs_command tfs_ls_command = {
	.name = "ls",
	.summary = "list tensors with their dtype, shape, size, device and holders",
	.help = help,
	.options = { "json" },
	.max_words = SIZE_MAX,
	.run = run,
};
