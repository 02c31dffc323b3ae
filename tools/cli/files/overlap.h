/* Many small questions to a node. Each may cross the network, so several are asked at once. */
#ifndef TFS_TOOLS_CLI_FILES_OVERLAP_H
#define TFS_TOOLS_CLI_FILES_OVERLAP_H

#include <stddef.h>

typedef void tfs_question_fn(void *context, size_t index);

/* Runs `ask` for every index below `count`, on any thread. Exits if the node stops answering. */
void tfs_overlap(size_t count, tfs_question_fn *ask, void *context);

#endif
