/* tensorfs topology: shows .sys/topology, or a made-up one, to people and to programs. */
#include "tools/cli/topology/topology.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/cli/commands.h"

static const char help[] =
	"Usage: tensorfs topology [PATH] [--json | --dot] [--mock PxHxD]\n\n"
	"Shows the cluster of the node at PATH as a tree: its partitions, their nodes, and each\n"
	"node's NICs and GPUs, with the global device ids that all the nodes share.\n\n" TFS_HELP_PATH
	"  --json         as JSON\n"
	"  --dot          as a graph for Graphviz\n"
	"  --mock PxHxD   with no node: make up P partitions of H hosts with D devices each\n\n"
	"Example:\n\n"
	"  tensorfs topology --mock 2x2x4 --dot | dot -Tsvg > cluster.svg";

/* Any folder will do that has a copy of the table, so only a socket must be a live node's. */
static int read_table(struct tfs_target *node, char **table, struct tfs_why *why)
{
	tfs_command_set_deadline(TFS_ANSWER_TIMEOUT_S);

	int err = tfs_is_socket(node->path) ? tfs_target_reach(node, why) : 0;

	if (!err)
		err = tfs_target_read(node, "topology", "", table, why);
	tfs_command_set_deadline(0);
	if (err == -ENOENT || err == -ENOTDIR || err == -ENOTCONN)
		tfs_why_set(
			why,
			"no node runs at %s; name the mount or socket of one that does, or try --mock 2x2x4",
			node->path);
	return err;
}

static int show(const struct tfs_arguments *arguments, char *table, struct tfs_why *why)
{
	json_t *topology = tfs_topology_parse(table);

	if (!topology)
		return tfs_fail(why, -EPROTO,
				"%s/.sys/topology is not a node's table; name a mount or a socket",
				arguments->node->path);
	if (arguments->wants_json) {
		json_dumpf(topology, stdout, JSON_INDENT(2));
		putchar('\n');
	} else if (arguments->wants_dot) {
		tfs_topology_draw_dot(topology);
	} else {
		tfs_topology_draw_tree(topology);
	}
	json_decref(topology);
	return fflush(stdout) || ferror(stdout) ? tfs_fail_errno(why, "cannot write the topology")
						: 0;
}

static int run(const struct tfs_arguments *arguments)
{
	struct tfs_buf mock = { 0 };
	char *table = NULL;
	struct tfs_why why;

	if (arguments->wants_json && arguments->wants_dot)
		return tfs_command_misuse("topology", "give only one of --json and --dot");
	if (arguments->mock && arguments->count)
		return tfs_command_misuse("topology", "--mock asks no node, so leave out '%s'",
					  arguments->words[0]);
	if (arguments->mock && tfs_topology_mock(arguments->mock, &mock, &why))
		return tfs_command_misuse("topology", "%s", why.text);
	tfs_put_u8(&mock, '\0');

	int err = arguments->mock ? 0 : read_table(arguments->node, &table, &why);

	if (!err)
		err = show(arguments, table ? table : (char *)mock.data, &why);
	tfs_buf_finish(&mock);
	free(table);
	return err ? tfs_command_fail(&why) : EXIT_SUCCESS;
}

const struct tfs_command tfs_topology_command = {
	.name = "topology",
	.summary = "show the partitions, nodes, GPUs and NICs",
	.help = help,
	.options = { "json", "dot", "mock" },
	.takes_node = true,
	.run = run,
};
