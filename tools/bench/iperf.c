/* The baseline that others can repeat: `iperf3 -Z` on loopback. */
#include <fcntl.h>
#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/bench/case.h"

#define EXIT_NOT_FOUND 127

struct child {
	pid_t pid;
	FILE *output;
};

static struct child start_child(const char *const *argv)
{
	struct child child;
	int ends[2];

	tfs_bench_require_system(pipe2(ends, O_CLOEXEC), "make a pipe");
	child.pid = tfs_bench_require_system(fork(), "start iperf3");
	if (child.pid == 0) {
		/* A server that no client reaches would otherwise outlive an interrupted run. */
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		dup2(ends[1], STDOUT_FILENO);
		execvp(argv[0], (char *const *)argv);
		_exit(EXIT_NOT_FOUND);
	}
	close(ends[1]);
	child.output = fdopen(ends[0], "r");
	if (!child.output)
		tfs_bench_fail("out of memory");
	return child;
}

static int end_child(const struct child *child)
{
	int status = 0;

	kill(child->pid, SIGKILL);
	waitpid(child->pid, &status, 0);
	fclose(child->output);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 0;
}

static bool await_listening(const struct child *server)
{
	char line[256];

	while (fgets(line, sizeof(line), server->output))
		if (strstr(line, "listening"))
			return true;
	return false;
}

static json_t *run_client(const char *port, unsigned int duration_s)
{
	char duration[16];
	const char *argv[] = { "iperf3", "-c",	   "127.0.0.1", "-p",  port, "-Z",
			       "-t",	 duration, "-i",	"0.5", "-J", NULL };
	struct child client;
	json_t *output;

	snprintf(duration, sizeof(duration), "%u", duration_s);
	client = start_child(argv);
	output = json_loadf(client.output, 0, NULL);
	end_child(&client);
	return output;
}

/* Each half second is a sample. */
static const struct tfs_bench_result *record(struct tfs_bench_report *report, const json_t *output)
{
	json_t *intervals = json_object_get(output, "intervals"), *interval;
	struct tfs_bench_result *result;
	size_t i;

	if (json_array_size(intervals) == 0) {
		fputs("tensorfs bench: iperf3 measured nothing, so it is left out\n", stderr);
		return NULL;
	}
	result = tfs_bench_report_add(report, "iperf3", "GB/s", 0);
	json_array_foreach (intervals, i, interval) {
		json_t *rate = json_object_get(json_object_get(interval, "sum"), "bits_per_second");

		tfs_bench_result_sample(result, json_number_value(rate) / 8e9);
	}
	return result;
}

const struct tfs_bench_result *tfs_bench_baseline_iperf(struct tfs_bench *bench)
{
	const struct tfs_bench_result *result = tfs_bench_report_find(bench->report, "iperf3");
	char port[8];
	const char *argv[] = {
		"iperf3", "-s", "-B", "127.0.0.1", "-p", port, "--forceflush", NULL
	};
	json_t *output = NULL;
	struct child server;
	uint16_t free_port;

	if (result)
		return result;
	close(tfs_bench_listen(&free_port));
	snprintf(port, sizeof(port), "%u", free_port);
	server = start_child(argv);
	if (await_listening(&server))
		output = run_client(port, bench->options->watch_s);
	if (end_child(&server) == EXIT_NOT_FOUND) {
		fputs("tensorfs bench: install iperf3 to compare with it too\n", stderr);
		return NULL;
	}
	result = record(bench->report, output);
	json_decref(output);
	return result;
}
