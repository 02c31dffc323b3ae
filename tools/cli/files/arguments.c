#include "tools/cli/files/arguments.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "tensor/desc.h"

static int take_json(struct tfs_arguments *arguments, const char *value)
{
	arguments->wants_json = true;
	return 0;
}

static int take_timeout(struct tfs_arguments *arguments, const char *value)
{
	arguments->has_timeout = true;
	return tfs_parse_seconds(value, &arguments->timeout_ms);
}

static int take_ttl(struct tfs_arguments *arguments, const char *value)
{
	return tfs_parse_seconds(value, &arguments->ttl_ms);
}

static int take_device(struct tfs_arguments *arguments, const char *value)
{
	return tfs_parse_space(value, &arguments->device);
}

static int take_dtype(struct tfs_arguments *arguments, const char *value)
{
	arguments->has_dtype = true;
	return tfs_dtype_parse(value, &arguments->dtype);
}

static int take_rank(struct tfs_arguments *arguments, const char *value)
{
	arguments->has_rank = true;
	return tfs_parse_u64(value, &arguments->rank);
}

static int take_size(struct tfs_arguments *arguments, const char *value)
{
	arguments->has_size = true;
	return tfs_parse_u64(value, &arguments->size);
}

static const struct {
	const char *name;
	int (*take)(struct tfs_arguments *arguments, const char *value);
	const char *example; /* NULL if it takes no value */
} options[] = {
	{ "json", take_json, NULL },
	{ "timeout", take_timeout, "seconds, such as 30 or 0.5" },
	{ "ttl", take_ttl, "seconds, such as 30 or 0.5" },
	{ "device", take_device, "cpu or cuda:N" },
	{ "dtype", take_dtype, "a name such as bfloat16" },
	{ "rank", take_rank, "a whole number" },
	{ "size", take_size, "a whole number" },
};

/* getopt_long() gives options[i] as FIRST_OPTION + i, clear of every letter. */
#define FIRST_OPTION 256

static void choose_options(const struct tfs_syntax *syntax, struct option *known)
{
	*known++ = (struct option){ "help", no_argument, NULL, 'h' };
	for (int i = 0; i < (int)TFS_COUNT(options); i++)
		if (strstr(syntax->options, options[i].name))
			*known++ = (struct option){ options[i].name,
						    options[i].example ? required_argument
								       : no_argument,
						    NULL, FIRST_OPTION + i };
}

static int take(int index, struct tfs_arguments *arguments, struct tfs_why *why)
{
	if (options[index].take(arguments, optarg))
		return tfs_fail(why, -EINVAL, "--%s takes %s, not '%s'", options[index].name,
				options[index].example, optarg);
	return 0;
}

int tfs_arguments_run(const struct tfs_syntax *syntax, int argc, char **argv)
{
	struct option known[TFS_COUNT(options) + 2] = { 0 };
	struct tfs_arguments arguments = { 0 };
	struct tfs_why why;

	choose_options(syntax, known);
	for (int code; (code = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
		if (code == 'h') {
			puts(syntax->help);
			return EXIT_SUCCESS;
		}
		if (code < FIRST_OPTION ? tfs_command_bad_option(code, argv, &why)
					: take(code - FIRST_OPTION, &arguments, &why))
			return tfs_command_misuse(argv[0], "%s", why.text);
	}
	arguments.words = argv + optind;
	arguments.count = (size_t)(argc - optind);
	if (arguments.count < syntax->min_words || arguments.count > syntax->max_words)
		return tfs_command_misuse(argv[0], "it takes %s", syntax->takes);
	return syntax->run(&arguments);
}

struct tensorfs_options tfs_arguments_wait_options(const struct tfs_arguments *arguments)
{
	return (struct tensorfs_options){
		.timeout_ms = arguments->timeout_ms,
		.flags = arguments->has_timeout && !arguments->timeout_ms ? TENSORFS_NO_WAIT : 0,
	};
}

int tfs_exit_status(int err, const struct tfs_why *why)
{
	if (!err)
		return EXIT_SUCCESS;
	fflush(stdout);
	tfs_command_fail(why);
	return err == -ETIMEDOUT ? TFS_EXIT_TIMEOUT : EXIT_FAILURE;
}
