#include "tools/cli/files/signals.h"

#include <signal.h>

#include "common/util.h"

void tfs_on_interruption(void (*handler)(int signal))
{
	static const int signals[] = { SIGHUP, SIGINT, SIGTERM };
	struct sigaction action = { .sa_handler = handler, .sa_flags = SA_RESETHAND | SA_RESTART };
	struct sigaction former;

	for (size_t i = 0; i < TFS_COUNT(signals); i++)
		if (!sigaction(signals[i], NULL, &former) && former.sa_handler != SIG_IGN)
			sigaction(signals[i], &action, NULL);
}
