#include "tests/harness/child.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/harness/case.h"
#include "tests/harness/file.h"

#define HOLDING "holding\n"

#ifdef __SANITIZE_ADDRESS__
#define QUIET_PATIENCE_MS 1000
#else
#define QUIET_PATIENCE_MS 0
#endif

static struct child *children;

int exit_status(int wait_status)
{
	return WIFSIGNALED(wait_status) ? SIGNALLED(WTERMSIG(wait_status))
					: WEXITSTATUS(wait_status);
}

void redirect_output(const char *path)
{
	int input = open("/dev/null", O_RDONLY);
	int output = open(path, O_WRONLY | O_CREAT | O_APPEND, 0644);

	if (input < 0 || output < 0)
		abort();
	dup2(input, STDIN_FILENO);
	dup2(output, STDOUT_FILENO);
	dup2(output, STDERR_FILENO);
	close(input);
	close(output);
}

static void end_child(void *child)
{
	if (child_running(child))
		child_kill(child);
}

struct child *child_adopt(pid_t pid, const char *log)
{
	struct child *child = scratch(sizeof(*child));

	*child = (struct child){ children, "a fork", log, pid, -1 };
	children = child;
	defer(end_child, child);
	return child;
}

/* Undoes cmocka's handlers, which would carry on with the parent's case in the child. */
static void leave_cmocka(void)
{
	static const int numbers[] = { SIGBUS,	SIGFPE,	 SIGILL, SIGINT,
				       SIGPIPE, SIGSEGV, SIGSYS, SIGTSTP };

	for (size_t i = 0; i < COUNT_OF(numbers); i++)
		signal(numbers[i], SIG_DFL);
	setenv("CMOCKA_TEST_ABORT", "1", 1);
}

static size_t threads_awake(void)
{
	glob_t threads = { 0 };
	size_t count = 0;

	glob("/proc/self/task/*/stat", 0, NULL, &threads);
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		const char *line = try_read_text(threads.gl_pathv[i]);

		count += line && !strstr(line, ") S ");
	}
	globfree(&threads);
	return count;
}

/*
 * GCC's AddressSanitizer does not take its locks around fork(). If another thread holds one, as a
 * new thread does while it starts, the child hangs in its first malloc() or pthread_create().
 */
static void await_quiet_threads(void)
{
	int64_t until_ms = now_ms() + QUIET_PATIENCE_MS;

	while (now_ms() < until_ms && threads_awake() > 1)
		nap();
}

struct child *child_fork(int (*body)(void *), void *argument)
{
	static unsigned count;
	const char *log = format("%s/child-%d-%u.log", case_folder(), getpid(), ++count);

	write_text(log, "");
	fflush(NULL);
	await_quiet_threads();
	pid_t pid = must(fork());

	if (pid == 0) {
		leave_cmocka();
		redirect_output(log);
		int status = body(argument);

		fflush(NULL);
		_exit(status);
	}
	return child_adopt(pid, log);
}

static int become_shell(void *line)
{
	return must(execl("/bin/sh", "sh", "-c", (char *)line, NULL));
}

static struct child *start_shell(char *line)
{
	struct child *child = child_fork(become_shell, line);

	child->name = line;
	return child;
}

struct child *child_shell(const char *command, ...)
{
	va_list arguments;

	va_start(arguments, command);
	char *line = vformat(command, arguments);

	va_end(arguments);
	return start_shell(line);
}

struct child *child_tensorfs(const char *arguments, ...)
{
	va_list values;

	va_start(values, arguments);
	const char *words = vformat(arguments, values);

	va_end(values);
	return child_shell("set -f; exec \"$TENSORFS_BIN\" %s", words);
}

const char *shell(const char *command, ...)
{
	va_list arguments;

	va_start(arguments, command);
	char *line = vformat(command, arguments);

	va_end(arguments);
	struct child *child = start_shell(line);

	assert_exit(child, 0);
	return child_output(child);
}

bool child_running(struct child *child)
{
	int status = 0;

	if (child->status < 0 && must(waitpid(child->pid, &status, WNOHANG)) > 0)
		child->status = exit_status(status);
	return child->status < 0;
}

int child_wait(struct child *child)
{
	for (int64_t until_ms = deadline_ms(); child_running(child); nap())
		if (is_overdue(PLACE(child->name), until_ms))
			fail_because("process %d (%s) does not end", child->pid, child->name);
	return child->status;
}

void check_exit(struct place place, struct child *child, int expected)
{
	if (child_wait(child) != expected)
		fail_at(place, "%s ended with status %d instead of %d; it wrote %s", child->name,
			child->status, expected, child->log);
}

void child_signal(struct child *child, int number)
{
	if (!child_running(child))
		fail_because("%s has already ended, with status %d", child->name, child->status);
	must(kill(child->pid, number));
}

void child_kill(struct child *child)
{
	if (child_running(child))
		must(kill(child->pid, SIGKILL));
	child_wait(child);
}

const char *child_output(const struct child *child)
{
	return read_text(child->log);
}

void child_hold(void)
{
	fputs(HOLDING, stderr);
	for (;;)
		pause();
}

void child_await_hold(struct child *child)
{
	assert_eventually(!child_running(child) || strstr(child_output(child), HOLDING));
	assert_true(child_running(child));
}

static int only_hold(void *unused)
{
	child_hold();
}

struct child *child_idle(void)
{
	struct child *child = child_fork(only_hold, NULL);

	child_await_hold(child);
	return child;
}

void children_report(void)
{
	for (struct child *child = children; child; child = child->next)
		if (!child_running(child) && child->status != 0)
			printf("status %d from %s\n", child->status, child->name);
}

size_t thread_count(pid_t pid)
{
	return entry_count(format("/proc/%d/task", pid));
}

size_t descriptor_count(pid_t pid)
{
	return entry_count(format("/proc/%d/fd", pid));
}

bool process_stopped(pid_t pid)
{
	return strstr(read_text(format("/proc/%d/stat", pid)), ") T ") != NULL;
}
