/* tensorfs topology: shows .sys/topology, or a made-up one, to people and to programs. */
#include "tools/cli/topology/topology.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/cli/commands.h"

#define READ_SIZE (64 * TFS_KIB)
#define TABLE_MAX (256 * TFS_MIB)

static const char help[] =
	"Usage: tensorfs topology [DIR] [--json | --dot] [--mock PxHxD]\n\n"
	"Shows the cluster of the node at DIR (" TFS_DEFAULT_MOUNT
	") as a tree: its partitions, their nodes, and\n"
	"each node's NICs and GPUs, with the global device ids that all the nodes share.\n\n"
	"  --json         as JSON\n"
	"  --dot          as a graph for Graphviz\n"
	"  --mock PxHxD   with no mount: make up P partitions of H hosts with D devices each\n\n"
	"Example:\n\n"
	"  tensorfs topology --mock 2x2x4 --dot | dot -Tsvg > cluster.svg";

struct options {
	const char *folder, *shape;
	bool wants_json, wants_dot, wants_help;
};

static int take_option(int letter, char **argv, struct options *options, struct tfs_why *why)
{
	switch (letter) {
	case 'j':
		options->wants_json = true;
		return 0;
	case 'd':
		options->wants_dot = true;
		return 0;
	case 'h':
		options->wants_help = true;
		return 0;
	case 'm':
		options->shape = optarg;
		return 0;
	case ':':
		return tfs_fail(why, -EINVAL, "--mock needs a shape, like 2x4x8");
	default:
		return tfs_fail(why, -EINVAL, "there is no option %s", argv[optind - 1]);
	}
}

static int parse_options(int argc, char **argv, struct options *options, struct tfs_why *why)
{
	static const struct option known[] = {
		{ "json", no_argument, NULL, 'j' },
		{ "dot", no_argument, NULL, 'd' },
		{ "help", no_argument, NULL, 'h' },
		{ "mock", required_argument, NULL, 'm' },
		{ 0 },
	};
	int letter, err = 0;

	while (!err && (letter = getopt_long(argc, argv, ":h", known, NULL)) != -1)
		err = take_option(letter, argv, options, why);
	if (err)
		return err;
	if (options->wants_json && options->wants_dot)
		return tfs_fail(why, -EINVAL, "give only one of --json and --dot");
	if (options->shape && optind < argc)
		return tfs_fail(why, -EINVAL, "--mock reads no mount, so leave out '%s'",
				argv[optind]);
	if (argc - optind > 1)
		return tfs_fail(why, -EINVAL, "give one folder; '%s' is a second",
				argv[optind + 1]);
	options->folder = optind < argc ? argv[optind] : TFS_DEFAULT_MOUNT;
	return 0;
}

static int read_to_end(int fd, struct tfs_buf *table)
{
	while (table->size < TABLE_MAX) {
		ssize_t count = read(fd, tfs_buf_reserve(table, READ_SIZE), READ_SIZE);

		if (count <= 0)
			return count ? -errno : 0;
		table->size += (size_t)count;
	}
	return -EFBIG;
}

static int read_table(const char *folder, struct tfs_buf *table, struct tfs_why *why)
{
	char path[PATH_MAX + 16];

	snprintf(path, sizeof(path), "%s/.sys/topology", folder);
	tfs_command_set_deadline(TFS_ANSWER_TIMEOUT_S);

	int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	int err = fd < 0 ? -errno : read_to_end(fd, table);

	if (fd >= 0)
		close(fd);
	tfs_command_set_deadline(0);
	if (err == -ENOENT || err == -ENOTDIR || err == -ENOTCONN)
		return tfs_fail(
			why, err,
			"no node runs at %s; name the folder of a mount, start one with tensorfs mount, or try --mock 2x2x4",
			folder);
	errno = -err;
	return err ? tfs_fail_errno(why, "cannot read %s", path) : 0;
}

static int show(const struct options *options, struct tfs_buf *table, struct tfs_why *why)
{
	tfs_put_u8(table, '\0');

	json_t *topology = tfs_topology_parse((char *)table->data);

	if (!topology)
		return tfs_fail(
			why, -EPROTO,
			"%s/.sys/topology is not a node's table; name the folder of a mount",
			options->folder);
	if (options->wants_json) {
		json_dumpf(topology, stdout, JSON_INDENT(2));
		putchar('\n');
	} else if (options->wants_dot) {
		tfs_topology_draw_dot(topology);
	} else {
		tfs_topology_draw_tree(topology);
	}
	json_decref(topology);
	return fflush(stdout) || ferror(stdout) ? tfs_fail_errno(why, "cannot write the topology")
						: 0;
}

int tfs_topology_main(int argc, char **argv)
{
	struct options options = { 0 };
	struct tfs_buf table = { 0 };
	struct tfs_why why;

	if (parse_options(argc, argv, &options, &why))
		return tfs_command_misuse("topology", "%s", why.text);
	if (options.wants_help) {
		puts(help);
		return EXIT_SUCCESS;
	}
	if (options.shape && tfs_topology_mock(options.shape, &table, &why))
		return tfs_command_misuse("topology", "%s", why.text);

	int err = options.shape ? 0 : read_table(options.folder, &table, &why);

	if (!err)
		err = show(&options, &table, &why);
	tfs_buf_finish(&table);
	return err ? tfs_command_fail(&why) : EXIT_SUCCESS;
}
