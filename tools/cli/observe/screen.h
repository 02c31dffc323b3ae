/* The whole terminal, for as long as a command draws on it. Main thread only. */
#ifndef TFS_TOOLS_CLI_OBSERVE_SCREEN_H
#define TFS_TOOLS_CLI_OBSERVE_SCREEN_H

#include <termios.h>

#include "common/why.h"

struct tfs_screen {
	size_t rows, columns;
	int signal_fd;
	bool has_keyboard;
	struct termios keyboard; /* as it was found */
};

/* Before any thread starts, since it blocks the signals that it takes over. */
int tfs_screen_open(struct tfs_screen *screen, struct tfs_why *why);
void tfs_screen_close(struct tfs_screen *screen);

/* Replaces the frame with lines of escaped, styled text, cut to fit. */
void tfs_screen_draw(const struct tfs_screen *screen, const char *text);

/*
 * Waits until `fd`, unless it is negative, is readable, or the frame needs drawing again, or the
 * time is up. False if the user quits.
 */
bool tfs_screen_wait(struct tfs_screen *screen, int fd, int timeout_ms);

#endif
