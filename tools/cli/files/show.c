/* tensorfs show: what is in a tensor. */
#include <errno.h>
#include <stdlib.h>

#include "tensor/desc.h"
#include "tools/cli/commands.h"
#include "tools/cli/files/label.h"
#include "tools/cli/files/summary_print.h"
#include "tools/cli/output.h"

static const char help[] =
	"Usage: tensorfs show KEY... [--timeout SECONDS] [--json]\n\n"
	"Prints a tensor's corner values, min, max, mean and standard deviation, how many values\n"
	"are zero, NaN and infinite, and a histogram. KEY is a path. The tensor is brought to\n"
	"this node, and never consumed.\n\n" TFS_HELP_SOCKET
	"  --timeout SECONDS  wait this long for a key that is absent\n"
	"  --json             print an array with an object for each key\n\n"
	"Examples:\n\n"
	"  tensorfs show /tensorfs/7/layers/0/w\n"
	"  tensorfs show --json /tensorfs/7/*.grad | jq -r '.[] | select(.nan > 0) | .key'";

struct show {
	const struct tfs_arguments *arguments;
	struct tfs_staging_buffer staging;
	json_t *shown; /* NULL without --json */
	size_t count;
};

static void print_heading(const char *path, const struct tfs_label *label)
{
	const struct tensorfs_desc *desc = label->desc;

	tfs_print(stdout, TFS_BOLD, "%s", path);
	tfs_print(stdout, TFS_PLAIN, "  %s [%s]  %s on %s", tfs_dtype_name(desc->dtype),
		  tfs_shape_text(desc).text, tfs_size_text(desc->size).text, label->device.text);
	if (desc->flags & TENSORFS_DEAD)
		tfs_print(stdout, TFS_WARNING, "  dead");
	putchar('\n');
}

static void report(struct show *show, struct tensorfs *fs, const char *path,
		   const struct tfs_place *place, const struct tfs_summary *summary,
		   uint32_t device)
{
	const struct tensorfs_item item = { .key = place->key,
					    .tensor = { .device = device, .desc = summary->desc } };
	struct tfs_label *label = tfs_labels_create(fs, place->step, &item, 1);

	if (show->shown) {
		json_t *object = tfs_label_json(label);

		tfs_summary_json(summary, object);
		json_array_append_new(show->shown, object);
	} else {
		if (show->count++)
			putchar('\n');
		print_heading(path, label);
		tfs_summary_print(summary);
	}
	tfs_labels_destroy(label, 1);
}

/* The device on which the key was published. The view's is where it was copied for reading. */
static uint32_t find_origin(struct tensorfs *fs, const char *step, const struct tensorfs_item *view)
{
	struct tensorfs_item item = { .key = view->key };

	if (tensorfs_run(fs, TENSORFS_OP_STAT, step, &item, 1, NULL) ||
	    item.tensor.id != view->tensor.id)
		return view->tensor.device;
	return item.tensor.device;
}

static int summarise(struct show *show, struct tensorfs *fs, const char *path,
		     const struct tfs_place *place, struct tfs_why *why)
{
	struct tensorfs_options options = tfs_arguments_wait_options(show->arguments);
	struct tensorfs_item item = { .key = place->key };
	struct tfs_summary summary;

	if (!show->arguments->has_timeout)
		options.flags |= TENSORFS_NO_WAIT;

	int err = tfs_view_for_reading(fs, place->step, &item, 1, options, why);

	if (err)
		return err;

	uint32_t device = find_origin(fs, place->step, &item);

	err = tfs_summarise(&item.tensor, &show->staging, &summary, why);
	if (!err)
		report(show, fs, path, place, &summary, device);
	return err;
}

static int show_key(struct show *show, const char *path)
{
	struct tensorfs *fs = NULL;
	struct tfs_place place;
	struct tfs_why why;
	int err = tfs_place_find(path, TFS_AT_KEY, &place, &why);

	if (!err && !(err = tfs_place_connect(&place, &fs, &why)))
		err = summarise(show, fs, path, &place, &why);
	tensorfs_disconnect(fs);
	return tfs_exit_status(err, &why);
}

static int run(const struct tfs_arguments *arguments)
{
	struct show show = { arguments, .shown = arguments->wants_json ? json_array() : NULL };
	int status = EXIT_SUCCESS;

	for (size_t i = 0; i < arguments->count; i++) {
		int result = show_key(&show, arguments->words[i]);

		status = status ? status : result;
	}
	if (show.shown) {
		/* Not tfs_print_json(), which rounds: these values must read back exactly. */
		json_dumpf(show.shown, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
		putchar('\n');
	}
	json_decref(show.shown);
	tfs_staging_buffer_finish(&show.staging);
	return status;
}

const struct tfs_command tfs_show_command = {
	.name = "show",
	.summary = "print a tensor's corners, statistics and histogram",
	.help = help,
	.options = { "timeout", "json" },
	.takes = "the paths of one or more keys",
	.min_words = 1,
	.max_words = SIZE_MAX,
	.run = run,
};
