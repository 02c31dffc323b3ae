/* tensorfs barrier: the ranks of a shell script wait for one another. */
#include <tensorfs/group.h>

#include "tools/cli/commands.h"
#include "tools/cli/files/place.h"

static const char help[] =
	"Usage: tensorfs barrier STEP --rank R --size N [--timeout SECONDS]\n\n"
	"Returns once all N ranks have come to the barrier in STEP, on any nodes. It leaves no keys,\n"
	"so the step can be used for the next. If time runs out, it names the ranks that did not\n"
	"come, and the exit status is 3. It is 1 if the step is aborted or anything else fails.\n\n" TFS_HELP_SOCKET
	"  --rank R           this caller's, from 0 to N - 1\n"
	"  --size N           how many there are\n"
	"  --timeout SECONDS  how long to wait (the step's)\n\n"
	"Example:\n\n"
	"  tensorfs barrier /tensorfs/setup --rank $SLURM_PROCID --size $SLURM_NTASKS";

static int meet(const struct tfs_place *place, const struct tfs_arguments *arguments,
		struct tfs_why *why)
{
	const struct tensorfs_options options = { .timeout_ms = arguments->timeout_ms };
	struct tensorfs_group *group = NULL;
	struct tensorfs *fs;
	int err = tfs_place_connect(place, &fs, why);

	if (err)
		return err;
	err = tensorfs_group_open(fs, place->step, (uint32_t)arguments->rank,
				  (uint32_t)arguments->size, &group);
	if (!err)
		err = tensorfs_barrier(group, &options);
	tfs_library_result(err, why);
	tensorfs_group_close(group);
	tensorfs_disconnect(fs);
	return err;
}

static int run(const struct tfs_arguments *arguments)
{
	struct tfs_place place;
	struct tfs_why why;

	if (!arguments->has_rank || !arguments->has_size)
		return tfs_command_misuse("barrier", "it needs --rank and --size");
	if (arguments->rank >= arguments->size || arguments->size > TENSORFS_GROUP_MAX)
		return tfs_command_misuse(
			"barrier", "the rank must be less than the size, and that at most %d",
			TENSORFS_GROUP_MAX);
	if (arguments->has_timeout && !arguments->timeout_ms)
		return tfs_command_misuse("barrier", "ranks cannot meet within --timeout 0");

	int err = tfs_place_find(arguments->words[0], TFS_AT_STEP, &place, &why);

	if (!err && *place.key)
		return tfs_command_misuse("barrier", "it takes a step, not a path inside one");
	return tfs_exit_status(err ? err : meet(&place, arguments, &why), &why);
}

const struct tfs_command tfs_barrier_command = {
	.name = "barrier",
	.summary = "wait for the other ranks of a script",
	.help = help,
	.options = { "rank", "size", "timeout" },
	.takes = "the path of one step",
	.min_words = 1,
	.max_words = 1,
	.run = run,
};
