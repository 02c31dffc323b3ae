#include "kvstore/db.h"

#include <errno.h>
#include <fcntl.h>
#include <lmdb.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/workers.h"
#include "kvstore/db_check.h"

#define GROUP_MS 50
#define FIRST_MAP_SIZE (64 * TFS_MIB)
#define IDLE_MS 1000
#define TRIM_AFTER (4 * TFS_MIB) /* of changes */
#define DATA_FILE "data.mdb"

/*
 * A commit syncs its pages before it writes the page that points to them, so a power cut can undo
 * the last commit but cannot tear it. The folder's lock stands in for LMDB's own, which is a mapped
 * file and so raises SIGBUS on a full disk.
 */
#define ENV_FLAGS (MDB_NOMETASYNC | MDB_NOLOCK)

enum change {
	PUT,
	DELETE,
	CLEAR
};

static const char *const table_names[TFS_DB_TABLES] = { "keys", "steps", "topology",
							"incarnations" };

struct group {
	struct tfs_buf changes;
	bool needs_sync;
};

struct tfs_db {
	struct tfs_loop *loop;
	struct tfs_events *events;
	char *folder;
	int lock_fd;
	MDB_env *env; /* NULL after a trim, and while the disk has no room to make one */
	MDB_dbi tables[TFS_DB_TABLES];
	uint32_t format;
	bool is_failing; /* and an event has said so */

	struct group queued;
	struct tfs_timer timer, idle;
	size_t untrimmed; /* the size of the changes since the last trim */
	struct tfs_workers *worker;
	struct tfs_job job;
	bool is_committing;
	struct group committing; /* the worker's, meanwhile */
	int result;		 /* the same */
};

static MDB_val to_val(struct tfs_bytes bytes)
{
	return (MDB_val){ bytes.size, (void *)bytes.data };
}

static struct tfs_bytes from_val(MDB_val val)
{
	return (struct tfs_bytes){ val.mv_data, val.mv_size };
}

static int apply_change(struct tfs_db *db, MDB_txn *txn, struct tfs_reader *changes)
{
	enum change change = tfs_get_u8(changes);
	MDB_dbi table = db->tables[tfs_get_u8(changes)];
	MDB_val key = to_val(tfs_get_bytes(changes)), value = to_val(tfs_get_bytes(changes));
	int result;

	if (change == PUT)
		return mdb_put(txn, table, &key, &value, 0);
	result = change == CLEAR ? mdb_drop(txn, table, 0) : mdb_del(txn, table, &key, NULL);
	return result == MDB_NOTFOUND ? 0 : result;
}

static int apply_group(struct tfs_db *db)
{
	struct tfs_reader changes = tfs_reader_of(tfs_buf_bytes(&db->committing.changes));
	MDB_txn *txn;
	int result = mdb_txn_begin(db->env, NULL, 0, &txn);

	if (result)
		return result;
	while (changes.left && !result)
		result = apply_change(db, txn, &changes);
	if (!result)
		return mdb_txn_commit(txn);
	mdb_txn_abort(txn);
	return result;
}

static int grow_map(MDB_env *env)
{
	MDB_envinfo info;
	int result = mdb_env_info(env, &info);

	return result ? result : mdb_env_set_mapsize(env, 2 * info.me_mapsize);
}

/* Reads the format, and writes this one into a new environment. */
static int settle_format(MDB_txn *txn, uint32_t *format)
{
	uint8_t current[4] = { TFS_DB_FORMAT };
	MDB_val key = { strlen("format"), "format" }, value = { sizeof(current), current };
	MDB_dbi meta;
	int result = mdb_dbi_open(txn, "meta", MDB_CREATE, &meta);

	if (!result)
		result = mdb_put(txn, meta, &key, &value, MDB_NOOVERWRITE);

	struct tfs_reader reader = tfs_reader_of(from_val(value));

	*format = tfs_get_u32(&reader);
	return result == MDB_KEYEXIST ? 0 : result;
}

static int open_tables(struct tfs_db *db)
{
	MDB_txn *txn;
	int result = mdb_txn_begin(db->env, NULL, 0, &txn);

	if (result)
		return result;
	result = settle_format(txn, &db->format);
	if (!result && db->format != TFS_DB_FORMAT)
		result = db->format ? EPROTONOSUPPORT : MDB_CORRUPTED;
	for (size_t i = 0; i < TFS_DB_TABLES && !result; i++)
		result = mdb_dbi_open(txn, table_names[i], MDB_CREATE, &db->tables[i]);
	if (!result)
		return mdb_txn_commit(txn);
	mdb_txn_abort(txn);
	return result;
}

static void close_environment(struct tfs_db *db)
{
	if (db->env)
		mdb_env_close(db->env);
	db->env = NULL;
}

static bool has_data(const struct tfs_db *db)
{
	struct stat file;

	return !fstatat(db->lock_fd, DATA_FILE, &file, 0) && file.st_size;
}

static int open_environment(struct tfs_db *db)
{
	bool is_new = !has_data(db);
	int result = mdb_env_create(&db->env);

	if (!result)
		result = mdb_env_set_maxdbs(db->env, 16);
	if (!result)
		result = mdb_env_set_mapsize(db->env, FIRST_MAP_SIZE);
	if (!result)
		result = mdb_env_open(db->env, db->folder, ENV_FLAGS, 0600);
	if (!result)
		result = open_tables(db);
	if (result)
		close_environment(db);
	/* Half of a first write would look like damage. */
	if (result && is_new)
		unlinkat(db->lock_fd, DATA_FILE, 0);
	return result;
}

/* Another node may have made a new folder under the same name, and locked that. */
static int reopen_environment(struct tfs_db *db)
{
	struct stat locked, named;

	if (fstat(db->lock_fd, &locked) || stat(db->folder, &named))
		return errno;
	if (locked.st_dev != named.st_dev || locked.st_ino != named.st_ino)
		return ESTALE;
	return open_environment(db);
}

static void run_commit(struct tfs_job *job)
{
	struct tfs_db *db = tfs_container_of(job, struct tfs_db, job);
	int result = db->env ? 0 : reopen_environment(db);

	while (!result && (result = apply_group(db)) == MDB_MAP_FULL)
		result = grow_map(db->env);
	db->result = !result && db->committing.needs_sync ? mdb_env_sync(db->env, 1) : result;
}

static void commit(struct tfs_timer *timer);

static void schedule(struct tfs_db *db)
{
	if (db->queued.changes.size && !db->is_committing && !tfs_timer_is_running(&db->timer))
		tfs_loop_after(db->loop, &db->timer, GROUP_MS, commit);
}

/* LMDB gives EIO for a write that was cut short, as the one that fills a disk is. */
static bool may_be_full(int result)
{
	return result == ENOSPC || result == EDQUOT || result == EIO;
}

/* Tensors live in memory, so a failing disk costs the record and not the exchange. */
static void report_write(struct tfs_db *db, int result)
{
	if (result && !db->is_failing)
		tfs_event(
			db->events, "error",
			"cannot write the state in %s: %s; a restart will not know all that it lost%s",
			db->folder, mdb_strerror(result),
			may_be_full(result) ? "; see whether that disk is full" : "");
	if (!result && db->is_failing)
		tfs_event(db->events, "state", "the state in %s can be written again", db->folder);
	db->is_failing = result;
}

/* Until it is closed, LMDB keeps as many pages of heap as its largest commit has changed. */
static void run_trim(struct tfs_job *job)
{
	close_environment(tfs_container_of(job, struct tfs_db, job));
	malloc_trim(0);
}

static void finish_trim(struct tfs_job *job)
{
	struct tfs_db *db = tfs_container_of(job, struct tfs_db, job);

	db->is_committing = false;
	schedule(db);
}

static void trim(struct tfs_timer *timer)
{
	struct tfs_db *db = tfs_container_of(timer, struct tfs_db, idle);

	/* The commit that is coming starts this timer again. */
	if (tfs_db_backlog(db))
		return;
	db->untrimmed = 0;
	db->is_committing = true;
	tfs_workers_submit(db->worker, &db->job, run_trim, finish_trim);
}

static void finish_commit(struct tfs_job *job)
{
	struct tfs_db *db = tfs_container_of(job, struct tfs_db, job);

	report_write(db, db->result);
	db->untrimmed += db->committing.changes.size;
	if (db->untrimmed >= TRIM_AFTER)
		tfs_loop_after(db->loop, &db->idle, IDLE_MS, trim);
	tfs_buf_finish(&db->committing.changes);
	db->is_committing = false;
	schedule(db);
}

static void commit(struct tfs_timer *timer)
{
	struct tfs_db *db = tfs_container_of(timer, struct tfs_db, timer);

	db->committing = db->queued;
	db->queued = (struct group){ 0 };
	db->is_committing = true;
	tfs_workers_submit(db->worker, &db->job, run_commit, finish_commit);
}

void tfs_db_flush(struct tfs_db *db)
{
	tfs_workers_drain(db->worker);
	while (db->queued.changes.size) {
		tfs_loop_stop_timer(db->loop, &db->timer);
		commit(&db->timer);
		tfs_workers_drain(db->worker);
	}
}

size_t tfs_db_backlog(const struct tfs_db *db)
{
	return db->queued.changes.size + db->committing.changes.size;
}

static void enqueue(struct tfs_db *db, enum change change, enum tfs_db_table table,
		    struct tfs_bytes key, struct tfs_bytes value)
{
	tfs_put_u8(&db->queued.changes, (uint8_t)change);
	tfs_put_u8(&db->queued.changes, (uint8_t)table);
	tfs_put_bytes(&db->queued.changes, key);
	tfs_put_bytes(&db->queued.changes, value);
	db->queued.needs_sync |= table >= TFS_TOPOLOGY;
	schedule(db);
}

void tfs_db_put(struct tfs_db *db, enum tfs_db_table table, struct tfs_bytes key,
		struct tfs_bytes value)
{
	enqueue(db, PUT, table, key, value);
}

void tfs_db_delete(struct tfs_db *db, enum tfs_db_table table, struct tfs_bytes key)
{
	enqueue(db, DELETE, table, key, (struct tfs_bytes){ 0 });
}

void tfs_db_clear(struct tfs_db *db, enum tfs_db_table table)
{
	enqueue(db, CLEAR, table, (struct tfs_bytes){ 0 }, (struct tfs_bytes){ 0 });
}

static int fail_to_read(const struct tfs_db *db, int result, struct tfs_why *why)
{
	if (result == EPROTONOSUPPORT)
		return tfs_fail(
			why, -EPROTONOSUPPORT,
			"the state in %s has format %u, and this release reads format %d; upgrade tensorfs, or give --state another folder",
			db->folder, db->format, TFS_DB_FORMAT);
	return tfs_fail(
		why, result > 0 ? -result : -EUCLEAN,
		"cannot use the state in %s: %s; give --state another folder, or remove this one",
		db->folder, mdb_strerror(result));
}

/* Gives 0 or an errno. Renaming takes no room on the disk. */
static int set_aside(struct tfs_db *db, int damage)
{
	char name[64];
	unsigned number = 0;

	close_environment(db);
	do
		snprintf(name, sizeof(name), "damaged-%u.mdb", ++number);
	while (!faccessat(db->lock_fd, name, F_OK, 0));
	if (renameat(db->lock_fd, DATA_FILE, db->lock_fd, name))
		return errno;
	tfs_event(
		db->events, "damaged",
		"the state was damaged (%s), and is set aside as %s/%s; this node starts afresh, and may not know what it lost",
		mdb_strerror(damage), db->folder, name);
	return 0;
}

/* Every LMDB 0.9 has the same format, so only a later one can meet a sound file of another. */
static bool is_damage(int result)
{
	return result < 0 && (result != MDB_VERSION_MISMATCH || MDB_VERSION_MAJOR == 0);
}

/* Goes on from what reading or opening gave: past damage and a full disk, but no other error. */
static int recover(struct tfs_db *db, int result, struct tfs_why *why)
{
	if (is_damage(result) && !(result = set_aside(db, result)))
		result = open_environment(db);
	if (may_be_full(result) && !has_data(db))
		report_write(db, result);
	else if (result)
		return fail_to_read(db, result, why);
	return 0;
}

static int read_table(struct tfs_db *db, enum tfs_db_table table, tfs_record_fn *visit,
		      void *context)
{
	MDB_txn *txn;
	MDB_cursor *cursor = NULL;
	MDB_val key, value;
	int result = mdb_txn_begin(db->env, NULL, MDB_RDONLY, &txn);

	if (result)
		return result;
	result = mdb_cursor_open(txn, db->tables[table], &cursor);
	while (!result && !(result = mdb_cursor_get(cursor, &key, &value, MDB_NEXT)))
		if (!visit(context, from_val(key), from_val(value)))
			result = MDB_CORRUPTED;
	mdb_cursor_close(cursor);
	mdb_txn_abort(txn);
	return result == MDB_NOTFOUND ? 0 : result;
}

int tfs_db_each(struct tfs_db *db, enum tfs_db_table table, tfs_record_fn *visit, void *context,
		struct tfs_why *why)
{
	tfs_db_flush(db);

	int result = db->env ? 0 : reopen_environment(db);

	return recover(db, result ? result : read_table(db, table, visit, context), why);
}

static int check_and_open(struct tfs_db *db, struct tfs_why *why)
{
	int result = has_data(db) ? tfs_db_check(db->folder) : 0;

	return recover(db, result ? result : open_environment(db), why);
}

static int lock_folder(struct tfs_db *db, struct tfs_why *why)
{
	db->lock_fd = open(db->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (db->lock_fd < 0)
		return tfs_fail_errno(why, "cannot open the state folder %s", db->folder);
	if (!flock(db->lock_fd, LOCK_EX | LOCK_NB))
		return 0;
	if (errno != EWOULDBLOCK)
		return tfs_fail_errno(
			why, "cannot lock the state folder %s, which must be on a local disk",
			db->folder);
	return tfs_fail(
		why, -EBUSY,
		"the state folder %s is in use by another node; give this one its own --name or --state",
		db->folder);
}

int tfs_db_open(struct tfs_loop *loop, struct tfs_events *events, const char *folder,
		struct tfs_db **out, struct tfs_why *why)
{
	struct tfs_db *db = tfs_alloc(sizeof(*db));

	db->loop = loop;
	db->events = events;
	db->folder = tfs_strdup(folder);
	db->worker = tfs_workers_create(loop, 1);

	int err = lock_folder(db, why);

	if (!err)
		err = check_and_open(db, why);
	if (err)
		tfs_db_close(db);
	else
		*out = db;
	return err;
}

void tfs_db_close(struct tfs_db *db)
{
	if (!db)
		return;
	tfs_db_flush(db);
	tfs_loop_stop_timer(db->loop, &db->idle);
	tfs_workers_destroy(db->worker);
	close_environment(db);
	if (db->lock_fd >= 0)
		close(db->lock_fd);
	free(db->folder);
	free(db);
}
