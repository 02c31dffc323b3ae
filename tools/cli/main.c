#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/bench/bench.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"

static const struct tfs_command node_commands[] = {
	{ "mount", tfs_mount_main, "start a node, and mount it" },
	{ "umount", tfs_umount_main, "stop a node" },
	{ "serve", tfs_mount_main, "start a node without a mount" },
	{ "nodes", tfs_nodes_main, "list the members, or ask whether one is alive" },
	{ "topology", tfs_topology_main, "show the partitions, nodes, GPUs and NICs" },
	{ "bench", tfs_bench_main,
	  "measure two nodes on this machine against plain sockets and memcpy" },
	{ NULL },
};

static const struct tfs_command *const families[] = { node_commands, tfs_watch_commands,
						      tfs_file_commands };

static void print_help(FILE *out)
{
	fputs("Usage: tensorfs COMMAND [OPTION...]\n\n", out);
	for (size_t i = 0; i < TFS_COUNT(families); i++)
		for (const struct tfs_command *command = families[i]; command->name; command++)
			fprintf(out, "  %-8s %s\n", command->name, command->summary);
	fputs("\nEach command has its own --help. For example:\n\n"
	      "  a$ tensorfs mount --listen :7000\n"
	      "  b$ tensorfs mount --join a:7000\n"
	      "  b$ cat /tensorfs/7/greeting            # waits\n"
	      "  a$ echo hello > /tensorfs/7/greeting   # b prints hello\n",
	      out);
}

int main(int argc, char **argv)
{
	if (argc < 2) {
		print_help(stderr);
		return TFS_EXIT_USAGE;
	}
	for (size_t i = 0; i < TFS_COUNT(families); i++)
		for (const struct tfs_command *command = families[i]; command->name; command++)
			if (!strcmp(argv[1], command->name))
				return tfs_output_finish(command->run(argc - 1, argv + 1));
	if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help"))
		print_help(stdout);
	else if (!strcmp(argv[1], "--version"))
		printf("tensorfs %s (%s)\n", TFS_VERSION,
		       TFS_HAVE_CUDA ? "with CUDA"
				     : "GPU support left out: built without CUDA's headers");
	else
		return tfs_command_misuse("", "there is no command '%s'", argv[1]);
	return EXIT_SUCCESS;
}
