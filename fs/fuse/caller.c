#include "fs/fuse/caller.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PF_SIGNALED 0x400
#define STAT_FLAGS 9
#define STAT_EXIT_CODE 52

/* Newer than some of the headers that this builds with; the same on every architecture. */
#define SYSCALL_FCHMODAT2 452

struct call {
	long number;
	uint64_t arguments[3];
};

static enum tfs_intent intent_of_open(uint64_t flags)
{
	if ((flags & O_ACCMODE) == O_WRONLY && !(flags & (O_TRUNC | O_EXCL)))
		return TFS_INTENT_JOIN;
	if ((flags & O_ACCMODE) != O_RDONLY ||
	    flags & (O_NONBLOCK | O_CREAT | O_DIRECTORY | O_PATH))
		return TFS_INTENT_OTHER;
	return TFS_INTENT_WAIT;
}

static enum tfs_intent intent_of_call(struct call call)
{
	switch (call.number) {
	case SYS_openat:
		return intent_of_open(call.arguments[2]);
	case SYS_mkdirat:
		return TFS_INTENT_MKDIR;
#ifdef SYS_open
	case SYS_open:
		return intent_of_open(call.arguments[1]);
	case SYS_mkdir:
		return TFS_INTENT_MKDIR;
	case SYS_rename:
	case SYS_unlink:
	case SYS_chmod:
#endif
	case SYS_renameat:
	case SYS_renameat2:
	case SYS_unlinkat:
	case SYS_fchmodat:
	case SYSCALL_FCHMODAT2:
	case SYS_utimensat:
	case SYS_truncate:
	case SYS_setxattr:
	case SYS_lsetxattr:
		return TFS_INTENT_EDIT;
	case -1:
	case 0:
	case SYS_openat2: /* its flags are in the caller's memory */
	case SYS_io_uring_enter:
		return TFS_INTENT_UNKNOWN;
	default:
		return TFS_INTENT_OTHER;
	}
}

/* Anyone may read a command's name. These create exclusively, which a placeholder would fail. */
static enum tfs_intent intent_of_command(pid_t thread)
{
	static const struct {
		const char *name;
		enum tfs_intent intent;
	} known[] = {
		{ "mkdir", TFS_INTENT_OTHER }, { "mv", TFS_INTENT_EDIT },
		{ "cp", TFS_INTENT_OTHER },    { "install", TFS_INTENT_OTHER },
		{ "ln", TFS_INTENT_OTHER },    { "mktemp", TFS_INTENT_OTHER },
		{ "rsync", TFS_INTENT_OTHER }, { "tar", TFS_INTENT_OTHER },
	};
	struct tfs_word command = tfs_proc_command(thread);

	for (size_t i = 0; i < TFS_COUNT(known); i++)
		if (!strcmp(command.text, known[i].name))
			return known[i].intent;
	return TFS_INTENT_UNKNOWN;
}

/* rsync opens each file that it is about to make, in case it can reuse parts of an old one. */
bool tfs_caller_only_probes(pid_t thread)
{
	return !strcmp(tfs_proc_command(thread).text, "rsync");
}

static struct call parse_call(const struct tfs_proc_page *syscall)
{
	char *next;
	struct call call = { strtol(syscall->text, &next, 10) };

	for (size_t i = 0; i < TFS_COUNT(call.arguments); i++)
		call.arguments[i] = strtoull(next, &next, 16);
	return call;
}

enum tfs_intent tfs_caller_intent(pid_t thread)
{
	struct tfs_proc_page page;

	if (!tfs_proc_read(thread, "syscall", &page))
		return intent_of_command(thread);
	return page.text[0] == 'r' ? TFS_INTENT_RUNNING : intent_of_call(parse_call(&page));
}

static bool ends_at_first(char *path, const char *name)
{
	char *rest = NULL, *part = strtok_r(path, "/", &rest);

	while (part && strcmp(part, name) != 0)
		part = strtok_r(NULL, "/", &rest);
	return part && !strtok_r(NULL, "/", &rest);
}

bool tfs_caller_makes(pid_t thread, const char *root, const char *name)
{
	size_t root_length = strlen(root);
	struct tfs_proc_page page;

	if (!tfs_proc_read(thread, "syscall", &page))
		return false;

	struct call call = parse_call(&page);

	if (intent_of_call(call) != TFS_INTENT_MKDIR ||
	    !tfs_proc_read_at(thread, "mem", call.arguments[call.number == SYS_mkdirat], &page))
		return false;
	return ends_at_first(page.text + (strncmp(page.text, root, root_length) ? 0 : root_length),
			     name);
}

bool tfs_caller_in_group(pid_t thread, gid_t group)
{
	struct tfs_proc_page status;
	char *next = tfs_proc_read(thread, "status", &status) ? strstr(status.text, "\nGroups:\t")
							      : NULL;

	if (!next)
		return false;
	for (next += strlen("\nGroups:\t"); *next >= '0' && *next <= '9'; next += *next == ' ')
		if (strtoul(next, &next, 10) == group)
			return true;
	return false;
}

/* Fields count from 1. The second is the command, which may itself hold spaces and brackets. */
static uint64_t stat_field(const struct tfs_proc_page *stat, int field)
{
	const char *next = strrchr(stat->text, ')');

	for (int i = 2; next && i < field; i++)
		next = strchr(next + 1, ' ');
	return next ? strtoull(next, NULL, 10) : 0;
}

bool tfs_caller_was_killed(pid_t thread, bool is_inspectable)
{
	struct tfs_proc_page page;

	/*
	 * A process that is exiting has given up its memory. The test comes first because `stat`
	 * takes a lock that execve() holds while it closes files, and so while it waits for us.
	 */
	if (!tfs_proc_read(thread, "status", &page) || strstr(page.text, "\nVmSize:"))
		return false;
	if (!tfs_proc_read(thread, "stat", &page) || !(stat_field(&page, STAT_FLAGS) & PF_SIGNALED))
		return false;

	/* A clean exit() ends the process's other threads by a signal too. */
	return !is_inspectable || stat_field(&page, STAT_EXIT_CODE) & 0x7f;
}

static uint64_t bit_of(int signal)
{
	return UINT64_C(1) << (signal - 1);
}

bool tfs_caller_is_only_stopping(pid_t thread)
{
	uint64_t stops = bit_of(SIGSTOP) | bit_of(SIGTSTP) | bit_of(SIGTTIN) | bit_of(SIGTTOU) |
			 bit_of(SIGCONT);
	struct tfs_proc_page status;

	if (!tfs_proc_read(thread, "status", &status))
		return false;

	uint64_t pending = tfs_proc_number(&status, "\nSigPnd:", 16) |
			   tfs_proc_number(&status, "\nShdPnd:", 16);
	uint64_t harmless = tfs_proc_number(&status, "\nSigBlk:", 16) |
			    (stops & ~tfs_proc_number(&status, "\nSigCgt:", 16));

	return !(pending & ~harmless);
}
