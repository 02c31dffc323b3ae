#ifndef TFS_TOOLS_CLI_FILES_COMMANDS_H
#define TFS_TOOLS_CLI_FILES_COMMANDS_H

int tfs_barrier_main(int argc, char **argv);
int tfs_load_main(int argc, char **argv);
int tfs_ls_main(int argc, char **argv);
int tfs_save_main(int argc, char **argv);
int tfs_show_main(int argc, char **argv);
int tfs_wait_main(int argc, char **argv);

#endif
