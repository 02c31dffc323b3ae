/* Paths as text. The caller frees what is returned. */
#ifndef TFS_TOOLS_CLI_FILES_PATH_H
#define TFS_TOOLS_CLI_FILES_PATH_H

#include "common/util.h"

/* Just `name` if the folder is empty. */
char *tfs_path_join(const char *folder, const char *name);

/* `name` in the folder that `path` is in. */
char *tfs_path_beside(const char *path, const char *name);

bool tfs_has_suffix(const char *text, const char *suffix);

#endif
