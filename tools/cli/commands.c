#include "tools/cli/commands.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int tfs_command_fail(const struct tfs_why *why)
{
	fprintf(stderr, "tensorfs: %s\n", why->text);
	return EXIT_FAILURE;
}

int tfs_command_misuse(const char *command, const char *format, ...)
{
	struct tfs_why why;
	va_list arguments;

	va_start(arguments, format);
	tfs_why_vset(&why, format, arguments);
	va_end(arguments);
	fprintf(stderr, "tensorfs: %s; see tensorfs %s%s--help\n", why.text, command,
		*command ? " " : "");
	return TFS_EXIT_USAGE;
}

int tfs_exit_status(int err, const struct tfs_why *why)
{
	if (!err)
		return EXIT_SUCCESS;
	fflush(stdout);
	tfs_command_fail(why);
	return err == -ETIMEDOUT ? TFS_EXIT_TIMEOUT : EXIT_FAILURE;
}

static void give_up(union sigval unused)
{
	static const char message[] = "tensorfs: the node does not answer; is its daemon stuck?\n";

	_exit(write(STDERR_FILENO, message, sizeof(message) - 1) < 0 ? TFS_EXIT_USAGE
								     : EXIT_FAILURE);
}

/* On a thread: a signal's handler would not run while this one waits in a stuck mount. */
void tfs_command_set_deadline(unsigned seconds)
{
	static timer_t timer;
	static bool has_timer;
	struct sigevent event = { .sigev_notify = SIGEV_THREAD, .sigev_notify_function = give_up };

	has_timer = has_timer || !timer_create(CLOCK_MONOTONIC, &event, &timer);
	if (has_timer)
		timer_settime(timer, 0, &(struct itimerspec){ .it_value.tv_sec = seconds }, NULL);
	else
		alarm(seconds);
}
