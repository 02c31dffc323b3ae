/* The command line of every command but mount, serve and bench, which have their own tables. */
#include <stdio.h>
#include <stdlib.h>

#include "common/text.h"
#include "tensor/desc.h"
#include "tools/cli/commands.h"
#include "tools/options/options.h"

#define FIELD(member) TFS_FIELD(struct tfs_arguments, member)

static bool parse_device(const char *text, void *field)
{
	return !tfs_parse_space(text, field);
}

static bool parse_dtype(const char *text, void *field)
{
	return !tfs_dtype_parse(text, field);
}

static bool parse_once(const char *text, void *field)
{
	return !*(const char **)field && tfs_value_text.parse(text, field);
}

static const struct tfs_value_type device = { "cpu or cuda:N", .parse = parse_device };
static const struct tfs_value_type dtype = { "a name such as bfloat16", .parse = parse_dtype };
static const struct tfs_value_type one_node = { "one node at a time", .parse = parse_once };
static const struct tfs_value_type interval = { "seconds from 0.1 to 3600", tfs_parse_seconds, 100,
						3600000 };
static const struct tfs_value_type duration = { "a time, like 30 or 0.5", tfs_parse_seconds, 1,
						UINT64_MAX };

static const struct tfs_option options[] = {
	{ "all", &tfs_value_flag, FIELD(wants_all) },
	{ "count", &tfs_value_positive, FIELD(frames) },
	{ "device", &device, FIELD(device) },
	{ "dot", &tfs_value_flag, FIELD(wants_dot) },
	{ "dtype", &dtype, FIELD(dtype) },
	{ "force", &tfs_value_flag, FIELD(is_forced) },
	{ "forget", &one_node, FIELD(forget) },
	{ "interval", &interval, FIELD(interval_ms) },
	{ "json", &tfs_value_flag, FIELD(wants_json) },
	{ "mock", &tfs_value_text, FIELD(mock) },
	{ "output", &tfs_value_text, FIELD(output), .letter = 'o' },
	{ "rank", &tfs_value_number, FIELD(rank) },
	{ "seconds", &duration, FIELD(duration_ms) },
	{ "size", &tfs_value_number, FIELD(size) },
	{ "timeout", &tfs_value_seconds, FIELD(timeout_ms) },
	{ "ttl", &tfs_value_seconds, FIELD(ttl_ms) },
};

static int check_and_run(const struct tfs_command *command, const struct tfs_arguments *arguments)
{
	size_t count = arguments->count;
	struct tfs_why why;

	if (!command->takes_node && (count < command->min_words || count > command->max_words))
		return tfs_command_misuse(command->name, "it takes %s", command->takes);
	if (command->takes_node && count > 1)
		return tfs_command_misuse(command->name,
					  "it takes one mount or socket, but '%s' is a second",
					  arguments->words[1]);
	if (command->takes_node &&
	    tfs_target_init(arguments->node, count ? arguments->words[0] : NULL, &why))
		return tfs_command_misuse(command->name, "%s", why.text);
	return command->run(arguments);
}

int tfs_command_run(const struct tfs_command *command, int argc, char **argv)
{
	static struct tfs_target node; /* a background call that is stuck may outlive this call */
	struct tfs_arguments arguments = { .node = &node };
	struct tfs_option chosen[TFS_COUNT(command->options)];
	struct tfs_command_line line = { chosen, 0, &arguments };
	struct tfs_why why;

	if (command->main)
		return command->main(argc, argv);
	for (const char *const *name = command->options; *name; name++)
		chosen[line.option_count++] = *tfs_option_find(options, TFS_COUNT(options), *name);
	if (tfs_command_line_parse(&line, argc, argv, &why))
		return tfs_command_misuse(command->name, "%s", why.text);
	if (line.wants_help) {
		puts(command->help);
		return EXIT_SUCCESS;
	}
	arguments.words = line.words;
	arguments.count = line.word_count;
	arguments.has_timeout = tfs_command_line_has(&line, "timeout");
	arguments.has_dtype = tfs_command_line_has(&line, "dtype");
	arguments.has_rank = tfs_command_line_has(&line, "rank");
	arguments.has_size = tfs_command_line_has(&line, "size");
	return check_and_run(command, &arguments);
}

struct tensorfs_options tfs_arguments_wait_options(const struct tfs_arguments *arguments)
{
	return (struct tensorfs_options){
		.timeout_ms = arguments->timeout_ms,
		.flags = arguments->has_timeout && !arguments->timeout_ms ? TENSORFS_NO_WAIT : 0,
	};
}
