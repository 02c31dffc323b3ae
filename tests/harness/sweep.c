#include "tests/harness/sweep.h"

#include <fnmatch.h>
#include <ftw.h>
#include <mntent.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/harness/case.h"
#include "tests/harness/descendants.h"

enum {
	WALK_DESCRIPTORS = 16,
	WALK_FLAGS = FTW_PHYS | FTW_MOUNT,
	LOG_TAIL_BYTES = 16384
};

static void kill_one(pid_t pid, void *unused)
{
	kill(pid, SIGKILL);
}

/* All at once: a process that waits for a frozen daemon cannot die before that daemon does. */
void sweep_processes(void)
{
	const int64_t until_ms = deadline_ms();

	for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) >= 0 && now_ms() < until_ms;) {
		if (pid == 0) {
			descendants_each(kill_one, NULL);
			nap();
		}
	}
}

static bool detach(char *path)
{
	char *arguments[] = { "fusermount3", "-uzq", path, NULL };
	int status = -1;
	pid_t pid;

	if (umount2(path, MNT_DETACH) == 0)
		return true;
	if (posix_spawnp(&pid, arguments[0], NULL, NULL, arguments, environ) == 0)
		waitpid(pid, &status, 0);
	return status == 0;
}

static bool detach_one_below(const char *folder)
{
	FILE *mounts = setmntent("/proc/self/mounts", "re");
	size_t length = strlen(folder);
	bool detached = false;

	if (!mounts)
		return false;
	for (struct mntent *entry; !detached && (entry = getmntent(mounts));)
		if (strncmp(entry->mnt_dir, folder, length) == 0 && entry->mnt_dir[length] == '/')
			detached = detach(entry->mnt_dir);
	endmntent(mounts);
	return detached;
}

void sweep_mounts(const char *folder)
{
	while (detach_one_below(folder))
		continue;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
	remove(path);
	return 0;
}

void sweep_folder(const char *folder)
{
	nftw(folder, remove_entry, WALK_DESCRIPTORS, WALK_FLAGS | FTW_DEPTH);
}

/* NULL unless this is a log with something in it. */
static FILE *open_log(const char *path, const struct stat *info, int type)
{
	bool is_log =
		fnmatch("*log", path, 0) == 0 || fnmatch("*/" CASE_DRIVER_REPORT, path, 0) == 0;

	return is_log && type == FTW_F && info->st_size > 0 ? fopen(path, "re") : NULL;
}

static int find_report(const char *path, const struct stat *info, int type, struct FTW *walk)
{
	FILE *log = open_log(path, info, type);
	char line[1024];

	if (!log)
		return 0;
	bool found = same_text(path + walk->base, CASE_DRIVER_REPORT);

	while (!found && fgets(line, sizeof(line), log))
		found = strstr(line, "Sanitizer: ") || strstr(line, "runtime error: ");
	fclose(log);
	return found;
}

bool logs_hold_report(const char *folder)
{
	return nftw(folder, find_report, WALK_DESCRIPTORS, WALK_FLAGS) > 0;
}

static int print_log(const char *path, const struct stat *info, int type, struct FTW *walk)
{
	FILE *log = open_log(path, info, type);
	char line[4096];

	if (!log)
		return 0;
	printf("# %s:\n", path);
	if (info->st_size > LOG_TAIL_BYTES)
		fseek(log, -LOG_TAIL_BYTES, SEEK_END);
	while (fgets(line, sizeof(line), log))
		printf("#     %.*s\n", (int)strcspn(line, "\r\n"), line);
	fclose(log);
	return 0;
}

void logs_print(const char *folder)
{
	nftw(folder, print_log, WALK_DESCRIPTORS, WALK_FLAGS);
}
