#include "tools/bench/cluster.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/bench/paths.h"

#define POOL_SLACK_BYTES (512ULL << 20)

int tfs_bench_read_field(const char *folder, const char *file, const char *name, char *value,
			 size_t size)
{
	char path[PATH_MAX], line[512];
	size_t length = strlen(name);
	int err = -ENODATA;
	FILE *stream;

	snprintf(path, sizeof(path), "%s/%s", folder, file);
	stream = fopen(path, "re");
	if (!stream)
		return -errno;
	while (err && fgets(line, sizeof(line), stream)) {
		const char *word;

		if (strncmp(line, name, length) || !isblank((unsigned char)line[length]))
			continue;
		word = line + length + strspn(line + length, " \t");
		snprintf(value, size, "%.*s", (int)strcspn(word, " \t\n"), word);
		err = 0;
	}
	fclose(stream);
	return err;
}

/* In a session of its own, so that Ctrl-C cannot leave a mount half made. */
static int spawn_tensorfs(const char *const *argv, pid_t *pid)
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	char program[PATH_MAX];
	sigset_t no_signals;
	int err;

	/* By its real name, which is what `ps` will then show for the daemon. */
	if (!realpath("/proc/self/exe", program))
		return -errno;
	sigemptyset(&no_signals);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &no_signals);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	err = posix_spawn(pid, program, &actions, &attributes, (char *const *)argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return -err;
}

static int run_tensorfs(const char *const *argv)
{
	pid_t pid = 0;
	int status;
	int err = spawn_tensorfs(argv, &pid);

	if (err)
		return err;
	if (waitpid(pid, &status, 0) < 0)
		return -errno;
	return status == 0 ? 0 : -EIO;
}

static int mount_node(const struct tfs_bench_cluster *cluster, const struct tfs_bench_node *node,
		      const struct tfs_bench_options *options, const char *lead_address)
{
	char state[PATH_MAX], secret[PATH_MAX], pool[24], gpus[16] = "none";
	/* clang-format off */
	const char *argv[] = {
		"tensorfs", "mount", node->mount,
		"--handover-timeout", "0",
		"--name", basename(node->mount),
		"--state", state,
		"--secret-file", secret,
		"--listen", "127.0.0.1:0",
		"--transport", options->transport,
		"--host-memory", pool,
		"--gpu-memory", pool,
		"--gpus", gpus,
		NULL, NULL, NULL, NULL, /* two more options */
		NULL,
	};
	/* clang-format on */
	const char **more = &argv[TFS_COUNT(argv) - 5];
	uint32_t device = lead_address ? options->far_device : options->device;
	int err;

	if (lead_address) {
		*more++ = "--join";
		*more++ = lead_address;
	}
	if (options->rdma_device) {
		*more++ = "--rdma-devices";
		*more = options->rdma_device;
	}
	snprintf(state, sizeof(state), "%s.state", node->mount);
	snprintf(secret, sizeof(secret), "%s/secret", cluster->folder);
	snprintf(pool, sizeof(pool), "%lluM", (options->local_bytes + POOL_SLACK_BYTES) >> 20);
	if (device != TENSORFS_HOST)
		snprintf(gpus, sizeof(gpus), "%u", device - TENSORFS_GPU(0));
	tfs_bench_name_nccl_host(options, basename(node->mount));
	err = run_tensorfs(argv);
	tfs_bench_name_nccl_host(options, NULL);
	return err;
}

static int start_node(const struct tfs_bench_cluster *cluster, const char *name,
		      const struct tfs_bench_options *options, const char *lead_address,
		      struct tfs_bench_node *node)
{
	char pid[16];
	int err;

	snprintf(node->mount, sizeof(node->mount), "%s/%s", cluster->folder, name);
	if (mkdir(node->mount, 0700))
		return -errno;
	err = mount_node(cluster, node, options, lead_address);
	if (err)
		return err;
	node->mounted = true;
	err = tfs_bench_read_field(node->mount, ".sys/status", "pid", pid, sizeof(pid));
	if (err)
		return err;
	node->pid = strtol(pid, NULL, 10);
	return 0;
}

static int start_nodes(struct tfs_bench_cluster *cluster, const struct tfs_bench_options *options)
{
	char address[64];
	int err = start_node(cluster, "producer", options, NULL, &cluster->producer);

	if (err)
		return err;
	err = tfs_bench_read_field(cluster->producer.mount, ".sys/status", "address", address,
				   sizeof(address));
	if (err)
		return err;
	return start_node(cluster, "consumer", options, address, &cluster->consumer);
}

int tfs_bench_cluster_start(struct tfs_bench_cluster *cluster,
			    const struct tfs_bench_options *options)
{
	const char *parent = getenv("TMPDIR");
	int err;

	if (!parent || !*parent)
		parent = "/tmp";
	*cluster = (struct tfs_bench_cluster){ 0 };
	snprintf(cluster->folder, sizeof(cluster->folder), "%s/tensorfs-bench-XXXXXX", parent);
	if (!mkdtemp(cluster->folder)) {
		err = -errno;
		fprintf(stderr, "tensorfs bench: cannot make a folder in %s (set TMPDIR): %s\n",
			parent, strerror(-err));
		cluster->folder[0] = '\0';
		return err;
	}
	err = start_nodes(cluster, options);
	if (err)
		fprintf(stderr, "tensorfs bench: cannot start two nodes: %s\n",
			err == -EIO ? "`tensorfs mount` failed" : strerror(-err));
	return err;
}

static int stop_node(const struct tfs_bench_node *node)
{
	const char *argv[] = { "tensorfs", "umount", node->mount, "--force", NULL };

	return node->mounted ? run_tensorfs(argv) : 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	return remove(path);
}

int tfs_bench_cluster_stop(struct tfs_bench_cluster *cluster)
{
	int consumer_err = stop_node(&cluster->consumer);
	int producer_err = stop_node(&cluster->producer);

	if (!cluster->folder[0])
		return 0;
	if (consumer_err || producer_err ||
	    nftw(cluster->folder, remove_entry, 16, FTW_DEPTH | FTW_MOUNT | FTW_PHYS)) {
		fprintf(stderr, "tensorfs bench: could not clean up; unmount and remove %s\n",
			cluster->folder);
		return -EIO;
	}
	return 0;
}

static void print_log(const struct tfs_bench_node *node)
{
	char path[PATH_MAX], line[4096];
	FILE *log;

	snprintf(path, sizeof(path), "%s.state/log", node->mount);
	log = fopen(path, "re");
	if (!log)
		return;
	while (fgets(line, sizeof(line), log))
		fprintf(stderr, "  %s: %s", basename(node->mount), line);
	fclose(log);
}

void tfs_bench_cluster_print_logs(const struct tfs_bench_cluster *cluster)
{
	print_log(&cluster->producer);
	print_log(&cluster->consumer);
}
