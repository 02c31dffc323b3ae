/*
 * What a lead posts on the discovery store: a line for itself, and one each for a few members. No
 * I/O.
 */
#ifndef TFS_CLUSTER_DISCOVERY_RECORD_H
#define TFS_CLUSTER_DISCOVERY_RECORD_H

#include "cluster/view/view.h"

/* Enough for a successor to find one that lives, and learn the rest from it. */
#define TFS_DISCOVERY_MEMBERS 8

/* Leaves out the lead of `view`, and the members that are away. */
void tfs_discovery_record_write(const struct tfs_member *lead, const struct tfs_view *view,
				struct tfs_buf *text);

/* Gives the lead first. Text that is no record gives an empty view. */
void tfs_discovery_record_parse(struct tfs_bytes text, struct tfs_view *view);

#endif
