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
#include <sys/wait.h>
#include <tensorfs/admin.h>
#include <unistd.h>

#include "tools/bench/paths.h"

#define POOL_SLACK_BYTES (512ULL << 20)
#define SMALLEST_BLOCK_BYTES 256
#define STOP_TIMEOUT_S 60

/* Closes the stream, which may be NULL after a failure to open it. */
static int find_field(FILE *stream, const char *name, struct tfs_word *value)
{
	size_t length = strlen(name);
	int err = -ENODATA;
	char line[512];

	if (!stream)
		return -errno;
	while (err && fgets(line, sizeof(line), stream)) {
		const char *word;

		if (strncmp(line, name, length) || !isblank((unsigned char)line[length]))
			continue;
		word = line + length + strspn(line + length, " \t");
		snprintf(value->text, sizeof(value->text), "%.*s", (int)strcspn(word, " \t\n"),
			 word);
		err = 0;
	}
	fclose(stream);
	return err;
}

int tfs_bench_read_sys(const struct tfs_bench_node *node, const char *table, const char *name,
		       struct tfs_word *value)
{
	struct tensorfs *fs;
	char *text;
	int err = tensorfs_connect(node->path, &fs);

	if (err)
		return err;
	err = tensorfs_sys(fs, table, NULL, &text);
	tensorfs_disconnect(fs);
	if (!err)
		err = find_field(fmemopen(text, strlen(text), "r"), name, value);
	free(text);
	return err;
}

int tfs_bench_read_process_status(const struct tfs_bench_node *node, const char *name,
				  struct tfs_word *value)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/status", node->pid);
	return find_field(fopen(path, "re"), name, value);
}

/* In a session of its own, so that Ctrl-C cannot leave a mount half made. */
static int spawn_tensorfs(const char *const *argv, int output_fd, pid_t *pid)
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
	posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, output_fd, STDERR_FILENO);
	err = posix_spawn(pid, program, &actions, &attributes, (char *const *)argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return -err;
}

/*
 * A node with a --parent ends its output once it is ready, with its socket's path. One that fails
 * ends it with the reason. The node's own --timeout bounds the wait.
 */
static int await_ready(int fd, struct tfs_why *why)
{
	char line[sizeof(why->text)], last[sizeof(line)] = "it died";
	FILE *output = fdopen(fd, "r");

	if (!output) {
		close(fd);
		return tfs_fail(why, -ENOMEM, "out of memory");
	}
	while (fgets(line, sizeof(line), output))
		snprintf(last, sizeof(last), "%.*s", (int)strcspn(line, "\n"), line);
	fclose(output);
	return last[0] == '/' ? 0 : tfs_fail(why, -EIO, "%s", last);
}

static int run_node(const char *const *argv, struct tfs_bench_node *node, struct tfs_why *why)
{
	int ends[2], err;

	if (pipe2(ends, O_CLOEXEC))
		return tfs_fail_errno(why, "cannot make a pipe");
	err = spawn_tensorfs(argv, ends[1], &node->pid);
	close(ends[1]);
	if (!err)
		return await_ready(ends[0], why);
	close(ends[0]);
	return tfs_fail(why, err, "cannot run this program again: %s", strerror(-err));
}

static int start_node(const struct tfs_bench_cluster *cluster,
		      const struct tfs_bench_options *options, const char *name,
		      const char *lead_address, struct tfs_bench_node *node, struct tfs_why *why)
{
	char state[PATH_MAX], secret[PATH_MAX], parent[16], pool[24], gpus[16] = "none";
	/* clang-format off */
	const char *argv[] = {
		"tensorfs",
		cluster->is_mounted ? "mount" : "serve",
		"--parent", parent,
		"--handover-timeout", "0",
		"--name", name,
		"--state", state,
		"--secret-file", secret,
		"--listen", "127.0.0.1:0",
		"--transport", options->transport,
		"--host-memory", pool,
		"--gpu-memory", pool,
		"--gpus", gpus,
		NULL, NULL, NULL, NULL, NULL, NULL, /* two more options, and two flags */
		NULL, NULL, /* the path */
		NULL,
	};
	/* clang-format on */
	const char **more = &argv[TFS_COUNT(argv) - 9];
	uint32_t device = lead_address ? options->far_device : options->device;
	int err;

	if (lead_address) {
		*more++ = "--join";
		*more++ = lead_address;
	}
	if (options->rdma_device) {
		*more++ = "--rdma-devices";
		*more++ = options->rdma_device;
	}
	if (options->encrypts)
		*more++ = "--encrypt";
	if (options->verifies)
		*more++ = "--verify";
	if (!cluster->is_mounted)
		*more++ = "--socket";
	*more = node->path;
	snprintf(node->path, sizeof(node->path), "%s/%s", cluster->folder, name);
	snprintf(state, sizeof(state), "%s.state", node->path);
	snprintf(secret, sizeof(secret), "%s/secret", cluster->folder);
	snprintf(parent, sizeof(parent), "%d", getpid());
	snprintf(pool, sizeof(pool), "%lluM",
		 (tfs_max(options->local_bytes, options->keys * SMALLEST_BLOCK_BYTES) +
		  POOL_SLACK_BYTES) >>
			 20);
	if (device != TENSORFS_HOST)
		snprintf(gpus, sizeof(gpus), "%u", device - TENSORFS_GPU(0));
	tfs_bench_name_nccl_host(options, name);
	err = run_node(argv, node, why);
	tfs_bench_name_nccl_host(options, NULL);
	return err;
}

static int make_folder(struct tfs_bench_cluster *cluster, struct tfs_why *why)
{
	const char *parent = getenv("TMPDIR");

	if (!parent || !*parent)
		parent = "/tmp";
	snprintf(cluster->folder, sizeof(cluster->folder), "%s/tensorfs-bench-XXXXXX", parent);
	if (mkdtemp(cluster->folder))
		return 0;
	cluster->folder[0] = '\0';
	return tfs_fail_errno(why, "cannot make a folder in %s (set TMPDIR)", parent);
}

int tfs_bench_cluster_add(const struct tfs_bench_cluster *cluster,
			  const struct tfs_bench_options *options, const char *name,
			  struct tfs_bench_node *node, struct tfs_why *why)
{
	struct tfs_word address;
	int err = tfs_bench_read_sys(&cluster->producer, "status", "address", &address);

	if (err)
		return tfs_fail(why, -EIO, "the first node gives no address: %s", strerror(-err));
	return start_node(cluster, options, name, address.text, node, why);
}

int tfs_bench_cluster_start(struct tfs_bench_cluster *cluster,
			    const struct tfs_bench_options *options, bool is_mounted,
			    struct tfs_why *why)
{
	int err;

	*cluster = (struct tfs_bench_cluster){ .is_mounted = is_mounted };
	err = make_folder(cluster, why);
	if (err)
		return err;
	err = start_node(cluster, options, "producer", NULL, &cluster->producer, why);
	if (err)
		return err == -EIO && is_mounted ? -ENODEV : err;
	return tfs_bench_cluster_add(cluster, options, "consumer", &cluster->consumer, why);
}

int tfs_bench_node_stop(const struct tfs_bench_node *node)
{
	uint64_t until_ms = tfs_now_ms() + STOP_TIMEOUT_S * 1000ULL;

	if (!node->pid)
		return 0;
	kill(node->pid, SIGTERM);
	while (waitpid(node->pid, NULL, WNOHANG) == 0) {
		if (tfs_now_ms() > until_ms) {
			kill(node->pid, SIGKILL);
			return -ETIMEDOUT;
		}
		usleep(1000);
	}
	return 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	return remove(path);
}

int tfs_bench_cluster_stop(struct tfs_bench_cluster *cluster)
{
	int consumer_err = tfs_bench_node_stop(&cluster->consumer);
	int producer_err = tfs_bench_node_stop(&cluster->producer);

	if (!cluster->folder[0])
		return 0;
	if (consumer_err || producer_err ||
	    nftw(cluster->folder, remove_entry, 16, FTW_DEPTH | FTW_MOUNT | FTW_PHYS)) {
		fprintf(stderr, "tensorfs bench: could not clean up; %sremove %s\n",
			cluster->is_mounted ? "unmount and " : "", cluster->folder);
		return -EIO;
	}
	return 0;
}

static void print_log(const struct tfs_bench_node *node)
{
	char path[PATH_MAX], line[4096];
	FILE *log;

	snprintf(path, sizeof(path), "%s.state/log", node->path);
	log = fopen(path, "re");
	if (!log)
		return;
	while (fgets(line, sizeof(line), log))
		fprintf(stderr, "  %s: %s", basename(node->path), line);
	fclose(log);
}

void tfs_bench_cluster_print_logs(const struct tfs_bench_cluster *cluster)
{
	print_log(&cluster->producer);
	print_log(&cluster->consumer);
}
