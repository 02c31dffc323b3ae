#include "tools/cli/observe/commands.h"

const struct tfs_command tfs_watch_commands[] = {
	{ "status", tfs_status_main, "show the whole cluster, and why each waiter waits" },
	{ "top", tfs_top_main, "watch the rates, the pools and the oldest waiters" },
	{ "trace", tfs_trace_main, "record waits and transfers for Perfetto" },
	{ "doctor", tfs_doctor_main, "check this host and its node, and say what to mend" },
	{ NULL },
};
