/* The keys and steps that a node writes to its state folder, and what a restart makes of them. */
#ifndef TFS_FS_STORE_RECORDS_H
#define TFS_FS_STORE_RECORDS_H

#include "fs/store/store.h"

/* A key that an earlier incarnation owned when it crashed. */
struct tfs_lost_key {
	struct tfs_list link;
	uint64_t id;
	struct tfs_key_record record; /* points into `bytes` */
	uint8_t bytes[];
};

int tfs_records_load(struct tfs_store *store, struct tfs_why *why);
/* Once the node has joined: tells the homes which keys were lost, and starts the record afresh. */
void tfs_records_report_losses(struct tfs_store *store);
/* For a node that has left on purpose: its next incarnation may belong to another job. */
void tfs_records_forget_steps(struct tfs_store *store);
void tfs_records_finish(struct tfs_store *store);

/* For struct tfs_core_io. */
void tfs_records_own_key(struct tfs_core_io *io, uint64_t id, struct tfs_bytes record);
void tfs_records_disown_key(struct tfs_core_io *io, uint64_t id);
void tfs_records_save_step(struct tfs_core_io *io, const char *name, struct tfs_bytes record);

#endif
