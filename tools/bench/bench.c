/*
 * `tensorfs bench`. This process only supervises: it keeps signals blocked, starts two nodes, runs
 * a case in a child, and stops them. So it cleans up however a case ends, and never starts CUDA,
 * which would not survive the next fork.
 */
#include "tools/bench/bench.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/bench/paths.h"

#define EXIT_USAGE 2

struct bench_case {
	const char *name;
	void (*run)(struct tfs_bench *bench);
	const char *summary;
	bool uses_pytorch;
};

static const struct bench_case cases[] = {
	{ "transfer", tfs_bench_transfer,
	  "a large tensor between nodes: alloc and publish to view" },
	{ "paths", tfs_bench_path,
	  "the same by each transport and kind of memory here, beside raw NCCL and RDMA" },
	{ "latency", tfs_bench_latency,
	  "4 KiB with fresh keys: put to a waiting get, and half a round trip" },
	{ "batch", tfs_bench_batch, "10,000 tensors of 4 KiB between nodes: put to view" },
	{ "view", tfs_bench_view, "a tensor that is already on the node, against copying it out" },
	{ "files", tfs_bench_files, "1 MiB writes and reads through the mount, as dd makes them" },
	{ "idle", tfs_bench_idle, "a resting daemon's processor time, and memory beside its pool" },
	{ "keys", tfs_bench_keys, "time and daemon memory per key, at 10,000 and 100,000 keys" },
	{ "members", tfs_bench_members,
	  "the slowest get while a node joins and leaves, with --keys keys" },
	{ "waiters", tfs_bench_waiters, "a daemon's threads with 1 waiter and with 10,000" },
	{ "strided", tfs_bench_strided, "strided copies on a GPU, beside PyTorch's own",
	  .uses_pytorch = true },
	{ "matmul", tfs_bench_matmul, "how much transfers between GPUs slow a matrix product there",
	  .uses_pytorch = true },
	{ 0 },
};

struct supervisor {
	struct tfs_bench_options options;
	struct tfs_bench_report *report; /* shared with the child */
	sigset_t stop_signals;
	sigset_t original_mask;
	int stopped_by; /* a signal, or 0 */
};

static void print_help(void)
{
	tfs_bench_options_print_help();
	puts("\nCases:");
	for (const struct bench_case *each = cases; each->name; each++)
		printf("  %-9s %s\n", each->name, each->summary);
}

static bool is_chosen(const struct bench_case *candidate, const struct tfs_bench_options *options)
{
	return !options->only || !strcmp(options->only, candidate->name);
}

static bool any_is_chosen(const struct tfs_bench_options *options)
{
	for (const struct bench_case *each = cases; each->name; each++)
		if (is_chosen(each, options))
			return true;
	return false;
}

static void run_on_nodes(struct tfs_bench *bench, const struct bench_case *chosen)
{
	const struct tfs_bench_cluster *cluster = bench->cluster;

	tfs_bench_use_device(bench, bench->options->device);
	tfs_bench_require(tensorfs_connect(cluster->producer.path, &bench->producer), "connect");
	tfs_bench_require(tensorfs_connect(cluster->consumer.path, &bench->consumer), "connect");
	chosen->run(bench);
	tensorfs_disconnect(bench->consumer);
	tensorfs_disconnect(bench->producer);
}

/* `cluster` is NULL for what needs no nodes. */
static _Noreturn void be_the_child(const struct supervisor *supervisor,
				   const struct tfs_bench_cluster *cluster,
				   const struct bench_case *chosen)
{
	struct tfs_bench bench = {
		.options = &supervisor->options,
		.cluster = cluster,
		.memory = &tfs_bench_host_memory,
		.report = supervisor->report,
	};

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	sigprocmask(SIG_SETMASK, &supervisor->original_mask, NULL);
	if (cluster && !chosen->uses_pytorch)
		run_on_nodes(&bench, chosen);
	else
		chosen->run(&bench);
	bench.memory->close();
	exit(EXIT_SUCCESS);
}

static bool is_stopped(struct supervisor *supervisor)
{
	int pending = sigtimedwait(&supervisor->stop_signals, NULL, &(struct timespec){ 0 });

	if (pending > 0)
		supervisor->stopped_by = pending;
	return supervisor->stopped_by != 0;
}

/* Returns the child's wait status. A stop signal kills it. */
static int await_child(struct supervisor *supervisor, pid_t child)
{
	sigset_t awaited = supervisor->stop_signals;
	int status = -1;

	sigaddset(&awaited, SIGCHLD);
	while (waitpid(child, &status, WNOHANG) == 0) {
		int received = sigwaitinfo(&awaited, NULL);

		if (received > 0 && received != SIGCHLD) {
			supervisor->stopped_by = received;
			kill(child, SIGKILL);
		}
	}
	return status;
}

static int run_in_child(struct supervisor *supervisor, const struct tfs_bench_cluster *cluster,
			const struct bench_case *chosen)
{
	size_t first_new = supervisor->report->count;
	pid_t child;
	int status;

	/* Or the child would print it again. */
	if (fflush(stdout) || is_stopped(supervisor))
		return -EINTR;
	child = fork();
	if (child < 0) {
		perror("tensorfs bench: cannot fork");
		return -EAGAIN;
	}
	if (child == 0)
		be_the_child(supervisor, cluster, chosen);
	status = await_child(supervisor, child);
	if (is_stopped(supervisor))
		return -EINTR;
	if (status == 0) {
		tfs_bench_report_withhold(supervisor->report, first_new, &supervisor->options);
		if (!supervisor->options.json)
			tfs_bench_report_print_rows(supervisor->report, first_new);
		return 0;
	}
	fprintf(stderr, "tensorfs bench: the %s case %s%s\n", chosen->name,
		WIFSIGNALED(status) ? "died: " : "failed",
		WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "");
	if (cluster)
		tfs_bench_cluster_print_logs(cluster);
	return -EIO;
}

static int run_case(struct supervisor *supervisor, const struct bench_case *chosen)
{
	const bool needs_mounts = chosen->run == tfs_bench_files;
	struct tfs_bench_cluster cluster;
	struct tfs_why why;
	int err = tfs_bench_cluster_start(&cluster, &supervisor->options, needs_mounts, &why);
	int stop_err;

	if (!err) {
		err = run_in_child(supervisor, &cluster, chosen);
	} else if (err == -ENODEV) {
		tfs_bench_report_note(supervisor->report,
				      "%s is unavailable: no node can be mounted (%s)",
				      chosen->name, why.text);
		err = 0;
	} else {
		fprintf(stderr, "tensorfs bench: cannot start two nodes: %s\n", why.text);
	}
	stop_err = tfs_bench_cluster_stop(&cluster);
	return err ? err : stop_err;
}

static int run_paths(struct supervisor *supervisor)
{
	const struct tfs_bench_options given = supervisor->options;
	int err = 0;

	for (const struct tfs_bench_path *path = tfs_bench_paths; path->name && !err; path++) {
		if (!tfs_bench_path_prepare(path, supervisor->report, &given, &supervisor->options))
			continue;
		if (path->raw)
			err = run_in_child(supervisor, NULL,
					   &(struct bench_case){ path->name, path->raw });
		if (!err)
			err = run_case(supervisor,
				       &(struct bench_case){ path->name, tfs_bench_path });
	}
	supervisor->options = given;
	return err;
}

static int run_on_gpus(struct supervisor *supervisor, const struct bench_case *chosen)
{
	const struct tfs_bench_options given = supervisor->options;
	const struct tfs_bench_host *host = &supervisor->report->host;
	int err;

	if (host->no_gpu[0]) {
		tfs_bench_report_note(supervisor->report, "%s is unavailable: %s", chosen->name,
				      host->no_gpu);
		return 0;
	}
	tfs_bench_choose_gpus(host, &supervisor->options);
	err = run_case(supervisor, chosen);
	supervisor->options = given;
	return err;
}

static int run_chosen(struct supervisor *supervisor, const struct bench_case *chosen)
{
	if (chosen->run == tfs_bench_path)
		return run_paths(supervisor);
	return chosen->uses_pytorch ? run_on_gpus(supervisor, chosen)
				    : run_case(supervisor, chosen);
}

static bool may_use_gpu(const struct tfs_bench_options *options)
{
	for (const struct bench_case *each = cases; each->name; each++)
		if (is_chosen(each, options) && (each->uses_pytorch || each->run == tfs_bench_path))
			return true;
	return options->device != TENSORFS_HOST;
}

static void probe_host(struct tfs_bench *bench)
{
	const struct tfs_bench_options *options = bench->options;
	struct tfs_bench_host *host = &bench->report->host;

	tfs_bench_verbs_probe(host, options->rdma_device);
	if (!may_use_gpu(options))
		return;
	tfs_bench_cuda_probe(host);
	tfs_bench_nccl_probe(host);
}

static int run_cases(struct supervisor *supervisor)
{
	const struct tfs_bench_options *options = &supervisor->options;
	int err = run_in_child(supervisor, NULL, &(struct bench_case){ "probe", probe_host });

	/* Connections are for the benchmark's nodes only, never for the user's own. */
	unsetenv("TENSORFS_SOCKET");
	/* Both ends are on this host, and NCCL would still choose an outside interface. */
	setenv("NCCL_SOCKET_IFNAME", "lo", 0);
	if (!err && !options->json)
		tfs_bench_report_print_heading(options);
	for (const struct bench_case *each = cases; each->name && !err; each++)
		if (is_chosen(each, options))
			err = run_chosen(supervisor, each);
	if (err)
		return err;
	if (!options->json)
		tfs_bench_report_print_notes(supervisor->report);
	if (options->json && tfs_bench_report_print_json(supervisor->report, options))
		return -EIO;
	return fflush(stdout) ? -EIO : 0;
}

static void block_signals(struct supervisor *supervisor)
{
	static const int stop_signals[] = { SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM };
	sigset_t blocked;

	sigemptyset(&supervisor->stop_signals);
	for (size_t i = 0; i < TFS_COUNT(stop_signals); i++) {
		struct sigaction action;

		/* One that is ignored, as under nohup, would still be delivered once blocked. */
		sigaction(stop_signals[i], NULL, &action);
		if (action.sa_handler != SIG_IGN)
			sigaddset(&supervisor->stop_signals, stop_signals[i]);
	}
	blocked = supervisor->stop_signals;
	sigaddset(&blocked, SIGCHLD);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &blocked, &supervisor->original_mask);
}

static int supervise(struct supervisor *supervisor)
{
	int err;

	supervisor->report = mmap(NULL, sizeof(*supervisor->report), PROT_READ | PROT_WRITE,
				  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (supervisor->report == MAP_FAILED) {
		perror("tensorfs bench");
		return EXIT_FAILURE;
	}
	block_signals(supervisor);
	err = run_cases(supervisor);
	munmap(supervisor->report, sizeof(*supervisor->report));
	sigprocmask(SIG_SETMASK, &supervisor->original_mask, NULL);
	/* All is clean now. Dying of the signal lets a calling script stop as well. */
	if (supervisor->stopped_by)
		raise(supervisor->stopped_by);
	return err ? EXIT_FAILURE : EXIT_SUCCESS;
}

int tfs_bench_main(int argc, char **argv)
{
	struct supervisor supervisor = { 0 };

	if (tfs_bench_options_parse(argc, argv, &supervisor.options))
		return EXIT_USAGE;
	if (supervisor.options.help) {
		print_help();
		return EXIT_SUCCESS;
	}
	if (!any_is_chosen(&supervisor.options)) {
		fprintf(stderr, "tensorfs bench: there is no case '%s'; --help lists them\n",
			supervisor.options.only);
		return EXIT_USAGE;
	}
	return supervise(&supervisor);
}
