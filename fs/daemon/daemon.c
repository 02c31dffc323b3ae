#include "fs/daemon/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "common/alloc.h"
#include "fs/daemon/supervisor.h"
#include "fs/fuse/mount.h"
#include "fs/fuse/mountpoint.h"
#include "fs/store/handover.h"
#include "fs/store/retention.h"

/* Stopping waits for workers, and one may be stuck in a driver. SIGALRM then ends the process. */
#define STOP_LIMIT_S 30

/* What a service manager is asked to allow, beyond the time for joining or handing over. */
#define MARGIN_MS (UINT64_C(2000) * STOP_LIMIT_S)

struct daemon {
	struct tfs_node node;
	struct tfs_mount *mount;
	struct tfs_retention *retention;
	struct tfs_supervisor supervisor;
	struct tfs_watch signals;
	bool has_pid_file;
};

static void on_signal(struct tfs_watch *watch, uint32_t events)
{
	struct daemon *daemon = tfs_container_of(watch, struct daemon, signals);
	struct signalfd_siginfo info;

	if (read(watch->fd, &info, sizeof(info)) != sizeof(info))
		return;

	/* The second one does not wait for the hand-over. */
	if (daemon->node.should_stop && daemon->node.handover)
		tfs_handover_cancel(daemon->node.handover);
	daemon->node.should_stop = true;
}

static int catch_signals(struct daemon *daemon, struct tfs_loop *loop, struct tfs_why *why)
{
	sigset_t stops;

	signal(SIGPIPE, SIG_IGN); /* sendfile() has no MSG_NOSIGNAL */
	sigemptyset(&stops);
	sigaddset(&stops, SIGTERM);
	sigaddset(&stops, SIGINT);
	sigaddset(&stops, SIGHUP);
	sigprocmask(SIG_BLOCK, &stops, NULL);

	int fd = signalfd(-1, &stops, SFD_CLOEXEC | SFD_NONBLOCK);

	if (fd < 0)
		return tfs_fail_errno(why, "cannot catch signals");
	tfs_loop_watch(loop, &daemon->signals, fd, EPOLLIN, on_signal);
	return 0;
}

/* Every segment, client and connection is a descriptor, and RDMA locks the pool in memory. */
static void raise_limit(int resource)
{
	struct rlimit limit;

	if (!getrlimit(resource, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(resource, &limit);
	}
}

static int write_pid_file(struct daemon *daemon, const char *path, struct tfs_why *why)
{
	if (!*path)
		return 0;

	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
	int err = fd < 0 || dprintf(fd, "%d\n", getpid()) < 0
			  ? tfs_fail_errno(why, "cannot write the pid file %s", path)
			  : 0;

	daemon->has_pid_file = fd >= 0;
	if (fd >= 0)
		close(fd);
	return err;
}

static int start(struct daemon *daemon, struct tfs_loop *loop, const struct tfs_config *config,
		 struct tfs_why *why)
{
	struct tfs_node *node = &daemon->node;
	int err = tfs_node_init(node, loop, config, why);

	if (!err)
		err = write_pid_file(daemon, config->pid_file, why);
	if (!err)
		err = tfs_node_start(node, why);
	if (!err)
		err = tfs_mount_create(node, &daemon->mount, why);
	if (!err)
		tfs_event(&node->events, "started",
			  "node %s, incarnation %016" PRIx64 ", at %s, with %u GPUs%s%s",
			  config->name, node->incarnation, config->mountpoint,
			  node->memory.gpu_count, node->memory.gpu_count ? "" : ": ",
			  node->memory.gpu_count ? "" : node->memory.no_gpus.text);
	return err;
}

static void on_handed_over(void *context, int err, const char *summary)
{
	struct tfs_node *node = context;

	node->has_handed_over = true;
	if (*summary)
		tfs_event(&node->events, err ? "unsaved" : "leaving", "%s%s", err ? "dropped " : "",
			  summary);
}

/* One that an unmount began may end in a refusal, which a signal does not take for an answer. */
static void hand_over(struct tfs_node *node)
{
	while (!node->has_handed_over) {
		if (!node->handover)
			tfs_handover_start(node, on_handed_over, node);
		tfs_loop_turn(node->loop, TFS_NEVER);
	}
}

static void stop(struct daemon *daemon)
{
	struct tfs_node *node = &daemon->node;

	alarm(STOP_LIMIT_S);
	tfs_mount_stop(daemon->mount);
	tfs_node_stop(node);
	tfs_retention_destroy(daemon->retention);
	tfs_mount_destroy(daemon->mount);
	if (daemon->has_pid_file)
		unlink(node->config->pid_file);
	tfs_node_finish(node);
}

static void announce_readiness(struct daemon *daemon)
{
	int err = tfs_supervisor_ready(&daemon->supervisor, daemon->node.config->mountpoint);

	if (err)
		tfs_event(&daemon->node.events, "unannounced",
			  "cannot tell NOTIFY_SOCKET that this node is ready: %s", strerror(-err));
}

static int serve(struct daemon *daemon, struct tfs_loop *loop, const struct tfs_config *config,
		 void (*ready)(void *), void *context, struct tfs_why *why)
{
	tfs_supervisor_starting(&daemon->supervisor, config->timeout_ms + MARGIN_MS);

	int err = start(daemon, loop, config, why);

	if (!err) {
		ready(context);
		tfs_events_unmute(&daemon->node.events);
		announce_readiness(daemon);
		daemon->retention = tfs_retention_create(&daemon->node);
	}
	while (!err && !daemon->node.should_stop)
		tfs_loop_turn(loop, TFS_NEVER);
	if (!err && !daemon->node.exit_err) {
		tfs_supervisor_stopping(&daemon->supervisor, config->handover_ms + MARGIN_MS);
		hand_over(&daemon->node);
	}
	if (!err && daemon->node.exit_err)
		err = tfs_fail(why, daemon->node.exit_err,
			       "the node had to stop; its log says why");
	stop(daemon);
	return err;
}

int tfs_daemon_run(const struct tfs_config *config, void (*ready)(void *), void *context,
		   struct tfs_why *why)
{
	struct tfs_loop *loop;
	int err = tfs_mountpoint_prepare(config->mountpoint, why);

	if (err)
		return err;
	raise_limit(RLIMIT_NOFILE);
	raise_limit(RLIMIT_MEMLOCK);
	err = tfs_loop_create(&loop);
	if (err)
		return tfs_fail(why, err, "cannot make an event loop: %s", strerror(-err));

	struct daemon *daemon = tfs_alloc(sizeof(*daemon));

	tfs_supervisor_init(&daemon->supervisor);
	err = catch_signals(daemon, loop, why);
	if (!err)
		err = serve(daemon, loop, config, ready, context, why);
	if (err)
		tfs_supervisor_failed(&daemon->supervisor, why->text);
	tfs_loop_close(loop, &daemon->signals);
	tfs_loop_destroy(loop);
	free(daemon);
	return err;
}
