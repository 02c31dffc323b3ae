/* The whole cluster as one JSON object, which docs/watching.md describes. Any thread. */
#ifndef TFS_TOOLS_CLI_OBSERVE_REPORT_H
#define TFS_TOOLS_CLI_OBSERVE_REPORT_H

#include "tools/cli/observe/ask.h"

struct tfs_report_scope {
	size_t waiters_max, steps_max;
	bool has_pins; /* which cost a node time in proportion to its tensors */
};

/* The caller releases *report, which is NULL after an error. */
int tfs_report_gather(struct tfs_target *target, struct tfs_report_scope scope, json_t **report,
		      struct tfs_why *why);

/* What to do about the cause in the member "frozen" of a report, or of a node's status. */
const char *tfs_mend_for_frozen(const json_t *facts);

#endif
