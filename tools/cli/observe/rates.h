/* How fast a report's counters have grown since an earlier one. */
#ifndef TFS_TOOLS_CLI_OBSERVE_RATES_H
#define TFS_TOOLS_CLI_OBSERVE_RATES_H

#include "tools/cli/observe/rows.h"

/* Adds the members that end in _per_second, and puts the fastest traffic first. `before` may be
 * NULL. */
void tfs_rates_add(json_t *report, const json_t *before);

#endif
