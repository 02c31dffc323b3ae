/* tensorfs load: checks every header, fills pool memory, and only then publishes, in one batch. */
#include <errno.h>
#include <signal.h>

#include "common/alloc.h"
#include "common/text.h"
#include "tensor/formats/reorder.h"
#include "tools/cli/commands.h"
#include "tools/cli/files/manifest.h"
#include "tools/cli/files/place.h"
#include "tools/cli/files/progress.h"
#include "tools/cli/files/receipt.h"
#include "tools/cli/files/signals.h"
#include "tools/cli/files/staging.h"

static const char help[] =
	"Usage: tensorfs load FILE... STEP [OPTION...]\n\n"
	"Publishes all the tensors of the files, or none. A FILE is a .safetensors file, an .npy\n"
	"file, an index of shards, or a folder with those. STEP is the path of a step, or of a\n"
	"folder in one. An .npy file's key is its name without the suffix.\n\n" TFS_HELP_SOCKET
	"  --device cpu|cuda:N  where to keep them (cpu)\n"
	"  --ttl SECONDS        remove them after this long\n"
	"  --dtype NAME         of .npy files that give only a width, as for bfloat16\n"
	"  --timeout SECONDS    wait up to this long for room in a full pool\n"
	"  --json               print what was loaded as JSON\n\n"
	"Examples:\n\n"
	"  tensorfs load ~/models/gpt2 /tensorfs/gpt2 --device cuda:0\n"
	"  tensorfs load x.npy y.npy /tensorfs/7/batch";

struct load {
	struct tfs_place place;
	struct tfs_manifest manifest;
	struct tensorfs *fs;
	struct tensorfs_item *items; /* in the manifest's order */
	size_t count;
	bool replaces_keys;
	struct tfs_staging_buffer staging;
	struct tfs_progress progress;
};

static volatile sig_atomic_t postponed_signal;

/* `column_major` is the whole of a tensor that is stored in that order, or else NULL. */
static int fill_piece(struct load *load, const struct tfs_file_tensor *stored,
		      const void *column_major, struct tfs_piece piece, struct tfs_why *why)
{
	const struct tfs_npy *layout = &stored->layout;
	void *room = tfs_staging_buffer_space(&load->staging, piece);
	int err = 0;

	if (column_major)
		tfs_reorder_axes(&layout->desc, column_major, piece.offset, piece.size, room);
	else
		err = tfs_input_read(stored->input, layout->offset + piece.offset, piece.size, room,
				     why);
	if (err)
		return err;
	if (layout->is_swapped)
		tfs_reorder_bytes(layout->desc.dtype, room, piece.size);
	tfs_progress_add(&load->progress, piece.size);
	return tfs_staging_buffer_deliver(&load->staging, piece, why);
}

static int fill_tensor(struct load *load, const struct tfs_file_tensor *stored,
		       const struct tensorfs_tensor *tensor, struct tfs_why *why)
{
	uint64_t size = tensor->desc.size;
	void *column_major = NULL;
	int err = 0;

	if (stored->layout.is_fortran && size) {
		column_major = malloc(size);
		err = column_major
			      ? tfs_input_read(stored->input, stored->layout.offset, size,
					       column_major, why)
			      : tfs_fail(why, -ENOMEM, "there is no memory to transpose it in");
	}
	for (struct tfs_piece piece = tfs_piece_first(tensor); piece.size && !err;
	     piece = tfs_piece_after(piece))
		err = fill_piece(load, stored, column_major, piece, why);
	free(column_major);
	return err ? tfs_fail(why, err, "cannot load %s: %s", stored->input->path, why->text) : 0;
}

static int fill(struct load *load, struct tfs_why *why)
{
	struct tensorfs_item *item = load->items;
	int err = 0;

	tfs_progress_init(&load->progress, "loading", load->manifest.size);
	tfs_table_for_each (stored, &load->manifest.tensors, struct tfs_file_tensor)
		if ((err = fill_tensor(load, stored, &item++->tensor, why)))
			break;
	tfs_progress_finish(&load->progress);
	return err;
}

static int allocate(struct load *load, const struct tfs_arguments *arguments, struct tfs_why *why)
{
	struct tensorfs_options options = {
		.device = arguments->device,
		.timeout_ms = arguments->timeout_ms,
		.flags = arguments->timeout_ms ? TENSORFS_WAIT_FOR_ROOM : 0,
	};

	load->items = tfs_alloc(tfs_table_count(&load->manifest.tensors) * sizeof(*load->items));
	tfs_table_for_each (stored, &load->manifest.tensors, struct tfs_file_tensor)
		load->items[load->count++] =
			(struct tensorfs_item){ .key = stored->key,
						.tensor.desc = stored->layout.desc };

	int err =
		tensorfs_run(load->fs, TENSORFS_OP_ALLOC, NULL, load->items, load->count, &options);

	return err ? tfs_fail(why, err, "cannot load %s: %s",
			      tfs_size_text(load->manifest.size).text, tensorfs_error())
		   : 0;
}

/* Fails if a key's home is down, before publishing has replaced any of the old values. */
static int look_before_publishing(struct load *load, const struct tfs_arguments *arguments,
				  struct tfs_why *why)
{
	const struct tensorfs_options options = { .timeout_ms = arguments->timeout_ms };
	struct tensorfs_item *olds = tfs_alloc(load->count * sizeof(*olds));
	int err = 0;

	for (size_t i = 0; i < load->count; i++)
		olds[i].key = load->items[i].key;
	tensorfs_run(load->fs, TENSORFS_OP_STAT, load->place.step, olds, load->count, &options);
	for (size_t i = 0; i < load->count && !err; i++) {
		load->replaces_keys |= !olds[i].status;
		if (olds[i].status == -EHOSTDOWN || olds[i].status == -ETIMEDOUT)
			err = tfs_fail(
				why, olds[i].status,
				"the home of '%.300s' does not answer, so nothing was published; see tensorfs status",
				olds[i].key);
	}
	free(olds);
	return err;
}

/* Removes what was published, so that readers find no half model. Those items have no handle. */
static void withdraw(struct load *load, struct tfs_why *why)
{
	size_t count = 0;

	for (size_t i = 0; i < load->count; i++)
		if (!load->items[i].tensor.handle)
			load->items[count++] = (struct tensorfs_item){ .key = load->items[i].key };
	if (!count)
		return;
	if (count == load->count && load->replaces_keys) {
		tfs_why_set(why, "%s; all are published, and stay, since they replaced keys",
			    why->text);
		return;
	}

	int err = tensorfs_run(load->fs, TENSORFS_OP_UNLINK, load->place.step, load->items, count,
			       NULL);

	tfs_why_set(why, "%s; the %zu published before that %s", why->text, count,
		    err ? "may remain" : "were removed again");
}

static void postpone(int signal)
{
	postponed_signal = signal;
}

static int publish(struct load *load, const struct tfs_arguments *arguments, struct tfs_why *why)
{
	struct tensorfs_options options = { .ttl_ms = arguments->ttl_ms };

	/* The node cancels the rest of a batch whose process ends. */
	tfs_on_interruption(postpone);

	int err = tfs_library_result(tensorfs_run(load->fs, TENSORFS_OP_PUBLISH, load->place.step,
						  load->items, load->count, &options),
				     why);

	if (err)
		withdraw(load, why);
	tfs_on_interruption(SIG_DFL);
	if (postponed_signal)
		raise(postponed_signal);
	return err;
}

static int read_headers(struct load *load, const struct tfs_arguments *arguments,
			struct tfs_why *why)
{
	int err = 0;

	load->manifest.folder = load->place.key;
	load->manifest.raw_dtype = arguments->has_dtype ? &arguments->dtype : NULL;
	for (size_t i = 0; i + 1 < arguments->count && !err; i++)
		err = tfs_manifest_add(&load->manifest, arguments->words[i], why);
	return err;
}

static int run(const struct tfs_arguments *arguments)
{
	const char *step = arguments->words[arguments->count - 1];
	struct load load = { 0 };
	struct tfs_why why;
	int err;

	if (!(err = tfs_place_find(step, TFS_AT_STEP, &load.place, &why)) &&
	    !(err = tfs_place_connect(&load.place, &load.fs, &why)) &&
	    !(err = read_headers(&load, arguments, &why)) &&
	    !(err = allocate(&load, arguments, &why)) && !(err = fill(&load, &why)) &&
	    !(err = look_before_publishing(&load, arguments, &why)) &&
	    !(err = publish(&load, arguments, &why)))
		tfs_print_receipt(arguments, "loaded", load.count, load.manifest.size);
	tensorfs_disconnect(load.fs);
	tfs_staging_buffer_finish(&load.staging);
	tfs_manifest_finish(&load.manifest);
	free(load.items);
	return tfs_exit_status(err, &why);
}

const struct tfs_command tfs_load_command = {
	.name = "load",
	.summary = "publish the tensors of .safetensors and .npy files",
	.help = help,
	.options = { "device", "ttl", "dtype", "timeout", "json" },
	.takes = "one or more files, and then a step",
	.min_words = 2,
	.max_words = SIZE_MAX,
	.run = run,
};
