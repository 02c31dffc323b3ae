/* tensorfs wait: returns once some keys are published, and moves none of their bytes. */
#include <errno.h>
#include <string.h>

#include "common/alloc.h"
#include "common/names.h"
#include "common/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/files/place.h"

static const char help[] =
	"Usage: tensorfs wait KEY... [--timeout SECONDS]\n\n"
	"Waits until every KEY is published, without moving or consuming any. A KEY is a path; its\n"
	"step and folders need not exist yet. The exit status is 3 if time runs out, and 1 if a\n"
	"step is aborted or anything else fails.\n\n" TFS_HELP_SOCKET
	"  --timeout SECONDS  for all of them together (the step's); 0 only looks\n\n"
	"Example:\n\n"
	"  tensorfs wait /tensorfs/7/shard-{0..3} --timeout 60 && ./evaluate";

#define CONFIRMATION_MS 2000

/* Neighbouring paths in one step, which share a request. */
struct batch {
	char step[TENSORFS_STEP_MAX + 1];
	size_t first, count;
	struct tensorfs_request *request;
};

struct wait {
	const struct tfs_arguments *arguments;
	struct tensorfs *fs;
	char root[PATH_MAX];
	struct tensorfs_item *items; /* one for each path */
	struct batch *batches;
	size_t batch_count;
};

static int add_path(struct wait *wait, size_t index, struct tfs_why *why)
{
	const char *path = wait->arguments->words[index];
	struct tfs_place place;
	int err = tfs_place_find(path, TFS_AT_KEY, &place, why);

	if (!err && !wait->fs) {
		tfs_copy_text(wait->root, sizeof(wait->root), place.root);
		err = tfs_place_connect(&place, &wait->fs, why);
	}
	if (err)
		return err;
	if (strcmp(place.root, wait->root))
		return tfs_fail(why, -EXDEV,
				"%s is not in %s; wait in one mount or socket at a time", path,
				wait->root);
	if (!index || strcmp(place.step, wait->batches[wait->batch_count - 1].step)) {
		struct batch *new = &wait->batches[wait->batch_count++];

		tfs_copy_text(new->step, sizeof(new->step), place.step);
		new->first = index;
	}
	wait->batches[wait->batch_count - 1].count++;
	wait->items[index].key = tfs_strdup(place.key);
	return 0;
}

/* All at once, so that they share the deadline and `tensorfs status` shows every one. */
static int start_batches(struct wait *wait, struct tfs_why *why)
{
	struct tensorfs_options options = tfs_arguments_wait_options(wait->arguments);
	int err = 0;

	for (size_t i = 0; i < wait->batch_count && !err; i++) {
		struct batch *batch = &wait->batches[i];

		err = tensorfs_start(wait->fs, TENSORFS_OP_WAIT, batch->step,
				     wait->items + batch->first, batch->count, &options,
				     &batch->request);
	}
	return tfs_library_result(err, why);
}

static bool is_absence(int status)
{
	return status == -ETIMEDOUT || status == -ENOENT;
}

/* Time also runs out when this node or a key's home is stuck, and the key may well be there. */
static int confirm_absence(struct wait *wait, const struct batch *batch, struct tfs_why *why)
{
	const struct tensorfs_options options = { .timeout_ms = CONFIRMATION_MS };
	struct tensorfs_item *looks = tfs_alloc(batch->count * sizeof(*looks));
	size_t count = 0;
	int err = 0;

	for (size_t i = batch->first; i < batch->first + batch->count; i++)
		if (wait->items[i].status)
			looks[count++].key = wait->items[i].key;
	tensorfs_run(wait->fs, TENSORFS_OP_STAT, batch->step, looks, count, &options);
	for (size_t i = 0; i < count && !err; i++)
		if (looks[i].status == -ETIMEDOUT || looks[i].status == -EHOSTDOWN)
			err = tfs_fail(
				why, -EHOSTDOWN,
				"step %s, key '%.300s': this node or the key's home does not answer; see tensorfs status",
				batch->step, looks[i].key);
	free(looks);
	return err;
}

static int await_batches(struct wait *wait, struct tfs_why *why)
{
	struct tfs_names missing = { 0 };

	for (size_t i = 0; i < wait->batch_count; i++) {
		int err = tensorfs_wait(wait->batches[i].request);

		if (err && !is_absence(err))
			return tfs_library_result(err, why);
		if (err && (err = confirm_absence(wait, &wait->batches[i], why)))
			return err;
	}
	for (size_t i = 0; i < wait->arguments->count; i++)
		if (wait->items[i].status)
			tfs_names_add(&missing, wait->arguments->words[i]);
	if (missing.count)
		return tfs_fail(why, -ETIMEDOUT, "not published in time: %s",
				tfs_names_text(&missing));
	return 0;
}

static void finish(struct wait *wait)
{
	for (size_t i = 0; i < wait->batch_count; i++)
		tensorfs_request_free(wait->batches[i].request);
	tensorfs_disconnect(wait->fs);
	for (size_t i = 0; i < wait->arguments->count; i++)
		free((char *)wait->items[i].key);
	free(wait->items);
	free(wait->batches);
}

static int run(const struct tfs_arguments *arguments)
{
	struct wait wait = { arguments, .items = tfs_alloc(arguments->count * sizeof(*wait.items)),
			     .batches = tfs_alloc(arguments->count * sizeof(*wait.batches)) };
	struct tfs_why why;
	int err = 0;

	for (size_t i = 0; i < arguments->count && !err; i++)
		err = add_path(&wait, i, &why);
	if (!err && !(err = start_batches(&wait, &why)))
		err = await_batches(&wait, &why);
	finish(&wait);
	return tfs_exit_status(err, &why);
}

const struct tfs_command tfs_wait_command = {
	.name = "wait",
	.summary = "wait for keys, without moving them",
	.help = help,
	.options = { "timeout" },
	.takes = "the paths of one or more keys",
	.min_words = 1,
	.max_words = SIZE_MAX,
	.run = run,
};
