#include "tools/files/commands.h"

#include "tools/commands.h"

const struct tfs_command tfs_file_commands[] = {
	{ "show", tfs_show_main, "print a tensor's corners, statistics and histogram" },
	{ "load", tfs_load_main, "publish the tensors of .safetensors and .npy files" },
	{ NULL },
};
