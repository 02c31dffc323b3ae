#include "tools/commands.h"

const struct tfs_command tfs_file_commands[] = {
	{ NULL },
};
