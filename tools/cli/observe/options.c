#include "tools/cli/observe/options.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/path.h"
#include "common/text.h"
#include "tools/cli/commands.h"

#define INTERVAL_MIN_MS 100
#define INTERVAL_MAX_MS 3600000

static const struct option every_option[] = {
	{ "help", no_argument, NULL, 'h' },	    { "json", no_argument, NULL, 'j' },
	{ "all", no_argument, NULL, 'a' },	    { "interval", required_argument, NULL, 'i' },
	{ "count", required_argument, NULL, 'c' },  { "seconds", required_argument, NULL, 's' },
	{ "output", required_argument, NULL, 'o' },
};

static bool takes(const struct tfs_watcher *watcher, const char *option)
{
	for (const char *const *name = watcher->options; *name; name++)
		if (!strcmp(*name, option))
			return true;
	return !strcmp(option, "help");
}

static int refuse(const char *option, const char *expected, struct tfs_why *why)
{
	return tfs_fail(why, -EINVAL, "--%s takes %s, not '%s'", option, expected, optarg);
}

static int take_option(int letter, char **argv, struct tfs_watching *options, struct tfs_why *why)
{
	switch (letter) {
	case 'j':
		options->wants_json = true;
		return 0;
	case 'a':
		options->wants_all = true;
		return 0;
	case 'o':
		options->output = optarg;
		return 0;
	case 'i':
		if (tfs_parse_seconds(optarg, &options->interval_ms) ||
		    options->interval_ms < INTERVAL_MIN_MS ||
		    options->interval_ms > INTERVAL_MAX_MS)
			return refuse("interval", "seconds from 0.1 to 3600", why);
		return 0;
	case 'c':
		if (tfs_parse_u64(optarg, &options->count) || !options->count)
			return refuse("count", "a number, at least 1", why);
		return 0;
	case 's':
		if (tfs_parse_seconds(optarg, &options->duration_ms) || !options->duration_ms)
			return refuse("seconds", "a time, like 30 or 0.5", why);
		return 0;
	default:
		return tfs_command_bad_option(letter, argv, why);
	}
}

static int take_folder(int count, char **words, struct tfs_watching *options, struct tfs_why *why)
{
	if (count > 1)
		return tfs_fail(why, -EINVAL, "it takes one folder, but '%s' is a second",
				words[1]);
	options->names_mount = count;
	return tfs_absolute_path(count ? words[0] : TFS_DEFAULT_MOUNT, options->mount, why);
}

int tfs_watcher_main(const struct tfs_watcher *watcher, int argc, char **argv)
{
	static struct tfs_watching
		options; /* a background call that is stuck may outlive this call */
	struct option known[TFS_COUNT(every_option) + 1] = { 0 };
	const char *letters = takes(watcher, "output") ? ":ho:" : ":h";
	struct tfs_why why;
	int err = 0;

	for (size_t i = 0, count = 0; i < TFS_COUNT(every_option); i++)
		if (takes(watcher, every_option[i].name))
			known[count++] = every_option[i];
	for (int letter; !err && (letter = getopt_long(argc, argv, letters, known, NULL)) != -1;) {
		if (letter == 'h') {
			puts(watcher->help);
			return EXIT_SUCCESS;
		}
		err = take_option(letter, argv, &options, &why);
	}
	if (err || take_folder(argc - optind, argv + optind, &options, &why))
		return tfs_command_misuse(argv[0], "%s", why.text);
	return watcher->run(&options);
}
