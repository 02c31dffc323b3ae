/*
 * The node's LMDB environment; docs/operating.md has the format. Changes are queued and committed
 * in groups by a worker, so the loop never waits for the disk. Loop thread only.
 */
#ifndef TFS_KVSTORE_DB_H
#define TFS_KVSTORE_DB_H

#include "common/buf.h"
#include "common/events.h"
#include "common/loop.h"
#include "common/why.h"

#define TFS_DB_FORMAT 1

/* A power cut may undo the last group, unless that touched one of the last two tables. */
enum tfs_db_table {
	TFS_KEYS,
	TFS_STEPS,
	TFS_TOPOLOGY,
	TFS_INCARNATIONS,
	TFS_DB_TABLES
};

struct tfs_db;

/*
 * Gives -EBUSY if another node uses the folder. Damage and a full disk give an event and no error:
 * a damaged file is set aside, and the tables are then empty.
 */
int tfs_db_open(struct tfs_loop *loop, struct tfs_events *events, const char *folder,
		struct tfs_db **out, struct tfs_why *why);
void tfs_db_close(struct tfs_db *db); /* flushes */

/* Turns the loop until everything is committed. */
void tfs_db_flush(struct tfs_db *db);
size_t tfs_db_backlog(const struct tfs_db *db); /* the bytes of changes that are not */

void tfs_db_put(struct tfs_db *db, enum tfs_db_table table, struct tfs_bytes key,
		struct tfs_bytes value);
void tfs_db_delete(struct tfs_db *db, enum tfs_db_table table, struct tfs_bytes key);
void tfs_db_clear(struct tfs_db *db, enum tfs_db_table table);

/*
 * Reads what is committed, and blocks: for start-up. `visit` gives false for a damaged record, and
 * keeps nothing of it. The file is then set aside, with all that has not been read yet.
 */
typedef bool tfs_record_fn(void *context, struct tfs_bytes key, struct tfs_bytes value);
int tfs_db_each(struct tfs_db *db, enum tfs_db_table table, tfs_record_fn *visit, void *context,
		struct tfs_why *why);

#endif
