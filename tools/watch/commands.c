#include "tools/commands.h"

const struct tfs_command tfs_watch_commands[] = {
	{ NULL },
};
