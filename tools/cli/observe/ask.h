/* Reading a node's .sys. Any thread may, and it blocks for as long as that node is stuck. */
#ifndef TFS_TOOLS_CLI_OBSERVE_ASK_H
#define TFS_TOOLS_CLI_OBSERVE_ASK_H

#include "tools/cli/observe/rows.h"
#include "tools/cli/target.h"

/* One table of a node that has been reached. The caller releases *rows. */
int tfs_ask_node(struct tfs_target *target, const char *table, json_t **rows, struct tfs_why *why);

/*
 * Puts a question to every node. *answers has, for each topic, each node's rows, to which a cell
 * NODE is added. A node that did not answer in time is absent. The caller releases it.
 */
int tfs_ask_cluster(struct tfs_target *target, const char *question, json_t **answers,
		    struct tfs_why *why);

/* Borrowed, or NULL. */
json_t *tfs_answer_of(const json_t *answers, const char *topic, const char *node);

/* A new table of every node's rows. */
json_t *tfs_answers_join(const json_t *answers, const char *topic);

/* False for the row of the topic `steps` that sums those which a node does not name. */
static inline bool tfs_is_step_row(const json_t *row)
{
	return *tfs_row_text(row, "STEP") != '.';
}

#endif
