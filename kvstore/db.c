#include "kvstore/db.h"

#include <errno.h>
#include <fcntl.h>
#include <lmdb.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/workers.h"

#define GROUP_MS 50
#define FIRST_MAP_SIZE (64 * TFS_MIB)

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
	MDB_env *env;
	MDB_dbi tables[TFS_DB_TABLES];

	struct group queued;
	struct tfs_timer timer;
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

/* How long the file should be, if it is shorter, and else 0. */
static off_t missing_length(MDB_env *env, int *fd)
{
	MDB_envinfo info;
	MDB_stat pages;
	struct stat file;

	if (mdb_env_info(env, &info) || mdb_env_stat(env, &pages) || mdb_env_get_fd(env, fd) ||
	    fstat(*fd, &file))
		return 0;

	off_t length = (off_t)((info.me_last_pgno + 1) * pages.ms_psize);

	return file.st_size < length ? length : 0;
}

/* LMDB leaves its last pages unwritten if they are free, which would look like a cut file. */
static int pad(MDB_env *env)
{
	int fd;
	off_t length = missing_length(env, &fd);

	return length && ftruncate(fd, length) ? errno : 0;
}

static void run_commit(struct tfs_job *job)
{
	struct tfs_db *db = tfs_container_of(job, struct tfs_db, job);
	int result;

	while ((result = apply_group(db)) == MDB_MAP_FULL && !(result = grow_map(db->env)))
		continue;
	if (!result)
		result = pad(db->env);
	db->result = !result && db->committing.needs_sync ? mdb_env_sync(db->env, 1) : result;
}

static void commit(struct tfs_timer *timer);

static void schedule(struct tfs_db *db)
{
	if (db->queued.changes.size && !db->is_committing && !tfs_timer_is_running(&db->timer))
		tfs_loop_after(db->loop, &db->timer, GROUP_MS, commit);
}

/* Tensors live in memory, so a failing disk costs the record and not the exchange. */
static void finish_commit(struct tfs_job *job)
{
	struct tfs_db *db = tfs_container_of(job, struct tfs_db, job);

	if (db->result)
		tfs_event(
			db->events, "error",
			"cannot write the state in %s: %s; a restart will not know all that it lost",
			db->folder, mdb_strerror(db->result));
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
	return tfs_fail(
		why, result > 0 ? -result : -EUCLEAN,
		"cannot use the state in %s: %s; give --state another folder, or remove this one",
		db->folder, mdb_strerror(result));
}

int tfs_db_each(struct tfs_db *db, enum tfs_db_table table, tfs_record_fn *visit, void *context,
		struct tfs_why *why)
{
	MDB_txn *txn;
	MDB_cursor *cursor = NULL;
	MDB_val key, value;

	tfs_db_flush(db);

	int result = mdb_txn_begin(db->env, NULL, MDB_RDONLY, &txn);

	if (result)
		return fail_to_read(db, result, why);
	result = mdb_cursor_open(txn, db->tables[table], &cursor);
	while (!result && !(result = mdb_cursor_get(cursor, &key, &value, MDB_NEXT)))
		if (!visit(context, from_val(key), from_val(value)))
			result = MDB_CORRUPTED;
	mdb_cursor_close(cursor);
	mdb_txn_abort(txn);
	return result == MDB_NOTFOUND ? 0 : fail_to_read(db, result, why);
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

static int open_tables(struct tfs_db *db, struct tfs_why *why)
{
	MDB_txn *txn;
	uint32_t format = 0;
	int result = mdb_txn_begin(db->env, NULL, 0, &txn);

	if (result)
		return fail_to_read(db, result, why);
	result = settle_format(txn, &format);
	for (size_t i = 0; i < TFS_DB_TABLES && !result; i++)
		result = mdb_dbi_open(txn, table_names[i], MDB_CREATE, &db->tables[i]);
	if (result || format != TFS_DB_FORMAT)
		mdb_txn_abort(txn);
	else
		result = mdb_txn_commit(txn);
	if (!result && format != TFS_DB_FORMAT)
		return tfs_fail(
			why, -EPROTONOSUPPORT,
			"the state in %s has format %u, and this release reads format %d; upgrade tensorfs, or give --state another folder",
			db->folder, format, TFS_DB_FORMAT);
	return result ? fail_to_read(db, result, why) : 0;
}

static int open_environment(struct tfs_db *db, struct tfs_why *why)
{
	int fd, result = mdb_env_create(&db->env);

	if (!result)
		result = mdb_env_set_maxdbs(db->env, 16);
	if (!result)
		result = mdb_env_set_mapsize(db->env, FIRST_MAP_SIZE);
	if (!result)
		result = mdb_env_open(db->env, db->folder, MDB_NOSYNC | MDB_NOTLS, 0600);
	/* LMDB itself would die of SIGBUS on reading past the end. */
	if (!result && missing_length(db->env, &fd))
		result = MDB_CORRUPTED;
	return result ? fail_to_read(db, result, why) : open_tables(db, why);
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
		err = open_environment(db, why);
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
	tfs_workers_destroy(db->worker);
	if (db->env)
		mdb_env_close(db->env);
	if (db->lock_fd >= 0)
		close(db->lock_fd);
	free(db->folder);
	free(db);
}
