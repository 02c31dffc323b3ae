/* Writes spans in Chrome's trace event format, as they come. A node is a process there. */
#ifndef TFS_TOOLS_CLI_OBSERVE_TIMELINE_H
#define TFS_TOOLS_CLI_OBSERVE_TIMELINE_H

#include <stdio.h>

#include "tools/cli/observe/rows.h"

struct tfs_timeline {
	FILE *out;
	json_t *nodes; /* by name: its number, the next span that it should send, and its tracks */
	uint64_t events, last_track;
	uint64_t spans, lost;
};

void tfs_timeline_begin(struct tfs_timeline *timeline, FILE *out);

/* `rows` are one node's answer on the topic `spans`. */
void tfs_timeline_add(struct tfs_timeline *timeline, const char *name, const json_t *rows);

/* Whether the node's last answer has come, so that all it recorded is written or counted lost. */
bool tfs_timeline_has_ended(const struct tfs_timeline *timeline, const char *node);
void tfs_timeline_end(struct tfs_timeline *timeline);

#endif
