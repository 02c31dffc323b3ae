/* tensorfs mount and serve: run the daemon in the foreground, the background, or as a child. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/compat.h"
#include "fs/daemon/daemon.h"
#include "gpu/host_limits.h"
#include "tools/cli/commands.h"
#include "tools/cli/mount_options.h"

struct backgrounding {
	const struct tfs_config *config;
	int ready_fd; /* or -1, with a --parent */
};

/* Without a mount, or with a --parent that reads it, the socket's path is how to reach the node. */
static void print_socket(void *context)
{
	const struct tfs_config *config = ((const struct backgrounding *)context)->config;

	if (*config->mount.mountpoint && !config->parent)
		return;
	puts(config->server.path);
	fflush(stdout);
}

/* Until now, errors went to the terminal, and ending the command ended the daemon. */
static void go_to_background(void *context)
{
	const struct backgrounding *backgrounding = context;
	char path[PATH_MAX + 8];

	snprintf(path, sizeof(path), "%s/log", backgrounding->config->state_folder);

	int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	int log = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);

	print_socket(context);
	if (backgrounding->ready_fd >= 0)
		prctl(PR_SET_PDEATHSIG, 0);
	setsid();
	dup2(null, STDIN_FILENO);
	dup2(null, STDOUT_FILENO);
	dup2(log < 0 ? null : log, STDERR_FILENO);
	close(null);
	if (log >= 0)
		close(log);
	if (chdir("/"))
		raise(SIGTERM);
	if (backgrounding->ready_fd < 0)
		return;
	if (write(backgrounding->ready_fd, "", 1) != 1)
		raise(SIGTERM);
	close(backgrounding->ready_fd);
}

static int run_daemon(const struct tfs_config *config, void (*ready)(void *), void *context)
{
	struct tfs_why why;

	return tfs_daemon_run(config, ready, context, &why) ? tfs_command_fail(&why) : EXIT_SUCCESS;
}

static int await_daemon(pid_t daemon, int ready_fd)
{
	struct tfs_why why;
	int status = 0;
	char byte;

	if (TEMP_FAILURE_RETRY(read(ready_fd, &byte, 1)) == 1)
		return EXIT_SUCCESS;
	waitpid(daemon, &status, 0);
	if (!WIFSIGNALED(status))
		return EXIT_FAILURE; /* it has said why */
	tfs_why_set(&why, "the daemon died while starting: %s", strsignal(WTERMSIG(status)));
	return tfs_command_fail(&why);
}

/* The fork comes before any thread, and before CUDA, which does not survive one. */
static int run_in_background(const struct tfs_config *config)
{
	struct tfs_why why;
	int ready[2];
	pid_t daemon = pipe2(ready, O_CLOEXEC) ? -1 : fork();

	if (daemon < 0) {
		tfs_fail_errno(&why, "cannot start the daemon");
		return tfs_command_fail(&why);
	}
	if (daemon) {
		close(ready[1]);
		return await_daemon(daemon, ready[0]);
	}
	prctl(PR_SET_PDEATHSIG, SIGTERM);

	/* A daemon that kept its caller's pipes and locks would keep the caller waiting. */
	dup2(ready[1], STDERR_FILENO + 1);
	fcntl(STDERR_FILENO + 1, F_SETFD, FD_CLOEXEC);
	tfs_close_from(STDERR_FILENO + 2);
	return run_daemon(config, go_to_background,
			  &(struct backgrounding){ config, STDERR_FILENO + 1 });
}

static int start_node(int argc, char **argv)
{
	static struct tfs_mount_options options;
	struct tfs_why why;

	if (tfs_mount_options_parse(argc, argv, &options, &why))
		return tfs_command_misuse(argv[0], "%s", why.text);
	if (options.wants_help) {
		tfs_mount_options_help(&options);
		return EXIT_SUCCESS;
	}
	if (tfs_config_complete(&options.config, &why))
		return tfs_command_fail(&why);
	/* In the foreground, the log says so. */
	if (!options.stays_in_front && tfs_host_pool_check(options.config.store.memory.host_size,
							   options.config.store.memory_limit, &why))
		fprintf(stderr, "tensorfs: warning: %s\n", why.text);
	options.config.logs_at_start = options.stays_in_front;
	if (!options.stays_in_front && !options.config.parent)
		return run_in_background(&options.config);
	return run_daemon(&options.config, options.stays_in_front ? print_socket : go_to_background,
			  &(struct backgrounding){ &options.config, -1 });
}

const struct tfs_command tfs_mount_command = {
	.name = "mount",
	.summary = "start a node, and mount it",
	.main = start_node,
};

const struct tfs_command tfs_serve_command = {
	.name = "serve",
	.summary = "start a node without a mount",
	.main = start_node,
};
