/* The cases that need PyTorch's kernels. python/tensorfs/_bench measures them, on these nodes. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/bench/answer.h"
#include "tools/bench/case.h"

#define EXIT_NOT_FOUND 127
#define POLL_US 10000

/*
 * With `python -m`, a missing package would look like any other failure. The second line keeps the
 * files of the current folder from being imported.
 */
static const char starter[] =
	"import json, sys\n"
	"sys.path = [folder for folder in sys.path if folder]\n"
	"try:\n"
	"    from tensorfs._bench import main\n"
	"except ImportError as error:\n"
	"    why = '%s has no tensorfs package (%s); set PYTHON to one that has'\n"
	"    with open(sys.argv[1], 'w') as answer:\n"
	"        json.dump({'unavailable': why % (sys.executable, error)}, answer)\n"
	"else:\n"
	"    main(sys.argv[1:])\n";

/* The wheel's `tensorfs` sets $PYTHON to its own interpreter, unless the user has set it. */
static const char *find_python(void)
{
	const char *python = getenv("PYTHON");

	return python && *python ? python : "python3";
}

static _Noreturn void become_python(const struct tfs_bench *bench, const char *name,
				    const char *answer)
{
	const struct tfs_bench_options *options = bench->options;
	struct tfs_word near = tfs_space_text(options->device);
	struct tfs_word far = tfs_space_text(options->far_device);
	char size[24], runs[24];
	/* clang-format off */
	const char *argv[] = {
		find_python(), "-c", starter, answer, name,
		bench->cluster->producer.path, near.text,
		bench->cluster->consumer.path, far.text,
		size, runs, options->quick ? "quick" : "full",
		NULL,
	};
	/* clang-format on */

	snprintf(size, sizeof(size), "%zu", options->bulk_bytes);
	snprintf(runs, sizeof(runs), "%zu", options->runs);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	/* Whatever it prints must stay out of the table and the JSON. */
	dup2(STDERR_FILENO, STDOUT_FILENO);
	execvp(argv[0], (char *const *)argv);
	_exit(EXIT_NOT_FOUND);
}

/* Returns its exit status. */
static int await_python(pid_t pid, uint64_t wait_s)
{
	uint64_t until_ms = tfs_now_ms() + wait_s * 1000;
	int status;

	while (tfs_bench_require_system(waitpid(pid, &status, WNOHANG), "wait for Python") == 0) {
		if (tfs_now_ms() > until_ms) {
			kill(pid, SIGKILL);
			tfs_bench_fail("%s still ran after %llu s; --wait gives it longer",
				       find_python(), (unsigned long long)wait_s);
		}
		usleep(POLL_US);
	}
	if (WIFSIGNALED(status))
		tfs_bench_fail("%s died: %s", find_python(), strsignal(WTERMSIG(status)));
	return WEXITSTATUS(status);
}

/* Returns -ENODEV where this host's Python cannot measure. */
static int ask_python(struct tfs_bench *bench, const char *name, struct tfs_why *why)
{
	char answer[PATH_MAX + sizeof("/answer.json")];
	pid_t pid;
	int status;

	snprintf(answer, sizeof(answer), "%s/answer.json", bench->cluster->folder);
	pid = tfs_bench_require_system(fork(), "start Python");
	if (pid == 0)
		become_python(bench, name, answer);
	status = await_python(pid, bench->options->wait_s);
	if (status == EXIT_NOT_FOUND)
		return tfs_fail(why, -ENODEV,
				"%s cannot be run; set PYTHON to a Python that has PyTorch",
				find_python());
	if (status)
		tfs_bench_fail("%s ended with status %d", find_python(), status);
	return tfs_bench_answer_read(bench->report, answer, why);
}

/* False if the case is left out, with a note that says why. */
static bool measure(struct tfs_bench *bench, const char *name)
{
	struct tfs_why why;
	int err = ask_python(bench, name, &why);

	if (err == -ENODEV)
		tfs_bench_report_note(bench->report, "%s is unavailable: %s", name, why.text);
	else if (err)
		tfs_bench_fail("cannot read the answer of %s: %s", find_python(), why.text);
	return !err;
}

void tfs_bench_strided(struct tfs_bench *bench)
{
	measure(bench, "strided");
}

void tfs_bench_matmul(struct tfs_bench *bench)
{
	if (measure(bench, "matmul") && bench->options->device == bench->options->far_device)
		tfs_bench_report_note(bench->report, "matmul has both ends on the only GPU");
}
