/* The subcommands of `tensorfs`. Each gets its own name as argv[0], and returns the exit status. */
#ifndef TFS_TOOLS_CLI_COMMANDS_H
#define TFS_TOOLS_CLI_COMMANDS_H

#include "common/why.h"

#define TFS_DEFAULT_MOUNT "/tensorfs"
#define TFS_EXIT_USAGE 2
#define TFS_ANSWER_TIMEOUT_S 15

struct tfs_command {
	const char *name;
	int (*run)(int argc, char **argv);
	const char *summary;
};

/* Each ends with a NULL name. */
extern const struct tfs_command tfs_watch_commands[], tfs_file_commands[];

int tfs_mount_main(int argc, char **argv);
int tfs_nodes_main(int argc, char **argv);
int tfs_umount_main(int argc, char **argv);
int tfs_topology_main(int argc, char **argv);

/* Both print a line to standard error, and return the exit status. */
int tfs_command_fail(const struct tfs_why *why);
int tfs_command_misuse(const char *command, const char *format, ...) TFS_PRINTF(2, 3);

/* For the ':' or '?' that getopt_long() gave, with ":" first in its options. Returns -EINVAL. */
int tfs_command_bad_option(int letter, char **argv, struct tfs_why *why);

/* Whether a live daemon is mounted at exactly `path`, which is absolute. */
int tfs_command_check_mount(const char *path, struct tfs_why *why);

/* Ends the process, saying that the daemon is stuck, unless called again in time. 0 is never. */
void tfs_command_set_deadline(unsigned seconds);

#endif
