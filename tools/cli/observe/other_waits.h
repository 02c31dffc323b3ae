/* The waits that are not for a key's value. Their row says all that there is to know. */
#ifndef TFS_TOOLS_CLI_OBSERVE_OTHER_WAITS_H
#define TFS_TOOLS_CLI_OBSERVE_OTHER_WAITS_H

#include "common/buf.h"
#include "tools/cli/observe/rows.h"

/* `row` is of the topic `waiting`. */
bool tfs_is_other_wait(const json_t *row);

/* Gives the reason and says the sentence, or gives NULL for any other row. `nodes` are the
 * report's. */
const char *tfs_explain_other_wait(const json_t *row, const json_t *nodes,
				   struct tfs_buf *sentence);

#endif
