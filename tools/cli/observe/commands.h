/* The commands that show what is going on. */
#ifndef TFS_TOOLS_CLI_OBSERVE_COMMANDS_H
#define TFS_TOOLS_CLI_OBSERVE_COMMANDS_H

#include "tools/cli/commands.h"

int tfs_status_main(int argc, char **argv);
int tfs_top_main(int argc, char **argv);
int tfs_trace_main(int argc, char **argv);
int tfs_doctor_main(int argc, char **argv);

#endif
