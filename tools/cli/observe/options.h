/* The command line of the watching commands: [DIR], and each one's share of these options. */
#ifndef TFS_TOOLS_CLI_OBSERVE_OPTIONS_H
#define TFS_TOOLS_CLI_OBSERVE_OPTIONS_H

#include <limits.h>

#include "common/util.h"

struct tfs_watching {
	char mount[PATH_MAX];
	bool names_mount; /* or it is the default */
	bool wants_json, wants_all;
	uint64_t interval_ms, count, duration_ms; /* 0 unless given */
	const char *output;
};

struct tfs_watcher {
	const char *help;
	const char *options[4]; /* their long names; ends with NULL */
	int (*run)(const struct tfs_watching *options);
};

/* Prints the help or a mistake, or else runs the command. Returns the exit status. */
int tfs_watcher_main(const struct tfs_watcher *watcher, int argc, char **argv);

#endif
