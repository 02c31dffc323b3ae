/* What the kernel allows the running daemon, or else one that this process would start. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/text.h"
#include "fs/fuse/mount.h"
#include "gpu/host_limits.h"
#include "tools/cli/observe/checks.h"
#include "transport/host.h"

#define UNLIMITED UINT64_MAX
#define DESCRIPTORS_ENOUGH 8192

#define CALLERS_LOSS "O_EXCL and mkdir can give EEXIST for an absent name"
#define PTRACE_MEND \
	"run the daemon as root or with CAP_SYS_PTRACE, or set kernel.yama.ptrace_scope=0"

static bool is_installed(const char *program)
{
	char *folders = tfs_strdup(getenv("PATH") ? getenv("PATH") : "/usr/bin:/bin");
	char *rest = folders, path[PATH_MAX];
	bool is_found = false;

	while (rest && !is_found) {
		snprintf(path, sizeof(path), "%s/%s", strsep(&rest, ":"), program);
		is_found = !access(path, X_OK);
	}
	free(folders);
	return is_found;
}

/* Gives "cause; mend" if this user cannot mount. */
static int check_mounting(struct tfs_why *why)
{
	int err = tfs_mount_check_support(why);

	if (err && err != -ENODEV)
		return strstr(why->text, "; ")
			       ? err
			       : tfs_fail(why, err, "%s; install libfuse3-dev and build again",
					  why->text);

	int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);

	if (fd < 0)
		return tfs_fail(
			why, -ENODEV, "cannot open /dev/fuse, so this user cannot mount: %s; %s",
			strerror(errno),
			errno == EACCES
				? "chmod 666 /dev/fuse"
				: "modprobe fuse, or give a container --device /dev/fuse --cap-add SYS_ADMIN");
	close(fd);
	if (geteuid() && !is_installed("fusermount3"))
		return tfs_fail(
			why, -ENOENT,
			"fusermount3 is not on the PATH, so this user cannot mount; install the package fuse3");
	return 0;
}

void tfs_check_fuse(struct tfs_checking *checking)
{
	const struct tfs_node_facts *node = checking->node;
	struct tfs_why why;

	if (!check_mounting(&why)) {
		tfs_find(checking, TFS_VERDICT_OK, NULL, "/dev/fuse opens%s",
			 geteuid() ? ", and fusermount3 is there" : "");
		return;
	}
	/* FUSE is needed neither for a socket nor for a mount that a container was given. */
	bool is_needed = node->err && !node->is_socket;

	tfs_why_set(&why, "%s; or run tensorfs serve, which needs no FUSE", why.text);
	tfs_find_why(checking, is_needed ? TFS_VERDICT_FAILURE : TFS_VERDICT_ABSENT, NULL, &why);
}

/* Empty if it cannot be read. */
static struct tfs_word first_line_of(const char *path)
{
	struct tfs_word line = { "" };
	FILE *file = fopen(path, "re");

	if (!file)
		return line;
	if (fgets(line.text, sizeof(line.text), file))
		line.text[strcspn(line.text, "\n")] = '\0';
	fclose(file);
	return line;
}

static void predict_proc(struct tfs_checking *checking)
{
	long scope = strtol(first_line_of("/proc/sys/kernel/yama/ptrace_scope").text, NULL, 10);

	if (access("/proc/self/syscall", F_OK))
		tfs_find(checking, TFS_VERDICT_WARNING, "mount /proc",
			 "/proc does not show system calls, so " CALLERS_LOSS);
	else if (scope >= (geteuid() ? 1 : 3))
		tfs_find(checking, TFS_VERDICT_WARNING, PTRACE_MEND,
			 "Yama would hide callers from this user's daemon, so " CALLERS_LOSS);
	else
		tfs_find(checking, TFS_VERDICT_OK, NULL,
			 "a daemon of this user should see its callers in /proc");
}

void tfs_check_proc(struct tfs_checking *checking)
{
	const struct tfs_node_facts *node = checking->node;
	const json_t *caller = node->caller;

	if (tfs_row_is(node->status, "mount", "-"))
		tfs_find(checking, TFS_VERDICT_OK, NULL,
			 "a node without a mount need not see its callers in /proc");
	else if (node->status && node->is_socket)
		tfs_find(checking, TFS_VERDICT_ABSENT, "give tensorfs doctor the node's mount",
			 "only its mount shows whether the daemon sees its callers in /proc");
	else if (!caller)
		predict_proc(checking);
	else if (!tfs_row_is(caller, "COMMAND", first_line_of("/proc/self/comm").text))
		tfs_find(
			checking, TFS_VERDICT_WARNING,
			"run the daemon in the host's pid namespace (--pid=host, hostPID: true), with a /proc that has no hidepid",
			"the daemon cannot find this process in /proc, so a killed writer's file is published, and " CALLERS_LOSS);
	else if (!tfs_row_is(caller, "SYSCALL", "visible"))
		tfs_find(checking, TFS_VERDICT_WARNING, PTRACE_MEND,
			 "the daemon may not see this process's system calls, so " CALLERS_LOSS);
	else
		tfs_find(checking, TFS_VERDICT_OK, NULL, "the daemon sees this process in /proc");
}

/* A daemon raises its limits as far as it may. */
static uint64_t limit_of(const struct tfs_node_facts *node, const char *name, int resource)
{
	struct rlimit own = { 0 };

	if (node->status)
		return tfs_row_is(node->status, name, "unlimited")
			       ? UNLIMITED
			       : tfs_row_count(node->status, name);
	getrlimit(resource, &own);
	return own.rlim_max == RLIM_INFINITY ? UNLIMITED : own.rlim_max;
}

static const char *subject_of(const struct tfs_node_facts *node)
{
	return node->status ? "the daemon" : "a daemon started here";
}

void tfs_check_memory(struct tfs_checking *checking)
{
	const json_t *status = checking->node->status;
	uint64_t limit = tfs_row_count(status, "memory-limit");
	uint64_t keys = tfs_row_count(status, "key-memory");
	uint64_t keys_max = tfs_row_count(status, "key-memory-limit");
	struct tfs_why why;

	if (!limit)
		tfs_find(checking, TFS_VERDICT_OK, NULL, "a daemon started here may use %s",
			 tfs_size_text(tfs_host_memory_limit()).text);
	else if (tfs_host_pool_check(tfs_row_count(status, "host-memory"), limit, &why))
		tfs_find_why(checking, TFS_VERDICT_WARNING, NULL, &why);
	else
		tfs_find(checking, TFS_VERDICT_OK, NULL,
			 "the daemon may use %s, and its host pool may grow to %s",
			 tfs_size_text(limit).text,
			 tfs_size_text(tfs_row_count(status, "host-memory")).text);
	if (keys > keys_max / 10 * 9)
		tfs_find(checking, TFS_VERDICT_WARNING,
			 "remove steps that are finished, or raise --key-memory",
			 "the records of keys take %s of the %s that they may",
			 tfs_size_text(keys).text, tfs_size_text(keys_max).text);
}

void tfs_check_memlock(struct tfs_checking *checking)
{
	const struct tfs_node_facts *node = checking->node;
	uint64_t limit = limit_of(node, "memlock-limit", RLIMIT_MEMLOCK);

	if (limit == UNLIMITED)
		tfs_find(checking, TFS_VERDICT_OK, NULL, "%s may lock any amount of memory",
			 subject_of(node));
	else if (!tfs_host_has_rdma())
		tfs_find(checking, TFS_VERDICT_OK, NULL,
			 "%s may lock %s, and without RDMA it needs none", subject_of(node),
			 tfs_size_text(limit).text);
	else
		tfs_find(
			checking, TFS_VERDICT_WARNING,
			"ulimit -l unlimited, LimitMEMLOCK=infinity, or docker's --ulimit memlock=-1",
			"without CAP_IPC_LOCK, %s may lock only %s, and RDMA locks the pool",
			subject_of(node), tfs_size_text(limit).text);
}

void tfs_check_descriptors(struct tfs_checking *checking)
{
	const struct tfs_node_facts *node = checking->node;
	uint64_t limit = limit_of(node, "descriptor-limit", RLIMIT_NOFILE);
	uint64_t used = tfs_row_count(node->status, "descriptors");
	bool is_enough = limit >= DESCRIPTORS_ENOUGH && used < limit / 4 * 3;
	struct tfs_word in_use = { "" };

	if (used)
		snprintf(in_use.text, sizeof(in_use.text), ", and has %" PRIu64 " open", used);
	tfs_find(
		checking, is_enough ? TFS_VERDICT_OK : TFS_VERDICT_WARNING,
		is_enough
			? NULL
			: "each segment, client and connection takes one: ulimit -Hn 524288, LimitNOFILE=524288, or docker's --ulimit nofile=524288",
		"%s may open %" PRIu64 " descriptors%s", subject_of(node), limit, in_use.text);
}
