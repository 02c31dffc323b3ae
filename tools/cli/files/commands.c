#include "tools/cli/files/commands.h"

#include "tools/cli/commands.h"

const struct tfs_command tfs_file_commands[] = {
	{ "ls", tfs_ls_main, "list tensors with their dtype, shape, size, device and holders" },
	{ "show", tfs_show_main, "print a tensor's corners, statistics and histogram" },
	{ "load", tfs_load_main, "publish the tensors of .safetensors and .npy files" },
	{ "save", tfs_save_main, "write a step to a .safetensors file, or a key to an .npy file" },
	{ "wait", tfs_wait_main, "wait for keys, without moving them" },
	{ "barrier", tfs_barrier_main, "wait for the other ranks of a script" },
	{ NULL },
};
