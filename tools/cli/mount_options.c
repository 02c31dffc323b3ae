#include "tools/cli/mount_options.h"

#include <errno.h>
#include <grp.h>
#include <stdio.h>
#include <string.h>

#include "cluster/topology/host.h"
#include "common/packet.h"
#include "common/path.h"
#include "common/spin.h"
#include "common/text.h"
#include "tensor/desc.h"
#include "tools/cli/commands.h"
#include "tools/options/options.h"
#include "transport/net/listener.h"

#define FIELD(member) TFS_FIELD(struct tfs_mount_options, member)

static bool parse_label(const char *text, void *field)
{
	*(const char **)field = text;
	return strlen(text) <= TFS_CLUSTER_ID_MAX;
}

static bool parse_address(const char *text, void *field)
{
	*(const char **)field = text;
	return tfs_endpoint_is_well_formed(text);
}

static bool parse_path(const char *text, void *field)
{
	return !tfs_absolute_path(text, field, NULL);
}

static bool parse_socket(const char *text, void *field)
{
	struct tfs_server_config *config = field;
	char path[PATH_MAX];

	if (tfs_absolute_path(text, path, NULL) || strlen(path) >= sizeof(config->path))
		return false;
	tfs_copy_text(config->path, sizeof(config->path), path);
	return strlen(strrchr(path, '/') + 1) <= TFS_SOCKET_NAME_MAX;
}

static bool parse_name(const char *text, void *field)
{
	return tfs_node_name_from(text, field);
}

static bool parse_task(const char *text, void *field)
{
	return !tfs_task_parse(text, field);
}

static bool parse_discovery(const char *text, void *field)
{
	static const char *const schemes[] = { "dir:", "http://", "https://", "etcd://" };

	*(const char **)field = text;
	for (size_t i = 0; i < TFS_COUNT(schemes); i++)
		if (!strncmp(text, schemes[i], strlen(schemes[i])) && text[strlen(schemes[i])])
			return true;
	return false;
}

static bool parse_group(const char *text, void *field)
{
	struct tfs_access *access = field;
	const struct group *group = getgrnam(text);
	uint64_t number = 0;

	access->has_group = group || (!tfs_parse_u64(text, &number) && number < (gid_t)-1);
	access->group = group ? group->gr_gid : (gid_t)number;
	return access->has_group;
}

static bool parse_network(const char *text, void *field)
{
	*(const char **)field = text;
	return !tfs_network_check(text, NULL);
}

static bool parse_partition(const char *text, void *field)
{
	struct tfs_cluster_config *config = field;
	uint64_t index = 0;

	config->has_partition = !tfs_parse_u64(text, &index) && index <= TFS_PARTITION_MAX;
	config->partition = (uint32_t)index;
	return config->has_partition;
}

static bool parse_transport(const char *text, void *field)
{
	uint32_t *transport = field;

	for (*transport = 0; *transport < TFS_VIAS; ++*transport)
		if (tfs_via_is_transport(*transport) &&
		    !strcmp(text, tfs_transport_name(*transport)))
			return true;
	*transport = 0;
	return !strcmp(text, "auto");
}

/* As sysfs shows it, or in decimal. Which kind of member a port is, is not for it to choose. */
static bool parse_partition_key(const char *text, void *field)
{
	char *end;
	unsigned long key = strtoul(text, &end, 0);

	*(int *)field = (int)(key & INT16_MAX);
	return !*end && key <= UINT16_MAX && *(int *)field;
}

static const struct tfs_value_type a_label = { "at most 255 bytes", .parse = parse_label };
static const struct tfs_value_type an_address = {
	"ADDR:PORT, like 10.0.0.1:7000, [fd00::1]:7000 or host:7000", .parse = parse_address
};
static const struct tfs_value_type a_path = { "a path", .parse = parse_path };
static const struct tfs_value_type a_socket = {
	"a path of up to 1,023 bytes, and 80 in its last part", .parse = parse_socket
};
static const struct tfs_value_type a_name = { "letters, digits and ._-", .parse = parse_name };
static const struct tfs_value_type a_task = { "JOB:INDEX, like worker:0", .parse = parse_task };
static const struct tfs_value_type a_discovery = {
	"dir:PATH, http://HOST:PORT/PATH or etcd://HOST:PORT", .parse = parse_discovery
};
static const struct tfs_value_type a_group = { "the name or number of a group",
					       .parse = parse_group };
static const struct tfs_value_type a_network = {
	"up to 8 printable names in 255 bytes, like zone1,spine2,rack3", .parse = parse_network
};
static const struct tfs_value_type a_partition = { "a number from 0 to 1000000",
						   .parse = parse_partition };
static const struct tfs_value_type a_transport = { "auto, tcp, rdma, p2p or nccl",
						   .parse = parse_transport };
static const struct tfs_value_type a_pid = { "a process id", tfs_parse_u64, 1, INT32_MAX };
static const struct tfs_value_type a_size = { "a size from 64K to 32T, like 512M or 8G",
					      tfs_parse_size, 64 * TFS_KIB, UINT64_C(32) << 40 };
static const struct tfs_value_type a_reserve = { "a size, like 0, 512M or 8G", tfs_parse_size, 0,
						 UINT64_C(32) << 40 };
static const struct tfs_value_type a_peer_timeout = { "seconds, at least 0.1", tfs_parse_seconds,
						      100, UINT64_MAX };
static const struct tfs_value_type a_spin = { "microseconds, from 0 to 10000", tfs_parse_u64, 0,
					      TFS_SPIN_MAX_US };
static const struct tfs_value_type a_count = { "a number from 1 to 32", tfs_parse_u64, 1, 32 };
static const struct tfs_value_type a_node_count = { "a number from 1 to 4096", tfs_parse_u64, 1,
						    TFS_MEMBERS_MAX };
static const struct tfs_value_type a_byte = { "a number from 0 to 255", tfs_parse_u64, 0, 255 };
static const struct tfs_value_type a_service_level = { "a number from 0 to 15", tfs_parse_u64, 0,
						       15 };

static const struct tfs_value_type a_partition_key = { "a partition key, like 0x8001",
						       .parse = parse_partition_key };
static const struct tfs_value_type a_retry_timeout = { "seconds, from 0.001 to 60",
						       tfs_parse_seconds, 1, 60000 };

static const struct tfs_option flags[] = {
	{ "foreground", &tfs_value_flag, FIELD(stays_in_front), NULL,
	  "stay in the foreground, and log to standard error (-f)", 'f' },
	{ "config", &a_path, FIELD(settings_file), "FILE",
	  "of `option = value` lines, and `mountpoint = DIR`" },
	{ "socket", &a_socket, FIELD(config.server), "PATH",
	  "for clients (attach.sock in the state folder)" },
	{ "name", &a_name, FIELD(config.cluster.name), "NAME", "of this node (the host's)" },
	{ "listen", &an_address, FIELD(config.cluster.listen), "ADDR:PORT",
	  "for other nodes; :PORT is every interface (none)" },
	{ "advertise", &an_address, FIELD(config.cluster.advertise), "ADDR:PORT",
	  "where others should dial, if not there" },
	{ "join", &an_address, FIELD(config.cluster.join), "ADDR:PORT",
	  "the lead; without it, this node is one" },
	{ "cluster", &a_path, FIELD(config.cluster.cluster_file), "FILE",
	  "TensorFlow's cluster JSON ($TF_CONFIG)" },
	{ "discovery", &a_discovery, FIELD(config.cluster.discovery), "WHERE",
	  "dir:PATH, http://HOST/PATH or etcd://HOST:PORT" },
	{ "etcd-ca", &a_path, FIELD(config.cluster.etcd.ca_file), "FILE",
	  "that signed etcd's certificate; turns TLS on" },
	{ "etcd-cert", &a_path, FIELD(config.cluster.etcd.cert_file), "FILE",
	  "this node's certificate, if etcd wants one" },
	{ "etcd-key", &a_path, FIELD(config.cluster.etcd.key_file), "FILE", "of that certificate" },
	{ "etcd-user", &a_label, FIELD(config.cluster.etcd.user), "NAME", "if etcd has users" },
	{ "etcd-password-file", &a_path, FIELD(config.cluster.etcd.password_file), "FILE",
	  "whose first line is that user's password" },
	{ "expect", &a_node_count, FIELD(config.cluster.expect), "N",
	  "nodes to wait for, this one included (1)" },
	{ "task", &a_task, FIELD(config.cluster.task), "JOB:INDEX",
	  "which task of an edge key this node is" },
	{ "network", &a_network, FIELD(config.cluster.network), "A,B,C",
	  "this host's position, outermost first (XLA's variable)" },
	{ "partition", &a_partition, FIELD(config.cluster), "N",
	  "on every node or none (by NVLink fabric, or host)", .abbreviation = "par" },
	{ "host-id", &a_name, FIELD(config.cluster.host_id), "ID",
	  "the same for all nodes on one host (the boot id)" },
	{ "cluster-id", &a_label, FIELD(config.cluster.cluster_id), "ID",
	  "nodes with another are refused (default)" },
	{ "secret-file", &a_path, FIELD(config.cluster.secret_file), "FILE",
	  "made if absent (~/.config/tensorfs/secret)" },
	{ "encrypt", &tfs_value_flag, FIELD(config.cluster.encrypts), NULL,
	  "large tensors too, over TCP; on every node or none" },
	{ "allow-group", &a_group, FIELD(config.server.access), "GROUP",
	  "who may use the node, beside its owner" },
	{ "state", &a_path, FIELD(config.state_folder), "DIR",
	  "on a local disk (/var/lib/tensorfs/NAME for root)" },
	{ "pid-file", &a_path, FIELD(config.pid_file), "FILE",
	  "to write the daemon's process id to" },
	{ "parent", &a_pid, FIELD(config.parent), "PID",
	  "run as a child of that process, and stop when it ends" },
	{ "metrics", &an_address, FIELD(config.metrics), "ADDR:PORT",
	  "serve Prometheus at /metrics, to anyone there (none)" },
	{ "host-memory", &a_size, FIELD(config.store.memory.host_size), "SIZE",
	  "most that the host pool takes (half of RAM)" },
	{ "gpu-memory", &a_size, FIELD(config.store.memory.gpu_size), "SIZE",
	  "the same, for each GPU (what it has free)" },
	{ "gpu-reserve", &a_reserve, FIELD(config.store.memory.gpu_reserve), "SIZE",
	  "that the pool leaves free on each GPU (1G)" },
	{ "spill", &a_path, FIELD(config.store.spill_folder), "DIR",
	  "on a disk, for what the pools have no room for (none)" },
	{ "spill-size", &a_size, FIELD(config.store.spill_size), "SIZE",
	  "most that goes there (half of what the disk has free)" },
	{ "key-memory", &a_size, FIELD(config.store.key_memory), "SIZE",
	  "most that the records of keys take (a quarter of RAM)" },
	{ "gpus", &tfs_value_text, FIELD(config.store.memory.gpus), "LIST|all|none",
	  "ordinals or UUIDs, with commas (all, if there are any)" },
	{ "transport", &a_transport, FIELD(config.transport), "NAME",
	  "tcp, rdma, p2p or nccl, to use nothing else (auto)" },
	{ "verify", &tfs_value_flag, FIELD(config.verifies), NULL,
	  "checksum what arrives, and fetch it again if damaged" },
	{ "tcp-streams", &a_count, FIELD(config.tcp_streams), "N",
	  "for one large tensor (a quarter of the cores)" },
	{ "tcp-congestion", &tfs_value_text, FIELD(config.tcp_congestion), "NAME",
	  "like cubic or bbr, for every path (auto)" },
	{ "rdma-devices", &tfs_value_text, FIELD(config.verbs.devices), "LIST",
	  "NAME or NAME:PORT, with commas (the nearest)" },
	{ "rdma-gid", &a_byte, FIELD(config.verbs.gid_index), "INDEX",
	  "in each port's table (RoCE v2, IPv4 first)" },
	{ "rdma-traffic-class", &a_byte, FIELD(config.verbs.traffic_class), "N",
	  "for RoCE: four times the DSCP of the lossless queue (0)" },
	{ "rdma-sl", &a_service_level, FIELD(config.verbs.service_level), "N",
	  "the service level (0)" },
	{ "rdma-pkey", &a_partition_key, FIELD(config.verbs.partition_key), "KEY",
	  "of the InfiniBand partition (the first with full membership)" },
	{ "rdma-retry-timeout", &a_retry_timeout, FIELD(config.verbs.retry_timeout_ms), "SECONDS",
	  "before a NIC sends a packet again, up to 6 times (0.25)" },
	{ "nccl-comms", &a_count, FIELD(config.nccl.communicators_max), "N",
	  "most communicators kept for each GPU (8)" },
	{ "copies", &a_count, FIELD(config.store.copies), "N",
	  "nodes that keep each tensor, its own included (1)" },
	{ "keep-steps", &tfs_value_positive, FIELD(config.store.keep_steps), "N",
	  "remove idle numbered steps older than the newest N" },
	{ "handover-timeout", &tfs_value_seconds, FIELD(config.store.handover_ms), "SECONDS",
	  "for passing on sole copies before leaving (20)" },
	{ "timeout", &tfs_value_seconds, FIELD(config.store.timeout_ms), "SECONDS",
	  "of waiting for a key, and of joining (300)" },
	{ "peer-timeout", &a_peer_timeout, FIELD(config.cluster.peer_timeout_ms), "SECONDS",
	  "before a silent node is unreachable (3)" },
	{ "idle-timeout", &tfs_value_seconds, FIELD(config.store.memory.idle_ms), "SECONDS",
	  "before free pool memory goes back (30 on GPUs only)" },
	{ "spin", &a_spin, FIELD(config.server.spin_us), "MICROSECONDS",
	  "for which a busy node and its clients poll before they sleep (500)" },
	{ "probe-names", &tfs_value_text, FIELD(config.mount.probe_names), "GLOBS",
	  "that never wait (.*,<*>,*.pyc,__*.metadata)" },
	{ "page-cache", &tfs_value_flag, FIELD(config.mount.uses_page_cache), NULL,
	  "read files through the kernel's page cache" },
};

/* A setting in a file, and a word on the command line. */
static const struct tfs_option mountpoint = { "mountpoint", &a_path, FIELD(config.mount.mountpoint),
					      "DIR" };

struct parsing {
	struct tfs_command_line line;
	bool is_in_file[TFS_COUNT(flags) + 1]; /* the mountpoint comes last */
};

static const char mount_usage[] =
	"Usage: tensorfs mount [DIR] [OPTION...]\n\n"
	"Starts a node and mounts it at DIR (" TFS_DEFAULT_MOUNT
	"). Returns once the mount answers and has\n"
	"joined. With no options it is a cluster of one, and listens on no port.\n";
static const char mount_example[] = "  tensorfs mount ~/a --name a --listen 127.0.0.1:7000\n"
				    "  tensorfs mount ~/b --name b --join 127.0.0.1:7000";

static const char serve_usage[] =
	"Usage: tensorfs serve [OPTION...]\n\n"
	"Starts a node without a mount, which needs no FUSE and no privilege. Once it has joined,\n"
	"prints the path of its socket and returns. Give that path to connect() and to the other\n"
	"commands in place of a mount; tensorfs stop ends the node.\n";
static const char serve_example[] =
	"  tensorfs serve --socket ~/a.sock --name a --listen 127.0.0.1:7000\n"
	"  tensorfs serve --socket ~/b.sock --name b --join 127.0.0.1:7000";

void tfs_mount_options_help(const struct tfs_mount_options *options)
{
	puts(options->is_unmounted ? serve_usage : mount_usage);
	for (size_t i = 0; i < TFS_COUNT(flags); i++) {
		char usage[64];

		snprintf(usage, sizeof(usage), "--%s %s", flags[i].name,
			 flags[i].value_name ? flags[i].value_name : "");
		printf("  %-24s %s\n", usage, flags[i].help);
	}
	printf("  %-24s %s\n", "--help", "print this");
	printf("\nExample, with two nodes on one machine:\n\n%s\n",
	       options->is_unmounted ? serve_example : mount_example);
}

static int take_words(const struct tfs_command_line *line, struct tfs_mount_options *options,
		      struct tfs_why *why)
{
	if (!line->word_count)
		return 0;
	if (options->is_unmounted)
		return tfs_fail(why, -EINVAL, "it takes only options, not '%s'; see --socket",
				line->words[0]);
	if (line->word_count > 1)
		return tfs_fail(why, -EINVAL, "one node has one folder, but '%s' is a second",
				line->words[1]);
	return tfs_absolute_path(line->words[0], options->config.mount.mountpoint, why);
}

/* The three ways to find a cluster exclude each other, so any of them overrules all three. */
static bool is_overruled(const struct tfs_command_line *line, const char *name)
{
	static const char *const ways[] = { "join", "cluster", "discovery" };
	bool is_way = false, has_way = false;

	if (!strcmp(name, mountpoint.name))
		return line->word_count;
	for (size_t i = 0; i < TFS_COUNT(ways); i++) {
		is_way |= !strcmp(ways[i], name);
		has_way |= tfs_command_line_has(line, ways[i]);
	}
	return is_way ? has_way : tfs_command_line_has(line, name);
}

static int take_setting(void *context, const char *name, const char *value, struct tfs_why *why)
{
	struct parsing *parsing = context;
	const struct tfs_option *flag = tfs_option_find(flags, TFS_COUNT(flags), name);
	bool *is_in_file = &parsing->is_in_file[flag ? (size_t)(flag - flags) : TFS_COUNT(flags)];

	flag = flag ? flag : &mountpoint;
	if (strcmp(flag->name, name) != 0 || !strcmp(name, "config"))
		return tfs_fail(why, -EINVAL, "there is no setting '%.80s'", name);
	if (*is_in_file)
		return tfs_fail(why, -EINVAL, "%s is set twice", name);
	*is_in_file = true;
	if (is_overruled(&parsing->line, name))
		return 0;

	/* No shell expands a ~ in a file, and a service's working folder is just /. */
	bool is_relative = (flag->type == &a_path || flag->type == &a_socket) && *value != '/';

	if (!is_relative && tfs_option_set(flag, value, parsing->line.fields))
		return 0;
	return tfs_fail(why, -EINVAL, "%s takes %s, not '%s'", name,
			is_relative ? "a path that starts with /" : flag->type->expected, value);
}

static int check_combination(const struct tfs_cluster_config *config, struct tfs_why *why)
{
	if (!!config->join + !!config->discovery + !!*config->cluster_file > 1)
		return tfs_fail(why, -EINVAL, "give only one of --join, --cluster and --discovery");
	if (tfs_etcd_check_options(config->discovery, &config->etcd, why))
		return -EINVAL;
	if (config->advertise && !tfs_config_has_peers(config) && !*config->cluster_file)
		return tfs_fail(why, -EINVAL, "--advertise needs --listen");
	return 0;
}

int tfs_mount_options_parse(int argc, char **argv, struct tfs_mount_options *options,
			    struct tfs_why *why)
{
	struct parsing parsing = { { flags, TFS_COUNT(flags), options } };

	*options =
		(struct tfs_mount_options){ .config = {
						    .mount.mountpoint = TFS_DEFAULT_MOUNT,
						    .cluster.cluster_id = "default",
						    .mount.probe_names =
							    ".*,<*>,*.pyc,__*.metadata",
						    .store.memory.gpu_reserve = TFS_MEMORY_DEFAULT,
						    .store.memory.idle_ms = TFS_MEMORY_DEFAULT,
						    .verbs.gid_index = -1,
						    .store.copies = 1,
						    .store.handover_ms = 20000,
						    .store.timeout_ms = 300000,
						    .cluster.peer_timeout_ms = 3000,
						    .server.spin_us = TFS_SPIN_DEFAULT_US,
					    } };

	options->is_unmounted = !strcmp(argv[0], "serve");

	int err = tfs_command_line_parse(&parsing.line, argc, argv, why);

	options->wants_help = parsing.line.wants_help;
	if (err || options->wants_help)
		return err;
	err = take_words(&parsing.line, options, why);
	if (!err && *options->settings_file)
		err = tfs_settings_read(&options->settings, options->settings_file, take_setting,
					&parsing, why);
	if (options->is_unmounted)
		*options->config.mount.mountpoint = '\0';
	if (!err && options->config.store.spill_size && !*options->config.store.spill_folder)
		err = tfs_fail(why, -EINVAL, "--spill-size needs --spill, the folder to spill to");
	return err ? err : check_combination(&options->config.cluster, why);
}
