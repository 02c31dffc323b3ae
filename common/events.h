/* What the node has to tell its operator: kept for .sys/events, and logged. Loop thread only. */
#ifndef TFS_COMMON_EVENTS_H
#define TFS_COMMON_EVENTS_H

#include "common/buf.h"

#define TFS_EVENTS_KEPT 1024

/* Zeroed, it is empty. */
struct tfs_events {
	char *lines[TFS_EVENTS_KEPT];
	uint64_t total, latest_ns;
	uint64_t start, end; /* of the kept lines, among the bytes of all that there ever were */
	bool is_muted;	     /* kept, but not logged yet */
	uint64_t log_second, logged; /* the log is rate-limited, so a fault cannot fill the disk */
};

/* `kind` is one word; the rest is a sentence. */
void tfs_event(struct tfs_events *events, const char *kind, const char *format, ...)
	TFS_PRINTF(3, 4);

/* Records a caller's error under its errno's name, unless it is an everyday answer like ENOENT. */
void tfs_event_failure(struct tfs_events *events, int err, const char *why);

/* Appends the text from `position`, not before `start`, until it has `size` bytes or a few more. */
void tfs_events_read(const struct tfs_events *events, uint64_t position, size_t size,
		     struct tfs_buf *out);
void tfs_events_unmute(struct tfs_events *events); /* and log what has been kept */
void tfs_events_finish(struct tfs_events *events);

#endif
