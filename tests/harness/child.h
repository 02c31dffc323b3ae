/*
 * Processes of a case. Each writes both its outputs to a log in the case's folder, and is killed at
 * the end if it still runs. A child inherits descriptors, and even its closing them shows in a
 * mount: start it before opening a key for writing.
 */
#ifndef TESTS_HARNESS_CHILD_H
#define TESTS_HARNESS_CHILD_H

#include <sys/types.h>

#include "tests/harness/check.h"

/* The exit status of a process that a signal ended, as the shell gives it. */
#define SIGNALLED(number) (128 + (number))

#define assert_exit(child, status) check_exit(PLACE(#child), (child), (status))

struct child {
	struct child *next;
	const char *name;
	const char *log;
	pid_t pid;
	int status; /* -1 while it runs */
};

/* Runs `body` in a fork. Its result is the exit status, and a failed assertion is SIGABRT. */
struct child *child_fork(int (*body)(void *), void *argument);

/* Runs a printf-style command line with sh. Begin it with "exec" to signal the command itself. */
struct child *child_shell(const char *command, ...) PRINTF_LIKE(1);

/* Runs `tensorfs` with printf-style arguments, which sh splits. */
struct child *child_tensorfs(const char *arguments, ...) PRINTF_LIKE(1);

/* Takes charge of a descendant that went into the background. */
struct child *child_adopt(pid_t pid, const char *log);

bool child_running(struct child *child);
int child_wait(struct child *child);
void child_signal(struct child *child, int number);
void child_kill(struct child *child);
const char *child_output(const struct child *child);

/* In a fork: tells child_await_hold() that it has got this far, and waits to be killed. */
_Noreturn void child_hold(void);
void child_await_hold(struct child *child);

/* A fork that does nothing but keep what it inherited. */
struct child *child_idle(void);

/* Runs a command line that must succeed, and returns its output. */
const char *shell(const char *command, ...) PRINTF_LIKE(1);

size_t thread_count(pid_t pid);
size_t descriptor_count(pid_t pid);

/* Whether the process's first thread is stopped by a signal. */
bool process_stopped(pid_t pid);

/* For the runner. */
void check_exit(struct place place, struct child *child, int expected);
int exit_status(int wait_status);
void redirect_output(const char *path);
void children_report(void);

#endif
