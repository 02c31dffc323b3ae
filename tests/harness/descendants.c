#include "tests/harness/descendants.h"

#include <dirent.h>
#include <glob.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* In a second. Heartbeats and other idle work take far less. */
#define WORKING_MIN_NS 250000000

/* Returns 0 if the process is gone. */
static pid_t parent_of(pid_t pid)
{
	char line[512];

	snprintf(line, sizeof(line), "/proc/%d/stat", pid);
	FILE *file = fopen(line, "re");

	if (!file)
		return 0;
	const char *name_end = fgets(line, sizeof(line), file) ? strrchr(line, ')') : NULL;

	fclose(file);
	return name_end ? (pid_t)strtol(name_end + strlen(") S "), NULL, 10) : 0;
}

static bool is_descendant(pid_t pid)
{
	while (pid > 1) {
		pid = parent_of(pid);
		if (pid == getpid())
			return true;
	}
	return false;
}

void descendants_each(void (*visit)(pid_t pid, void *context), void *context)
{
	DIR *processes = opendir("/proc");

	if (!processes)
		return;
	for (struct dirent *entry; (entry = readdir(processes));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (is_descendant(pid))
			visit(pid, context);
	}
	closedir(processes);
}

/* A thread's schedstat starts with the time that it has run, and has waited for a core. */
static int64_t runnable_ns(const char *schedstat)
{
	FILE *file = fopen(schedstat, "re");
	char line[128], *rest;

	if (!file)
		return 0;
	bool has_read = fgets(line, sizeof(line), file);

	fclose(file);
	if (!has_read)
		return 0;
	int64_t ran_ns = strtoll(line, &rest, 10);

	return ran_ns + strtoll(rest, NULL, 10);
}

static void add_runnable_ns(pid_t pid, void *sum)
{
	char pattern[64];
	glob_t threads = { 0 };

	snprintf(pattern, sizeof(pattern), "/proc/%d/task/*/schedstat", pid);
	glob(pattern, 0, NULL, &threads);
	for (size_t i = 0; i < threads.gl_pathc; i++)
		*(int64_t *)sum += runnable_ns(threads.gl_pathv[i]);
	globfree(&threads);
}

bool descendants_are_working(void)
{
	int64_t before_ns = 0, after_ns = 0;

	descendants_each(add_runnable_ns, &before_ns);
	sleep(1);
	descendants_each(add_runnable_ns, &after_ns);

	/* The sum falls when a thread ends, and that is progress too. */
	return after_ns < before_ns || after_ns - before_ns >= WORKING_MIN_NS;
}
