/* The subcommands of `tensorfs`: what they are given, and how they end. */
#ifndef TFS_TOOLS_CLI_COMMANDS_H
#define TFS_TOOLS_CLI_COMMANDS_H

#include "tools/cli/target.h"

#define TFS_DEFAULT_MOUNT "/tensorfs"
#define TFS_ANSWER_TIMEOUT_S 15
#define TFS_EXIT_USAGE 2

/* Apart from EXIT_FAILURE, so that a script can tell "not yet" from "never". */
#define TFS_EXIT_TIMEOUT 3

/* A paragraph for the help of each command that takes a node. */
#define TFS_HELP_PATH                                                                     \
	"PATH is a node's mount or its socket. The default is $TENSORFS_MOUNT, or else\n" \
	"$TENSORFS_SOCKET, or else " TFS_DEFAULT_MOUNT ".\n\n"

/* And of each that takes steps or keys. */
#define TFS_HELP_SOCKET \
	"A node's socket may stand for a mount in a path, as in /run/a.sock/7/w.\n\n"

/* An option that was not given leaves zero. */
struct tfs_arguments {
	char **words; /* all that is not an option */
	size_t count;
	struct tfs_target *node; /* lasts until the process ends */
	bool wants_json, wants_all, wants_dot, is_forced;
	bool has_timeout, has_dtype, has_rank, has_size;
	uint64_t timeout_ms, ttl_ms, interval_ms, duration_ms, rank, size, frames;
	uint32_t device, dtype;
	const char *output, *mock, *forget;
};

struct tfs_command {
	const char *name, *summary;

	/* For a command with its own table of options, in place of all below. argv[0] is `name`. */
	int (*main)(int argc, char **argv);

	const char *help;
	const char *options[6]; /* names from the table in arguments.c; ends with NULL */
	bool takes_node;	/* as its only word, which is optional, and sets `node` */
	const char *takes;	/* or else its words, in a phrase: "a step and a file" */
	size_t min_words, max_words;
	int (*run)(const struct tfs_arguments *arguments); /* returns the exit status */
};

extern const struct tfs_command tfs_mount_command, tfs_umount_command, tfs_serve_command,
	tfs_stop_command, tfs_nodes_command, tfs_topology_command, tfs_status_command,
	tfs_top_command, tfs_trace_command, tfs_doctor_command, tfs_sys_command, tfs_ls_command,
	tfs_show_command, tfs_load_command, tfs_save_command, tfs_wait_command, tfs_barrier_command;

/* arguments.c: prints the help or a mistake, or else runs the command. Returns the exit status. */
int tfs_command_run(const struct tfs_command *command, int argc, char **argv);

/* With --timeout: 0 does not wait, and without one the step's applies. */
struct tensorfs_options tfs_arguments_wait_options(const struct tfs_arguments *arguments);

/* These print a line to standard error, the last only after an error, and give the exit status. */
int tfs_command_fail(const struct tfs_why *why);
int tfs_command_misuse(const char *command, const char *format, ...) TFS_PRINTF(2, 3);
int tfs_exit_status(int err, const struct tfs_why *why);

/* Ends the process, saying that the daemon is stuck, unless called again in time. 0 is never. */
void tfs_command_set_deadline(unsigned seconds);

#endif
