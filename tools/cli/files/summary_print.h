/* A tensor's summary, for people and as JSON. */
#ifndef TFS_TOOLS_CLI_FILES_SUMMARY_PRINT_H
#define TFS_TOOLS_CLI_FILES_SUMMARY_PRINT_H

#include <jansson.h>

#include "tools/cli/files/summary.h"

void tfs_summary_print(const struct tfs_summary *summary);

/* Adds its fields to `object`. */
void tfs_summary_json(const struct tfs_summary *summary, json_t *object);

#endif
