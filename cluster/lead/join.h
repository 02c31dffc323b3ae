/* Joining a lead, at both ends. */
#ifndef TFS_CLUSTER_LEAD_JOIN_H
#define TFS_CLUSTER_LEAD_JOIN_H

#include "fs/daemon/node.h"

void tfs_join_init(struct tfs_node *node);
int tfs_join_resolve(struct tfs_node *node, struct tfs_why *why);

/* Turns the loop until the node is a member, or is elected. */
int tfs_join(struct tfs_node *node, struct tfs_why *why);

/* Keeps dialling the lead's address for as long as this node has no lead that it can reach. */
void tfs_join_review(struct tfs_node *node);

/* Dials this numeric address from now on, or with NULL none. */
void tfs_join_aim(struct tfs_node *node, const char *address);

/* Whether another node leads, and this one reaches it. */
bool tfs_join_has_lead(const struct tfs_node *node);

/* Where to dial a member. */
struct tfs_endpoint tfs_join_locate(const struct tfs_node *node, const struct tfs_member *member);

#endif
