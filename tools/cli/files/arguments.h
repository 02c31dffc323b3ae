/* The command line and the exit status, which all of these commands treat alike. */
#ifndef TFS_TOOLS_CLI_FILES_ARGUMENTS_H
#define TFS_TOOLS_CLI_FILES_ARGUMENTS_H

#include <tensorfs/tensorfs.h>

#include "tools/cli/commands.h"

/* Apart from EXIT_FAILURE, so that a script can tell "not yet" from "never". */
#define TFS_EXIT_TIMEOUT 3

struct tfs_arguments {
	char **words; /* all that is not an option */
	size_t count;
	bool wants_json;
	bool has_timeout, has_dtype, has_rank, has_size;
	uint64_t timeout_ms, ttl_ms, rank, size;
	uint32_t device, dtype;
};

struct tfs_syntax {
	const char *help;
	const char *options; /* their names, separated by spaces */
	const char *takes;   /* its words, in a phrase: "a step and a file" */
	size_t min_words, max_words;

	/* Returns the exit status. */
	int (*run)(const struct tfs_arguments *arguments);
};

/* A command's whole main(). */
int tfs_arguments_run(const struct tfs_syntax *syntax, int argc, char **argv);

/* With --timeout: 0 does not wait, and without one the step's applies. */
struct tensorfs_options tfs_arguments_wait_options(const struct tfs_arguments *arguments);

/* Prints `why` if there was an error. */
int tfs_exit_status(int err, const struct tfs_why *why);

#endif
