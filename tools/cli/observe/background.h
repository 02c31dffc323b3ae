/*
 * A call on a thread of its own. A call into a stuck mount or driver cannot be interrupted, not
 * even by a signal's handler, so this is how to give up on one: leave it there, and exit.
 */
#ifndef TFS_TOOLS_CLI_OBSERVE_BACKGROUND_H
#define TFS_TOOLS_CLI_OBSERVE_BACKGROUND_H

#include <pthread.h>

#include "common/why.h"

/* It, and all that `run` touches, must last until it is done: for good, if it is given up. */
struct tfs_background {
	void (*run)(struct tfs_background *call);
	int done_fd; /* polls readable once it is */
	pthread_t thread;
};

int tfs_background_start(struct tfs_background *call, void (*run)(struct tfs_background *),
			 struct tfs_why *why);

/* After true it is finished, and may be started again. */
bool tfs_background_await(struct tfs_background *call, int timeout_ms);

#endif
