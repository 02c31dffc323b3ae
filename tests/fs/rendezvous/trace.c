/* With TENSORFS_TEST_TRACE set, a simulated cluster prints all that happens in it. */
#include <inttypes.h>

#include "fs/rendezvous/message.h"
#include "tests/fs/rendezvous/sim.h"

static bool is_tracing(void)
{
	static int answer = -1;

	if (answer < 0)
		answer = !!getenv("TENSORFS_TEST_TRACE");
	return answer;
}

void sim_trace(const char *format, ...)
{
	va_list arguments;

	if (!is_tracing())
		return;
	va_start(arguments, format);
	printf("# ");
	vprintf(format, arguments);
	printf("\n");
	fflush(stdout);
	va_end(arguments);
}

void sim_trace_message(size_t from, size_t to, const char *what, struct tfs_bytes bytes)
{
	static const char *const types[TFS_MSG_TYPES] = {
		"",	  "PUBLISH", "WANT",	      "UNLINK",	    "CLAIM", "WITHDRAW", "ANNOUNCE",
		"HAVE",	  "FORGET",  "DROP",	      "REPUBLISH",  "STEP",  "LIST",	 "SYNCED",
		"REPLY",  "NAMES",   "WAIT_REPLICAS", "KEEP",	    "KEPT",  "UPDATE",	 "LOCK",
		"REVOKE", "REBUILD", "TELL_STEPS",    "STEPS_TOLD", "LEASE", "PLACE",
	};
	struct tfs_reader reader = tfs_reader_of(bytes);
	struct tfs_message message;

	if (is_tracing() && tfs_message_decode(&reader, &message))
		sim_trace("n%zu>n%zu %s %s %s/%s view=%" PRIu64 " request=%" PRIx64 " id=%" PRIx64
			  " if_id=%" PRIx64 " flags=%" PRIx64 " error=%" PRIu64,
			  from, to, what, types[message.type], message.step ? message.step : "",
			  message.key ? message.key : "", message.view, message.request, message.id,
			  message.if_id, message.flags, message.error);
}
