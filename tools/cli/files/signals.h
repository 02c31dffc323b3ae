/* The signals with which a user or a scheduler ends a command. */
#ifndef TFS_TOOLS_CLI_FILES_SIGNALS_H
#define TFS_TOOLS_CLI_FILES_SIGNALS_H

/*
 * Runs `handler` for the first of each kind; a second ends the process. SIG_DFL undoes that. What
 * is ignored, as under nohup, stays ignored.
 */
void tfs_on_interruption(void (*handler)(int signal));

#endif
