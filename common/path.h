/* Paths of ordinary files and folders. */
#ifndef TFS_COMMON_PATH_H
#define TFS_COMMON_PATH_H

#include <limits.h>
#include <sys/types.h>

#include "common/why.h"

/* Relative to the working folder, which a daemon leaves. The path need not exist. */
int tfs_absolute_path(const char *path, char absolute[PATH_MAX], struct tfs_why *why);

/* As mkdir -p. */
int tfs_make_folders(const char *path, mode_t mode, struct tfs_why *why);

#endif
