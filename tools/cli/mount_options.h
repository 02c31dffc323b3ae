#ifndef TFS_TOOLS_CLI_MOUNT_OPTIONS_H
#define TFS_TOOLS_CLI_MOUNT_OPTIONS_H

#include "fs/daemon/config.h"
#include "tools/cli/settings.h"

struct tfs_mount_options {
	struct tfs_config config;
	bool is_unmounted, stays_in_front, wants_help;
	char settings_file[PATH_MAX];
	struct tfs_settings settings;
};

/* The configuration keeps pointers into `argv`, and into the options themselves. */
int tfs_mount_options_parse(int argc, char **argv, struct tfs_mount_options *options,
			    struct tfs_why *why);
void tfs_mount_options_help(const struct tfs_mount_options *options);

#endif
