/* Which of this host's addresses the other nodes are likeliest to reach. Sends nothing. */
#ifndef TFS_CLUSTER_INTERFACE_H
#define TFS_CLUSTER_INTERFACE_H

#include "transport/net/endpoint.h"

/*
 * Replaces the wildcard in `endpoint`: by the address that leads to `toward`, unless that is NULL
 * or loopback; else by that of the default route, of any interface that is up, or of loopback.
 */
void tfs_interface_choose(const struct tfs_endpoint *toward, struct tfs_endpoint *endpoint);

#endif
