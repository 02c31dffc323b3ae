/* What a node writes to its store, and makes of it after a restart. */
#ifndef TFS_FS_STORE_RECORDS_H
#define TFS_FS_STORE_RECORDS_H

#include "fs/daemon/node.h"

int tfs_records_load(struct tfs_node *node, struct tfs_why *why);

/* Fills an empty view, if one is stored. Finish it either way. */
int tfs_records_load_view(struct tfs_node *node, struct tfs_view *view, struct tfs_why *why);

/* Once the node has joined: tells the homes which keys were lost, and starts the record afresh. */
void tfs_records_report_losses(struct tfs_node *node);

/* The cluster has no memory of a node that left, so neither has its next incarnation. */
void tfs_records_record_leaving(struct tfs_node *node);
void tfs_records_finish(struct tfs_node *node);

void tfs_records_save_view(struct tfs_node *node);
void tfs_records_own_key(struct tfs_core_io *io, uint64_t id, struct tfs_bytes record);
void tfs_records_disown_key(struct tfs_core_io *io, uint64_t id);
void tfs_records_save_step(struct tfs_core_io *io, const char *name, struct tfs_bytes record);

#endif
