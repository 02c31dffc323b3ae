/*
 * What /proc tells of the thread behind a FUSE request, which is more than FUSE does. Where /proc
 * will not tell, because of ptrace rules or pid namespaces, each answer is the harmless one.
 */
#ifndef TFS_FS_FUSE_CALLER_H
#define TFS_FS_FUSE_CALLER_H

#include <sys/types.h>

#include "common/proc.h"

/* Why a name is being looked up. */
enum tfs_intent {
	TFS_INTENT_UNKNOWN,
	TFS_INTENT_RUNNING, /* the thread is not asleep yet: ask again */
	TFS_INTENT_WAIT,    /* a blocking open for reading */
	TFS_INTENT_JOIN,    /* an open that only writes, and keeps what is there */
	TFS_INTENT_EDIT,    /* rename, unlink, chmod and the like */
	TFS_INTENT_MKDIR,
	TFS_INTENT_OTHER,
};

enum tfs_intent tfs_caller_intent(pid_t thread);

/* Whether its program opens a file to learn if it is there, and so must never be made to wait. */
bool tfs_caller_only_probes(pid_t thread);

/*
 * Whether it is making `name` in the folder `root`, and not something below that. For workers: it
 * reads the caller's memory, whose lock another thread may hold while that waits for the loop.
 */
bool tfs_caller_makes(pid_t thread, const char *root, const char *name);

bool tfs_caller_in_group(pid_t thread, gid_t group);

/* For a thread that is closing a file: whether a signal is killing its process. */
bool tfs_caller_was_killed(pid_t thread, bool is_inspectable);

/* For a thread that was interrupted: whether it is only being stopped, as by Ctrl-Z. */
bool tfs_caller_is_only_stopping(pid_t thread);

#endif
