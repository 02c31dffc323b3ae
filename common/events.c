#include "common/events.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/compat.h"
#include "common/text.h"
#include "common/why.h"

#define LOGGED_PER_SECOND 20

static void log_line(struct tfs_events *events, const char *line)
{
	struct pollfd log = { .fd = STDERR_FILENO, .events = POLLOUT };
	uint64_t second = tfs_now_ms() / 1000;

	if (second != events->log_second) {
		events->log_second = second;
		events->logged = 0;
	}
	/* A pipe that nobody reads must not stop the loop. */
	if (++events->logged <= LOGGED_PER_SECOND && poll(&log, 1, 0) == 1)
		fputs(line, stderr);
}

void tfs_event(struct tfs_events *events, const char *kind, const char *format, ...)
{
	char **kept = &events->lines[events->total++ % TFS_EVENTS_KEPT];
	struct tfs_buf line = { 0 };
	struct tfs_why sentence;
	va_list arguments;

	va_start(arguments, format);
	tfs_why_vset(&sentence, format, arguments);
	va_end(arguments);
	events->latest_ns = tfs_clock_ns(CLOCK_REALTIME);
	tfs_buf_printf(&line, "%s %s %s\n", tfs_time_text(events->latest_ns).text, kind,
		       sentence.text);
	events->start += *kept ? strlen(*kept) : 0;
	events->end += line.size;
	free(*kept);
	*kept = (char *)line.data;
	if (!events->is_muted)
		log_line(events, *kept);
}

void tfs_event_failure(struct tfs_events *events, int err, const char *why)
{
	bool is_everyday = !err || err == -ENOENT || err == -EEXIST || err == -EINTR;
	const char *name = tfs_errno_name(-err);

	if (!is_everyday && why && *why)
		tfs_event(events, name ? name : "error", "%s", why);
}

void tfs_events_read(const struct tfs_events *events, uint64_t position, size_t size,
		     struct tfs_buf *out)
{
	uint64_t first = events->total - tfs_min(events->total, TFS_EVENTS_KEPT);
	uint64_t at = events->start;

	for (uint64_t i = first; i < events->total && at < position + size; i++) {
		const char *line = events->lines[i % TFS_EVENTS_KEPT];
		size_t length = strlen(line), skipped = tfs_min(tfs_max(position, at) - at, length);

		tfs_buf_append(out, line + skipped, length - skipped);
		at += length;
	}
}

void tfs_events_unmute(struct tfs_events *events)
{
	for (uint64_t i = 0; events->is_muted && i < tfs_min(events->total, TFS_EVENTS_KEPT); i++)
		log_line(events, events->lines[i]);
	events->is_muted = false;
}

void tfs_events_finish(struct tfs_events *events)
{
	for (size_t i = 0; i < TFS_EVENTS_KEPT; i++)
		free(events->lines[i]);
	*events = (struct tfs_events){ 0 };
}
