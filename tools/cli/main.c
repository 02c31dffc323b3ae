#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/bench/bench.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"

static const struct tfs_command bench_command = {
	.name = "bench",
	.summary = "measure two nodes on this machine against plain sockets and memcpy",
	.main = tfs_bench_main,
};

static const struct tfs_command *const commands[] = {
	&tfs_mount_command, &tfs_umount_command,   &tfs_serve_command,	&tfs_stop_command,
	&tfs_nodes_command, &tfs_topology_command, &bench_command,	&tfs_status_command,
	&tfs_top_command,   &tfs_trace_command,	   &tfs_doctor_command, &tfs_sys_command,
	&tfs_ls_command,    &tfs_show_command,	   &tfs_load_command,	&tfs_save_command,
	&tfs_wait_command,  &tfs_barrier_command,
};

static void print_help(FILE *out)
{
	fputs("Usage: tensorfs COMMAND [OPTION...]\n\n", out);
	for (size_t i = 0; i < TFS_COUNT(commands); i++)
		fprintf(out, "  %-8s %s\n", commands[i]->name, commands[i]->summary);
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
	for (size_t i = 0; i < TFS_COUNT(commands); i++)
		if (!strcmp(argv[1], commands[i]->name))
			return tfs_output_finish(tfs_command_run(commands[i], argc - 1, argv + 1));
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
