#include "fs/daemon/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "common/alloc.h"
#include "fs/daemon/node.h"
#include "fs/daemon/supervisor.h"
#include "fs/fuse/mountpoint.h"
#include "fs/store/handover.h"

/* Stopping waits for workers, and one may be stuck in a driver. SIGALRM then ends the process. */
#define STOP_LIMIT_S 30

/* What a service manager is asked to allow, beyond the time for joining or handing over. */
#define MARGIN_MS (UINT64_C(2000) * STOP_LIMIT_S)

#define PARENT_SIGNAL SIGUSR1

struct daemon {
	struct tfs_node node;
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

	/* The kernel sends it when any thread of the parent ends, which need not be the last. */
	if (info.ssi_signo == PARENT_SIGNAL) {
		daemon->node.cluster.should_stop |= getppid() != daemon->node.config->parent;
		return;
	}
	/* The second one does not wait for the hand-over. */
	if (daemon->node.cluster.should_stop && daemon->node.store.handover)
		tfs_handover_cancel(daemon->node.store.handover);
	daemon->node.cluster.should_stop = true;
}

static int catch_signals(struct daemon *daemon, struct tfs_loop *loop, pid_t parent,
			 struct tfs_why *why)
{
	sigset_t stops;

	signal(SIGPIPE, SIG_IGN); /* sendfile() has no MSG_NOSIGNAL */
	sigemptyset(&stops);
	sigaddset(&stops, SIGTERM);
	sigaddset(&stops, SIGINT);
	sigaddset(&stops, SIGHUP);
	if (parent)
		sigaddset(&stops, PARENT_SIGNAL);
	sigprocmask(SIG_BLOCK, &stops, NULL);
	if (parent && (prctl(PR_SET_PDEATHSIG, PARENT_SIGNAL) || getppid() != parent))
		return tfs_fail(why, -ESRCH, "process %d is not this one's parent; see --parent",
				parent);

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
	const struct tfs_memory *memory = &node->store.memory;
	int err = tfs_node_init(node, loop, config, why);

	if (!err)
		err = write_pid_file(daemon, config->pid_file, why);
	if (!err)
		err = tfs_node_start(node, why);
	if (!err)
		tfs_event(&node->events, "started",
			  "node %s, incarnation %016" PRIx64 ", at %s, with %u GPUs%s%s",
			  config->cluster.name, node->cluster.incarnation,
			  *config->mount.mountpoint ? config->mount.mountpoint
						    : config->server.path,
			  memory->gpu_count, memory->gpu_count ? "" : ": ",
			  memory->gpu_count ? "" : memory->no_gpus.text);
	return err;
}

static void on_handed_over(void *context, int err, const char *summary)
{
	struct tfs_store *store = context;

	store->has_handed_over = true;
	if (*summary)
		tfs_event(store->events, err ? "unsaved" : "leaving", "%s%s", err ? "dropped " : "",
			  summary);
}

/*
 * A hand-over that `tensorfs stop` began may be under way, and may end with the node staying. A
 * signal overrules that, so another is started whose result does not matter.
 */
static void hand_over(struct tfs_store *store)
{
	while (!store->has_handed_over) {
		if (!store->handover)
			tfs_handover_start(store, on_handed_over, store);
		tfs_loop_turn(store->loop, TFS_NEVER);
	}
}

static void stop(struct daemon *daemon)
{
	struct tfs_node *node = &daemon->node;

	alarm(STOP_LIMIT_S);
	tfs_node_stop(node);
	if (daemon->has_pid_file)
		unlink(node->config->pid_file);
	tfs_node_finish(node);
}

static void announce_readiness(struct daemon *daemon)
{
	const struct tfs_config *config = daemon->node.config;
	int err = tfs_supervisor_ready(&daemon->supervisor, config->mount.mountpoint,
				       config->server.path);

	if (err)
		tfs_event(&daemon->node.events, "unannounced",
			  "cannot tell NOTIFY_SOCKET that this node is ready: %s", strerror(-err));
}

/* In the foreground, the log says it. */
static void warn(void *unused, const struct tfs_why *note)
{
	fprintf(stderr, "tensorfs: warning: %s\n", note->text);
}

static int serve(struct daemon *daemon, struct tfs_loop *loop, const struct tfs_config *config,
		 void (*ready)(void *), void *context, struct tfs_why *why)
{
	tfs_supervisor_starting(&daemon->supervisor, config->store.timeout_ms + MARGIN_MS);

	int err = start(daemon, loop, config, why);

	if (!err && !config->logs_at_start)
		tfs_memory_each_note(&daemon->node.store.memory, warn, NULL);
	if (!err) {
		ready(context);
		tfs_events_unmute(&daemon->node.events);
		announce_readiness(daemon);
	}
	while (!err && !daemon->node.cluster.should_stop)
		tfs_loop_turn(loop, TFS_NEVER);
	if (!err && !daemon->node.cluster.exit_err) {
		tfs_supervisor_stopping(&daemon->supervisor, config->store.handover_ms + MARGIN_MS);
		hand_over(&daemon->node.store);
	}
	if (!err && daemon->node.cluster.exit_err)
		err = tfs_fail(why, daemon->node.cluster.exit_err,
			       "the node had to stop; its log says why");
	stop(daemon);
	return err;
}

static int prepare_mount(const char *mountpoint, struct tfs_why *why)
{
	int err = tfs_mount_check_support(why);

	if (err)
		return tfs_fail(
			why, err,
			"cannot mount at %s: %s; or run tensorfs serve, which needs no mount",
			mountpoint, why->text);
	return tfs_mountpoint_prepare(mountpoint, why);
}

static int run(const struct tfs_config *config, void (*ready)(void *), void *context,
	       struct tfs_why *why)
{
	struct tfs_loop *loop;
	int err = *config->mount.mountpoint ? prepare_mount(config->mount.mountpoint, why) : 0;

	if (err)
		return err;
	raise_limit(RLIMIT_NOFILE);
	raise_limit(RLIMIT_MEMLOCK);
	err = tfs_loop_create(&loop);
	if (err)
		return tfs_fail(why, err, "cannot make an event loop: %s", strerror(-err));

	struct daemon *daemon = tfs_alloc(sizeof(*daemon));

	tfs_supervisor_init(&daemon->supervisor);
	err = catch_signals(daemon, loop, config->parent, why);
	if (!err)
		err = serve(daemon, loop, config, ready, context, why);
	if (err)
		tfs_supervisor_failed(&daemon->supervisor, why->text);
	tfs_loop_close(loop, &daemon->signals);
	tfs_loop_destroy(loop);
	free(daemon);
	return err;
}

static int remove_file(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
	return remove(path);
}

int tfs_daemon_run(const struct tfs_config *config, void (*ready)(void *), void *context,
		   struct tfs_why *why)
{
	int err = run(config, ready, context, why);

	if (config->is_state_temporary)
		nftw(config->state_folder, remove_file, 1, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
	return err;
}
