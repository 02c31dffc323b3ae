/* The last view, as the state folder keeps it for the next incarnation. */
#ifndef TFS_CLUSTER_STORED_VIEW_H
#define TFS_CLUSTER_STORED_VIEW_H

#include "cluster/view/view.h"
#include "kvstore/db.h"

void tfs_view_save(const struct tfs_view *view, struct tfs_db *db);
/* Fills an empty view, if one is stored. Finish it either way. */
int tfs_view_load(struct tfs_view *view, struct tfs_db *db, struct tfs_why *why);

#endif
