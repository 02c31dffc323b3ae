/* A file of `name = value` lines, with # comments. A value may stand in quotes. */
#ifndef TFS_TOOLS_CLI_SETTINGS_H
#define TFS_TOOLS_CLI_SETTINGS_H

#include "common/why.h"

#define TFS_SETTINGS_FILE_MAX (64 * TFS_KIB)

struct tfs_settings {
	char text[TFS_SETTINGS_FILE_MAX + 1]; /* names and values point into it */
};

/* The name is in lower case, with - for _. The value is never empty. */
typedef int tfs_setting_fn(void *context, const char *name, const char *value, struct tfs_why *why);

/* Stops at the first error, and puts the file and the line in front of its sentence. */
int tfs_settings_read(struct tfs_settings *settings, const char *path, tfs_setting_fn *take,
		      void *context, struct tfs_why *why);

#endif
