/* tensorfs save: fetches a few tensors at a time, so that a step may be larger than the pool. */
#include <errno.h>
#include <string.h>

#include "common/alloc.h"
#include "tensor/desc.h"
#include "tensor/edge.h"
#include "tensor/formats/npy.h"
#include "tensor/formats/safetensors.h"
#include "tools/cli/commands.h"
#include "tools/cli/files/catalog.h"
#include "tools/cli/files/path.h"
#include "tools/cli/files/progress.h"
#include "tools/cli/files/receipt.h"
#include "tools/cli/files/replacement.h"
#include "tools/cli/files/staging.h"
#include "tools/cli/output.h"

#define GROUP_KEYS 1024
#define GROUP_SIZE (32 * TFS_MIB)

static const char help[] =
	"Usage: tensorfs save STEP FILE [--json]\n\n"
	"Writes the tensors of a step, of a folder in one, or of a single key to a safetensors file.\n"
	"If FILE ends in .npy, it writes one key as a NumPy file. FILE is replaced only once the\n"
	"new one is whole and on the disk.\n\n" TFS_HELP_SOCKET
	"  --json  print what was saved as JSON\n\n"
	"Examples:\n\n"
	"  tensorfs save /tensorfs/7 model.safetensors\n"
	"  tensorfs save /tensorfs/7/layers/0/w w.npy";

struct save {
	struct tfs_place place;
	struct tensorfs *fs;
	struct tfs_catalog catalog;
	struct tfs_safetensor *tensors; /* in the file's order; `user` is the catalog's item */
	size_t count;
	uint64_t size;
	struct tfs_buf header;
	struct tfs_replacement file;
	struct tfs_staging_buffer staging;
	struct tfs_progress progress;
};

static bool is_one_key(const struct save *save)
{
	return save->catalog.count == 1 && save->catalog.items[0].key == save->place.key;
}

/* Relative to the path that was given, so that loading it there again restores the keys. */
static const char *name_in_file(const struct save *save, const char *key)
{
	if (is_one_key(save))
		return tfs_key_leaf(key);
	return *save->place.key ? key + strlen(save->place.key) + 1 : key;
}

static int choose_tensors(struct save *save, const char *path, struct tfs_why *why)
{
	save->tensors = tfs_alloc(save->catalog.count * sizeof(*save->tensors));
	for (size_t i = 0; i < save->catalog.count; i++) {
		struct tensorfs_item *item = &save->catalog.items[i];

		if (!is_one_key(save) && tfs_key_is_edge(item->key)) {
			tfs_print_line(stderr, TFS_PLAIN, "tensorfs: leaving out the queue %s",
				       item->key);
			continue;
		}
		save->tensors[save->count++] =
			(struct tfs_safetensor){ name_in_file(save, item->key), item->tensor.desc,
						 .user = item };
		save->size += item->tensor.desc.size;
	}
	return save->count ? 0 : tfs_fail(why, -ENOENT, "there is no tensor in %s", path);
}

static int make_header(struct save *save, const char *file, struct tfs_why *why)
{
	if (!tfs_has_suffix(file, ".npy")) {
		int err = tfs_safetensors_write(save->tensors, save->count, &save->header, why);

		return err ? tfs_fail(why, err, "cannot write %s: %s", file, why->text) : 0;
	}
	if (!is_one_key(save))
		return tfs_fail(
			why, -EINVAL,
			"an .npy file holds one tensor; name a key, or a .safetensors file");
	tfs_npy_write(&save->tensors[0].desc, &save->header);
	return 0;
}

static int write_tensor(struct save *save, const struct tensorfs_item *listed,
			const struct tensorfs_tensor *view, struct tfs_why *why)
{
	/* Otherwise the file would mix two versions of a model, and might not match its header. */
	if (view->id != listed->tensor.id || !tfs_desc_same_type(&view->desc, &listed->tensor.desc))
		return tfs_fail(why, -ESTALE,
				"'%s' was replaced while it was being saved; try again",
				listed->key);
	for (struct tfs_piece piece = tfs_piece_first(view); piece.size;
	     piece = tfs_piece_after(piece)) {
		const void *bytes;
		int err = tfs_staging_buffer_read(&save->staging, piece, &bytes, why);

		if (err || (err = tfs_replacement_write(&save->file, bytes, piece.size, why)))
			return err;
		tfs_progress_add(&save->progress, piece.size);
	}
	return 0;
}

static int write_group(struct save *save, const struct tfs_safetensor *tensors, size_t count,
		       struct tfs_why *why)
{
	const struct tensorfs_options options = { .flags = TENSORFS_NO_WAIT };
	struct tensorfs_item *views = tfs_alloc(count * sizeof(*views));

	for (size_t i = 0; i < count; i++)
		views[i].key = ((const struct tensorfs_item *)tensors[i].user)->key;

	int err = tfs_view_for_reading(save->fs, save->place.step, views, count, options, why);

	for (size_t i = 0; i < count && !err; i++)
		err = write_tensor(save, tensors[i].user, &views[i].tensor, why);
	tensorfs_run(save->fs, TENSORFS_OP_RELEASE, NULL, views, count, NULL);
	free(views);
	return err;
}

/* At least one, however large it is. */
static size_t count_group(const struct tfs_safetensor *tensors, size_t left)
{
	uint64_t size = tensors[0].desc.size;
	size_t count = 1;

	while (count < tfs_min(left, GROUP_KEYS) && size + tensors[count].desc.size <= GROUP_SIZE)
		size += tensors[count++].desc.size;
	return count;
}

static int write_file(struct save *save, const char *path, struct tfs_why *why)
{
	int err = tfs_replacement_init(&save->file, path, why);

	if (err)
		return err;
	tfs_progress_init(&save->progress, "saving", save->size);
	err = tfs_replacement_write(&save->file, save->header.data, save->header.size, why);
	for (size_t done = 0, count; done < save->count && !err; done += count) {
		count = count_group(save->tensors + done, save->count - done);
		err = write_group(save, save->tensors + done, count, why);
	}
	if (!err)
		err = tfs_replacement_commit(&save->file, why);
	tfs_progress_finish(&save->progress);
	tfs_replacement_finish(&save->file);
	return err;
}

static int run(const struct tfs_arguments *arguments)
{
	const char *step = arguments->words[0], *file = arguments->words[1];
	struct save save = { 0 };
	struct tfs_why why;
	int err;

	if (!(err = tfs_place_find(step, TFS_AT_STEP, &save.place, &why)) &&
	    !(err = tfs_place_connect(&save.place, &save.fs, &why)) &&
	    !(err = tfs_catalog_init(&save.catalog, save.fs, &save.place, &why)) &&
	    !(err = choose_tensors(&save, step, &why)) && !(err = make_header(&save, file, &why)) &&
	    !(err = write_file(&save, file, &why)))
		tfs_print_receipt(arguments, "saved", save.count, save.size);
	tensorfs_disconnect(save.fs);
	tfs_staging_buffer_finish(&save.staging);
	tfs_catalog_finish(&save.catalog);
	tfs_buf_finish(&save.header);
	free(save.tensors);
	return tfs_exit_status(err, &why);
}

const struct tfs_command tfs_save_command = {
	.name = "save",
	.summary = "write a step to a .safetensors file, or a key to an .npy file",
	.help = help,
	.options = { "json" },
	.takes = "a step and a file",
	.min_words = 2,
	.max_words = 2,
	.run = run,
};
