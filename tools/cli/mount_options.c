#include "tools/cli/mount_options.h"

#include <errno.h>
#include <getopt.h>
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
#include "transport/net/listener.h"

#define FIRST_OPTION 256
#define POOL_MIN (64 * TFS_KIB)
#define POOL_MAX (UINT64_C(32) << 40)
#define FIELD(member) offsetof(struct tfs_mount_options, member)

/* Returns NULL, or what the value should have been. */
typedef const char *parse_fn(const char *value, void *field);

/* Only in a file does a flag have a value. */
static const char *parse_flag(const char *value, void *field)
{
	static const char *const words[] = { "no", "yes", "false", "true", "off", "on", "0", "1" };

	for (size_t i = 0; i < TFS_COUNT(words); i++) {
		if (!strcasecmp(value ? value : "yes", words[i])) {
			*(bool *)field = i % 2;
			return NULL;
		}
	}
	return "yes or no";
}

static const char *parse_text(const char *value, void *field)
{
	*(const char **)field = value;
	return strlen(value) > TFS_CLUSTER_ID_MAX ? "at most 255 bytes" : NULL;
}

static const char *parse_list(const char *value, void *field)
{
	*(const char **)field = value;
	return NULL;
}

static const char *parse_address(const char *value, void *field)
{
	*(const char **)field = value;
	return tfs_endpoint_is_well_formed(value)
		       ? NULL
		       : "ADDR:PORT, like 10.0.0.1:7000, [fd00::1]:7000 or host:7000";
}

static const char *parse_path(const char *value, void *field)
{
	return tfs_absolute_path(value, field, NULL) ? "a path" : NULL;
}

static const char *parse_socket(const char *value, void *field)
{
	struct tfs_server_config *config = field;
	char path[PATH_MAX];

	if (tfs_absolute_path(value, path, NULL) || strlen(path) >= sizeof(config->path) ||
	    strlen(strrchr(path, '/') + 1) > TFS_SOCKET_NAME_MAX)
		return "a path of up to 1,023 bytes, and 80 in its last part";
	tfs_copy_text(config->path, sizeof(config->path), path);
	return NULL;
}

static const char *parse_pid(const char *value, void *field)
{
	uint64_t pid = 0;
	int err = tfs_parse_u64(value, &pid);

	*(pid_t *)field = (pid_t)pid;
	return err || !pid || pid > INT32_MAX ? "a process id" : NULL;
}

static const char *parse_name(const char *value, void *field)
{
	tfs_copy_text(field, TFS_NAME_MAX + 1, value);
	return tfs_node_name_is_valid(value) ? NULL : "up to 63 letters, digits and ._-";
}

static const char *parse_task(const char *value, void *field)
{
	return tfs_task_parse(value, field) ? "JOB:INDEX, like worker:0" : NULL;
}

static const char *parse_size(const char *value, void *field)
{
	uint64_t *size = field;

	return tfs_parse_size(value, size) || *size < POOL_MIN || *size > POOL_MAX
		       ? "a size from 64K to 32T, like 512M or 8G"
		       : NULL;
}

static const char *parse_seconds(const char *value, void *field)
{
	return tfs_parse_seconds(value, field) ? "seconds, like 30 or 0.5" : NULL;
}

static const char *parse_peer_timeout(const char *value, void *field)
{
	return tfs_parse_seconds(value, field) || *(uint64_t *)field < 100 ? "seconds, at least 0.1"
									   : NULL;
}

static const char *parse_spin(const char *value, void *field)
{
	return tfs_parse_u64(value, field) || *(uint64_t *)field > TFS_SPIN_MAX_US
		       ? "microseconds, from 0 to 10000"
		       : NULL;
}

static const char *parse_count(const char *value, void *field)
{
	uint64_t count = 0;
	int err = tfs_parse_u64(value, &count);

	*(unsigned *)field = (unsigned)count;
	return err || !count || count > 32 ? "a number from 1 to 32" : NULL;
}

static const char *parse_expect(const char *value, void *field)
{
	uint64_t count = 0;
	int err = tfs_parse_u64(value, &count);

	*(unsigned *)field = (unsigned)count;
	return err || !count || count > TFS_MEMBERS_MAX ? "a number from 1 to 4096" : NULL;
}

static const char *parse_discovery(const char *value, void *field)
{
	static const char *const schemes[] = { "dir:", "http://", "https://", "etcd://" };

	*(const char **)field = value;
	for (size_t i = 0; i < TFS_COUNT(schemes); i++)
		if (!strncmp(value, schemes[i], strlen(schemes[i])) && value[strlen(schemes[i])])
			return NULL;
	return "dir:PATH, http://HOST:PORT/PATH or etcd://HOST:PORT";
}

static const char *parse_positive(const char *value, void *field)
{
	return tfs_parse_u64(value, field) || !*(uint64_t *)field ? "a number, at least 1" : NULL;
}

static const char *parse_group(const char *value, void *field)
{
	struct tfs_access *access = field;
	const struct group *group = getgrnam(value);
	uint64_t number = 0;

	access->has_group = group || (!tfs_parse_u64(value, &number) && number < (gid_t)-1);
	access->group = group ? group->gr_gid : (gid_t)number;
	return access->has_group ? NULL : "the name or number of a group";
}

static const char *parse_network(const char *value, void *field)
{
	*(const char **)field = value;
	return tfs_network_check(value, NULL)
		       ? "up to 8 printable names in 255 bytes, like zone1,spine2,rack3"
		       : NULL;
}

static const char *parse_partition(const char *value, void *field)
{
	struct tfs_cluster_config *config = field;
	uint64_t index = 0;

	config->has_partition = !tfs_parse_u64(value, &index) && index <= TFS_PARTITION_MAX;
	config->partition = (uint32_t)index;
	return config->has_partition ? NULL : "a number from 0 to 1000000";
}

static const char *parse_transport(const char *value, void *field)
{
	uint32_t *transport = field;

	for (*transport = TENSORFS_VIA_NCCL; *transport >= TENSORFS_VIA_TCP; --*transport)
		if (!strcmp(value, tfs_transport_name(*transport)))
			return NULL;
	*transport = 0;
	return strcmp(value, "auto") ? "auto, tcp, rdma or nccl" : NULL;
}

static const char *parse_byte(const char *value, void *field)
{
	uint64_t index = 0;
	int err = tfs_parse_u64(value, &index);

	*(int *)field = (int)(index & UINT8_MAX);
	return err || index > UINT8_MAX ? "a number from 0 to 255" : NULL;
}

static const char *parse_service_level(const char *value, void *field)
{
	return parse_byte(value, field) || *(int *)field > 15 ? "a number from 0 to 15" : NULL;
}

static const struct flag {
	const char *name, *value;
	parse_fn *parse;
	size_t field;
	const char *help;
} flags[] = {
	{ "foreground", NULL, parse_flag, FIELD(stays_in_front),
	  "stay in front, and log to standard error (-f)" },
	{ "config", "FILE", parse_path, FIELD(settings_file),
	  "of `option = value` lines, and `mountpoint = DIR`" },
	{ "socket", "PATH", parse_socket, FIELD(config.server),
	  "for clients (attach.sock in the state folder)" },
	{ "name", "NAME", parse_name, FIELD(config.cluster.name), "of this node (the host's)" },
	{ "listen", "ADDR:PORT", parse_address, FIELD(config.cluster.listen),
	  "for other nodes; :PORT is every interface (none)" },
	{ "advertise", "ADDR:PORT", parse_address, FIELD(config.cluster.advertise),
	  "where others should dial, if not there" },
	{ "join", "ADDR:PORT", parse_address, FIELD(config.cluster.join),
	  "the lead; without it, this node is one" },
	{ "cluster", "FILE", parse_path, FIELD(config.cluster.cluster_file),
	  "TensorFlow's cluster JSON ($TF_CONFIG)" },
	{ "discovery", "WHERE", parse_discovery, FIELD(config.cluster.discovery),
	  "dir:PATH, http://HOST/PATH or etcd://HOST:PORT" },
	{ "etcd-ca", "FILE", parse_path, FIELD(config.cluster.etcd.ca_file),
	  "that signed etcd's certificate; turns TLS on" },
	{ "etcd-cert", "FILE", parse_path, FIELD(config.cluster.etcd.cert_file),
	  "this node's certificate, if etcd wants one" },
	{ "etcd-key", "FILE", parse_path, FIELD(config.cluster.etcd.key_file),
	  "of that certificate" },
	{ "etcd-user", "NAME", parse_text, FIELD(config.cluster.etcd.user), "if etcd has users" },
	{ "etcd-password-file", "FILE", parse_path, FIELD(config.cluster.etcd.password_file),
	  "whose first line is that user's password" },
	{ "expect", "N", parse_expect, FIELD(config.cluster.expect),
	  "nodes to wait for, this one included (1)" },
	{ "task", "JOB:INDEX", parse_task, FIELD(config.cluster.task),
	  "which task of an edge key this node is" },
	{ "network", "A,B,C", parse_network, FIELD(config.cluster.network),
	  "this host's position, outermost first (XLA's variable)" },
	{ "partition", "N", parse_partition, FIELD(config.cluster),
	  "on every node or none (by NVLink fabric, or host)" },
	{ "host-id", "ID", parse_name, FIELD(config.cluster.host_id),
	  "the same for all nodes on one host (the boot id)" },
	{ "cluster-id", "ID", parse_text, FIELD(config.cluster.cluster_id),
	  "nodes with another are refused (default)" },
	{ "secret-file", "FILE", parse_path, FIELD(config.cluster.secret_file),
	  "made if absent (~/.config/tensorfs/secret)" },
	{ "allow-group", "GROUP", parse_group, FIELD(config.server.access),
	  "who may use the node, beside its owner" },
	{ "state", "DIR", parse_path, FIELD(config.state_folder),
	  "on a local disk (/var/lib/tensorfs/NAME for root)" },
	{ "pid-file", "FILE", parse_path, FIELD(config.pid_file),
	  "to write the daemon's process id to" },
	{ "parent", "PID", parse_pid, FIELD(config.parent),
	  "run as a child of that process, and stop when it ends" },
	{ "metrics", "ADDR:PORT", parse_address, FIELD(config.metrics),
	  "serve Prometheus at /metrics, to anyone there (none)" },
	{ "host-memory", "SIZE", parse_size, FIELD(config.store.memory.host_size),
	  "most that the host pool takes (half of RAM)" },
	{ "gpu-memory", "SIZE", parse_size, FIELD(config.store.memory.gpu_size),
	  "the same, for each GPU (what it has free)" },
	{ "gpus", "LIST|none", parse_list, FIELD(config.store.memory.gpus),
	  "ordinals or UUIDs, with commas (all)" },
	{ "transport", "NAME", parse_transport, FIELD(config.transport),
	  "tcp, rdma or nccl, to use nothing else (auto)" },
	{ "tcp-streams", "N", parse_count, FIELD(config.tcp_streams),
	  "for one large tensor (a quarter of the cores)" },
	{ "rdma-devices", "LIST", parse_list, FIELD(config.verbs.devices),
	  "NAME or NAME:PORT, with commas (the nearest)" },
	{ "rdma-gid", "INDEX", parse_byte, FIELD(config.verbs.gid_index),
	  "in each port's table (RoCE v2, IPv4 first)" },
	{ "rdma-traffic-class", "N", parse_byte, FIELD(config.verbs.traffic_class),
	  "for RoCE: four times the DSCP of the lossless queue (0)" },
	{ "rdma-sl", "N", parse_service_level, FIELD(config.verbs.service_level),
	  "the service level (0)" },
	{ "nccl-comms", "N", parse_count, FIELD(config.nccl.communicators_max),
	  "most communicators kept for each GPU (4)" },
	{ "copies", "N", parse_count, FIELD(config.store.copies),
	  "nodes that keep each tensor, its own included (1)" },
	{ "keep-steps", "N", parse_positive, FIELD(config.store.keep_steps),
	  "remove idle numbered steps older than the newest N" },
	{ "handover-timeout", "SECONDS", parse_seconds, FIELD(config.store.handover_ms),
	  "for passing on sole copies before leaving (20)" },
	{ "timeout", "SECONDS", parse_seconds, FIELD(config.store.timeout_ms),
	  "of waiting for a key, and of joining (300)" },
	{ "peer-timeout", "SECONDS", parse_peer_timeout, FIELD(config.cluster.peer_timeout_ms),
	  "before a silent node is unreachable (3)" },
	{ "idle-timeout", "SECONDS", parse_seconds, FIELD(config.store.memory.idle_ms),
	  "before free pool memory goes back (30)" },
	{ "spin", "MICROSECONDS", parse_spin, FIELD(config.server.spin_us),
	  "for which a busy node and its clients poll before they sleep (500)" },
	{ "probe-names", "GLOBS", parse_list, FIELD(config.mount.probe_names),
	  "that never wait (.*,<*>,*.pyc,__*.metadata)" },
	{ "page-cache", NULL, parse_flag, FIELD(config.mount.uses_page_cache),
	  "read files through the kernel's page cache" },
	{ "help", NULL, parse_flag, FIELD(wants_help), "print this" },
};

static const struct flag mountpoint = { "mountpoint", "DIR", parse_path,
					FIELD(config.mount.mountpoint) };

/* Which flags one source has given. The mountpoint comes after those of the table. */
struct given {
	bool flags[TFS_COUNT(flags) + 1];
};

struct parsing {
	struct tfs_mount_options *options;
	struct given by_command, by_file;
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
			 flags[i].value ? flags[i].value : "");
		printf("  %-24s %s\n", usage, flags[i].help);
	}
	printf("\nExample, with two nodes on one machine:\n\n%s\n",
	       options->is_unmounted ? serve_example : mount_example);
}

static size_t index_of(const char *name)
{
	size_t index = 0;

	while (index < TFS_COUNT(flags) && strcmp(flags[index].name, name) != 0)
		index++;
	return index;
}

static int take_flag(int letter, char **argv, struct parsing *parsing, struct tfs_why *why)
{
	if (letter == ':' || letter == '?')
		return tfs_command_bad_option(letter, argv, why);

	size_t index = letter >= FIRST_OPTION ? (size_t)(letter - FIRST_OPTION)
					      : index_of(letter == 'f' ? "foreground" : "help");
	const struct flag *flag = &flags[index];
	const char *expected = flag->parse(optarg, (char *)parsing->options + flag->field);

	parsing->by_command.flags[index] = true;
	return expected ? tfs_fail(why, -EINVAL, "--%s takes %s, not '%s'", flag->name, expected,
				   optarg)
			: 0;
}

static int read_command(int argc, char **argv, struct parsing *parsing, struct tfs_why *why)
{
	struct option known[TFS_COUNT(flags) + 1] = { 0 };
	int letter, err = 0;

	for (size_t i = 0; i < TFS_COUNT(flags); i++)
		known[i] = (struct option){ flags[i].name,
					    flags[i].value ? required_argument : no_argument, NULL,
					    FIRST_OPTION + (int)i };
	while (!err && (letter = getopt_long(argc, argv, ":fh", known, NULL)) != -1)
		err = take_flag(letter, argv, parsing, why);
	if (err || optind == argc)
		return err;
	if (parsing->options->is_unmounted)
		return tfs_fail(why, -EINVAL, "it takes only options, not '%s'; see --socket",
				argv[optind]);
	if (argc - optind > 1)
		return tfs_fail(why, -EINVAL, "one node has one folder, but '%s' is a second",
				argv[optind + 1]);
	parsing->by_command.flags[index_of(mountpoint.name)] = true;
	return tfs_absolute_path(argv[optind], parsing->options->config.mount.mountpoint, why);
}

/* The ways to find a cluster exclude each other, so any of them overrules all three. */
static bool is_overruled(const struct given *by_command, size_t index)
{
	size_t ways[] = { index_of("join"), index_of("cluster"), index_of("discovery") };
	bool is_way = false, has_way = false;

	for (size_t i = 0; i < TFS_COUNT(ways); i++) {
		is_way |= ways[i] == index;
		has_way |= by_command->flags[ways[i]];
	}
	return is_way ? has_way : by_command->flags[index];
}

static int take_setting(void *context, const char *name, const char *value, struct tfs_why *why)
{
	struct parsing *parsing = context;
	size_t index = index_of(name);
	const struct flag *flag = index < TFS_COUNT(flags) ? &flags[index] : &mountpoint;

	if (strcmp(flag->name, name) != 0 || !strcmp(name, "config") || !strcmp(name, "help"))
		return tfs_fail(why, -EINVAL, "there is no setting '%.80s'", name);
	if (parsing->by_file.flags[index])
		return tfs_fail(why, -EINVAL, "%s is set twice", name);
	parsing->by_file.flags[index] = true;
	if (is_overruled(&parsing->by_command, index))
		return 0;

	/* No shell expands a ~ here, and a service has no working folder worth the name. */
	const char *expected =
		(flag->parse == parse_path || flag->parse == parse_socket) && *value != '/'
			? "a path that starts with /"
			: flag->parse(value, (char *)parsing->options + flag->field);

	return expected ? tfs_fail(why, -EINVAL, "%s takes %s, not '%s'", name, expected, value)
			: 0;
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
	struct parsing parsing = { options };

	*options = (struct tfs_mount_options){ .config = {
						       .mount.mountpoint = TFS_DEFAULT_MOUNT,
						       .cluster.cluster_id = "default",
						       .mount.probe_names =
							       ".*,<*>,*.pyc,__*.metadata",
						       .store.memory.idle_ms = 30000,
						       .verbs.gid_index = -1,
						       .store.copies = 1,
						       .store.handover_ms = 20000,
						       .store.timeout_ms = 300000,
						       .cluster.peer_timeout_ms = 3000,
						       .server.spin_us = TFS_SPIN_DEFAULT_US,
					       } };

	options->is_unmounted = !strcmp(argv[0], "serve");

	int err = read_command(argc, argv, &parsing, why);

	if (!err && *options->settings_file && !options->wants_help)
		err = tfs_settings_read(&options->settings, options->settings_file, take_setting,
					&parsing, why);
	if (options->is_unmounted)
		*options->config.mount.mountpoint = '\0';
	return err ? err : check_combination(&options->config.cluster, why);
}
