/* The parts of `tensorfs topology`. Every format is drawn from the document that --json prints. */
#ifndef TFS_TOOLS_CLI_TOPOLOGY_TOPOLOGY_H
#define TFS_TOOLS_CLI_TOPOLOGY_TOPOLOGY_H

#include <jansson.h>

#include "common/buf.h"
#include "common/why.h"

/* Writes the table that .sys/topology would hold in a cluster of the shape PxHxD. */
int tfs_topology_mock(const char *shape, struct tfs_buf *table, struct tfs_why *why);

/* NULL if it is not such a table. Cuts `table` into pieces. */
json_t *tfs_topology_parse(char *table);

/* To standard output. */
void tfs_topology_draw_tree(const json_t *topology);
void tfs_topology_draw_dot(const json_t *topology);

#endif
