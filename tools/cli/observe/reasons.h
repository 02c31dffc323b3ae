/* Why each waiter waits, pieced together from what every node knows of its key. */
#ifndef TFS_TOOLS_CLI_OBSERVE_REASONS_H
#define TFS_TOOLS_CLI_OBSERVE_REASONS_H

#include "tools/cli/observe/ask.h"

/*
 * Appends the report's waiter for each of `rows`, which come from the topic `waiting`. `answers`
 * has the topic `transfers`, and `nodes` are the report's.
 */
int tfs_reasons_find(struct tfs_target *target, const json_t *rows, const json_t *answers,
		     const json_t *nodes, json_t *waiters, struct tfs_why *why);

#endif
