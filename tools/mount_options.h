#ifndef TFS_TOOLS_MOUNT_OPTIONS_H
#define TFS_TOOLS_MOUNT_OPTIONS_H

#include "fs/config.h"

struct tfs_mount_options {
	struct tfs_config config;
	bool stays_in_front, wants_help;
};

/* The configuration keeps pointers into `argv`. */
int tfs_mount_options_parse(int argc, char **argv, struct tfs_mount_options *options,
			    struct tfs_why *why);
void tfs_mount_options_help(void);

#endif
