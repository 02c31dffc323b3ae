#include "tests/harness/case.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/harness/child.h"
#include "tests/harness/sweep.h"

enum {
	EXIT_SKIP = 77,
	PATIENCES_PER_CASE = 6,
	STRETCH_MAX = 4, /* of that limit, for a case that is still working */
	REASON_MAX = 512
};

struct block {
	struct block *next;
	max_align_t bytes[];
};

struct deferred {
	struct deferred *next;
	void (*action)(void *);
	void *argument;
};

static const struct CMUnitTest *current;
static char folder[PATH_MAX];
static bool page_cache, uses_mounts;
static char *skip_reason; /* shared between the case and the runner */
static struct block *blocks;
static struct deferred *deferred;

const char *case_folder(void)
{
	return folder;
}

bool case_uses_page_cache(void)
{
	return page_cache;
}

bool case_uses_mounts(void)
{
	return uses_mounts;
}

/* Only an attempt shows it: a container may have /dev/fuse and still forbid mounting. */
void require_mounts(void)
{
	const char *path = format("%s/trial", folder);
	struct child *trial = child_tensorfs(
		"mount '%s' --name trial --state '%s.state' --gpus none --host-memory 64M", path,
		path);

	if (child_wait(trial) != 0) {
		const char *why = child_output(trial);

		skip_because("it is about files, and no node can be mounted (%.*s)",
			     (int)strcspn(why, "\n"), why);
	}
	assert_exit(child_tensorfs("umount '%s'", path), 0);
	uses_mounts = true;
}

void *scratch(size_t size)
{
	struct block *block = calloc(1, sizeof(*block) + size);

	if (!block)
		fail_because("no memory for %zu bytes", size);
	block->next = blocks;
	blocks = block;
	return block->bytes;
}

char *vformat(const char *template, va_list arguments)
{
	va_list again;

	va_copy(again, arguments);
	size_t size = (size_t)vsnprintf(NULL, 0, template, again) + 1;
	char *text = scratch(size);

	va_end(again);
	vsnprintf(text, size, template, arguments);
	return text;
}

char *format(const char *template, ...)
{
	va_list arguments;

	va_start(arguments, template);
	char *text = vformat(template, arguments);

	va_end(arguments);
	return text;
}

char *repeated(char letter, size_t count)
{
	return memset(scratch(count + 1), letter, count);
}

void defer(void (*action)(void *), void *argument)
{
	struct deferred *entry = scratch(sizeof(*entry));

	*entry = (struct deferred){ deferred, action, argument };
	deferred = entry;
}

void defer_cancel(const void *argument)
{
	for (struct deferred *entry = deferred; entry; entry = entry->next)
		if (entry->argument == argument)
			entry->action = NULL;
}

void skip_because(const char *reason, ...)
{
	va_list arguments;

	va_start(arguments, reason);
	vsnprintf(skip_reason, REASON_MAX, reason, arguments);
	va_end(arguments);
	_exit(EXIT_SKIP);
}

/* Keeps the defaults of the command and of the library inside the case's folder. */
static void confine_environment(void)
{
	static const char *const unset[] = {
		"TENSORFS_SOCKET", "TF_CONFIG",	     "XDG_CONFIG_HOME",
		"XDG_STATE_HOME",  "XDG_CACHE_HOME", "XDG_RUNTIME_DIR"
	};

	for (size_t i = 0; i < COUNT_OF(unset); i++)
		unsetenv(unset[i]);
	setenv("HOME", folder, 1);
	setenv("CUDA_DOUBLE_DIR", folder, 1);
	setenv("LC_ALL", "C", 1);
	setenv("CMOCKA_MESSAGE_OUTPUT", "STDOUT", 1);
}

static void run_body(void **state)
{
	current->test_func(state);
	while (deferred) {
		struct deferred *entry = deferred;

		deferred = entry->next;
		if (entry->action)
			entry->action(entry->argument);
	}
}

static _Noreturn void become_case(void)
{
	const struct CMUnitTest body = { .name = current->name, .test_func = run_body };
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	signal(SIGPIPE, SIG_IGN);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	/* A daemon that goes into the background stays within reach. */
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	redirect_output(format("%s/case.log", folder));
	confine_environment();
	if (_cmocka_run_group_tests(current->name, &body, 1, NULL, NULL) == 0)
		exit(EXIT_SUCCESS); /* runs the leak checks */
	children_report();
	fflush(NULL);
	_exit(EXIT_FAILURE);
}

static sigset_t runner_signals(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigaddset(&signals, SIGHUP);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	return signals;
}

static _Noreturn void bail_out(const char *reason)
{
	printf("Bail out! %s\n", reason);
	exit(EXIT_FAILURE);
}

/* Returns the case's exit status, or -1 if it ran out of time. */
static int await_case(pid_t pid, int64_t limit_ms)
{
	const sigset_t signals = runner_signals();
	const int64_t started_ms = now_ms();
	int status = 0;

	while (waitpid(pid, &status, WNOHANG) == 0) {
		int number = sigtimedwait(&signals, NULL, &(struct timespec){ .tv_sec = 1 });

		if (number > 0 && number != SIGCHLD) {
			sweep_processes();
			sweep_mounts(folder);
			logs_print(folder);
			sweep_folder(folder);
			bail_out("interrupted");
		}
		if (is_overdue(PLACE(current->name), started_ms + limit_ms) ||
		    now_ms() > started_ms + STRETCH_MAX * limit_ms)
			return -1;
	}
	return exit_status(status);
}

static void make_folder(void)
{
	const char *parent = getenv("TMPDIR");
	char template[PATH_MAX];

	snprintf(template, sizeof(template), "%s/tensorfs-test-XXXXXX", parent ? parent : "/tmp");
	if (!mkdtemp(template) || !realpath(template, folder))
		bail_out("cannot make a temporary folder");
}

static int run_isolated(unsigned flags)
{
	int64_t limit_ms = (int64_t)patience_ms() * PATIENCES_PER_CASE;

	fflush(NULL);
	pid_t pid = fork();

	if (pid == 0)
		become_case();
	int status = pid < 0 ? EXIT_FAILURE
			     : await_case(pid, flags & CASES_SLOW ? 10 * limit_ms : limit_ms);

	sweep_processes();
	sweep_mounts(folder);
	return status;
}

/* Prints the case's line of TAP, and returns whether it failed. */
static bool run_and_report(size_t number, unsigned flags)
{
	make_folder();
	int status = run_isolated(flags);
	bool reported = logs_hold_report(folder);
	bool failed = reported || (status != EXIT_SUCCESS && status != EXIT_SKIP);

	printf("%s %zu - %s%s", failed ? "not ok" : "ok", number, current->name,
	       page_cache ? " (page cache)" : "");
	if (!failed && status == EXIT_SKIP)
		printf(" # SKIP %s", skip_reason);
	printf("\n");
	if (reported)
		printf("# A sanitizer or the CUDA double made a report.\n");
	if (status < 0)
		printf("# The case ran out of time.\n");
	if (status > SIGNALLED(0))
		printf("# The case died of signal %d.\n", status - SIGNALLED(0));
	if (failed)
		logs_print(folder);
	sweep_folder(folder);
	return failed;
}

static void prepare_runner(void)
{
	const sigset_t signals = runner_signals();
	const char *command = getenv("TENSORFS_BIN");

	if (!command || access(command, X_OK) != 0)
		bail_out("set TENSORFS_BIN to the path of the tensorfs command");
	if (waitpid(-1, NULL, WNOHANG) >= 0)
		bail_out("this process has inherited children, which its clean-up would kill");
	skip_reason =
		mmap(NULL, REASON_MAX, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (skip_reason == MAP_FAILED)
		bail_out("out of memory");
	setvbuf(stdout, NULL, _IOLBF, 0);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	prctl(PR_SET_CHILD_SUBREAPER, 1);
}

int cases_run(const struct CMUnitTest *cases, size_t count, unsigned flags)
{
	const char *filter = getenv("TENSORFS_TEST_FILTER");
	const size_t rounds = flags & CASES_BOTH_READ_PATHS ? 2 : 1;
	size_t number = 0;
	bool failed = false;

	if (getenv("TENSORFS_TEST_LIST")) {
		for (size_t i = 0; i < count; i++)
			puts(cases[i].name);
		return EXIT_SUCCESS;
	}
	uses_mounts = !(flags & CASES_NO_MOUNT);
	prepare_runner();
	for (size_t i = 0; i < rounds * count; i++) {
		page_cache = i >= count;
		current = &cases[page_cache ? i - count : i];
		if (!filter || fnmatch(filter, current->name, 0) == 0)
			failed |= run_and_report(++number, flags);
	}
	printf("1..%zu%s\n", number, number ? "" : " # SKIP no case matches the filter");
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
