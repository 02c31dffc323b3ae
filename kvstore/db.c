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

static const char *const table_names[TFS_STORE_TABLES] = { "keys", "steps", "topology",
							   "incarnations" };

struct group {
	struct tfs_buf changes;
	bool needs_sync;
};

struct tfs_store {
	struct tfs_loop *loop;
	struct tfs_events *events;
	char *folder;
	int lock_fd;
	MDB_env *env;
	MDB_dbi tables[TFS_STORE_TABLES];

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

static int apply_change(struct tfs_store *store, MDB_txn *txn, struct tfs_reader *changes)
{
	enum change change = tfs_get_u8(changes);
	MDB_dbi table = store->tables[tfs_get_u8(changes)];
	MDB_val key = to_val(tfs_get_bytes(changes)), value = to_val(tfs_get_bytes(changes));
	int result;

	if (change == PUT)
		return mdb_put(txn, table, &key, &value, 0);
	result = change == CLEAR ? mdb_drop(txn, table, 0) : mdb_del(txn, table, &key, NULL);
	return result == MDB_NOTFOUND ? 0 : result;
}

static int apply_group(struct tfs_store *store)
{
	struct tfs_reader changes = tfs_reader_of(tfs_buf_bytes(&store->committing.changes));
	MDB_txn *txn;
	int result = mdb_txn_begin(store->env, NULL, 0, &txn);

	if (result)
		return result;
	while (changes.left && !result)
		result = apply_change(store, txn, &changes);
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
	struct tfs_store *store = tfs_container_of(job, struct tfs_store, job);
	int result;

	while ((result = apply_group(store)) == MDB_MAP_FULL && !(result = grow_map(store->env)))
		continue;
	if (!result)
		result = pad(store->env);
	store->result =
		!result && store->committing.needs_sync ? mdb_env_sync(store->env, 1) : result;
}

static void commit(struct tfs_timer *timer);

static void schedule(struct tfs_store *store)
{
	if (store->queued.changes.size && !store->is_committing &&
	    !tfs_timer_is_running(&store->timer))
		tfs_loop_after(store->loop, &store->timer, GROUP_MS, commit);
}

/* Tensors live in memory, so a failing disk costs the record and not the exchange. */
static void finish_commit(struct tfs_job *job)
{
	struct tfs_store *store = tfs_container_of(job, struct tfs_store, job);

	if (store->result)
		tfs_event(
			store->events, "error",
			"cannot write the state in %s: %s; a restart will not know all that it lost",
			store->folder, mdb_strerror(store->result));
	tfs_buf_finish(&store->committing.changes);
	store->is_committing = false;
	schedule(store);
}

static void commit(struct tfs_timer *timer)
{
	struct tfs_store *store = tfs_container_of(timer, struct tfs_store, timer);

	store->committing = store->queued;
	store->queued = (struct group){ 0 };
	store->is_committing = true;
	tfs_workers_submit(store->worker, &store->job, run_commit, finish_commit);
}

void tfs_store_flush(struct tfs_store *store)
{
	tfs_workers_drain(store->worker);
	while (store->queued.changes.size) {
		tfs_loop_stop_timer(store->loop, &store->timer);
		commit(&store->timer);
		tfs_workers_drain(store->worker);
	}
}

static void enqueue(struct tfs_store *store, enum change change, enum tfs_store_table table,
		    struct tfs_bytes key, struct tfs_bytes value)
{
	tfs_put_u8(&store->queued.changes, (uint8_t)change);
	tfs_put_u8(&store->queued.changes, (uint8_t)table);
	tfs_put_bytes(&store->queued.changes, key);
	tfs_put_bytes(&store->queued.changes, value);
	store->queued.needs_sync |= table >= TFS_TOPOLOGY;
	schedule(store);
}

void tfs_store_put(struct tfs_store *store, enum tfs_store_table table, struct tfs_bytes key,
		   struct tfs_bytes value)
{
	enqueue(store, PUT, table, key, value);
}

void tfs_store_delete(struct tfs_store *store, enum tfs_store_table table, struct tfs_bytes key)
{
	enqueue(store, DELETE, table, key, (struct tfs_bytes){ 0 });
}

void tfs_store_clear(struct tfs_store *store, enum tfs_store_table table)
{
	enqueue(store, CLEAR, table, (struct tfs_bytes){ 0 }, (struct tfs_bytes){ 0 });
}

static int fail_to_read(const struct tfs_store *store, int result, struct tfs_why *why)
{
	return tfs_fail(
		why, result > 0 ? -result : -EUCLEAN,
		"cannot use the state in %s: %s; give --state another folder, or remove this one",
		store->folder, mdb_strerror(result));
}

int tfs_store_each(struct tfs_store *store, enum tfs_store_table table, tfs_record_fn *visit,
		   void *context, struct tfs_why *why)
{
	MDB_txn *txn;
	MDB_cursor *cursor = NULL;
	MDB_val key, value;

	tfs_store_flush(store);

	int result = mdb_txn_begin(store->env, NULL, MDB_RDONLY, &txn);

	if (result)
		return fail_to_read(store, result, why);
	result = mdb_cursor_open(txn, store->tables[table], &cursor);
	while (!result && !(result = mdb_cursor_get(cursor, &key, &value, MDB_NEXT)))
		if (!visit(context, from_val(key), from_val(value)))
			result = MDB_CORRUPTED;
	mdb_cursor_close(cursor);
	mdb_txn_abort(txn);
	return result == MDB_NOTFOUND ? 0 : fail_to_read(store, result, why);
}

/* Reads the format, and writes this one into a new environment. */
static int settle_format(MDB_txn *txn, uint32_t *format)
{
	uint8_t current[4] = { TFS_STORE_FORMAT };
	MDB_val key = { strlen("format"), "format" }, value = { sizeof(current), current };
	MDB_dbi meta;
	int result = mdb_dbi_open(txn, "meta", MDB_CREATE, &meta);

	if (!result)
		result = mdb_put(txn, meta, &key, &value, MDB_NOOVERWRITE);

	struct tfs_reader reader = tfs_reader_of(from_val(value));

	*format = tfs_get_u32(&reader);
	return result == MDB_KEYEXIST ? 0 : result;
}

static int open_tables(struct tfs_store *store, struct tfs_why *why)
{
	MDB_txn *txn;
	uint32_t format = 0;
	int result = mdb_txn_begin(store->env, NULL, 0, &txn);

	if (result)
		return fail_to_read(store, result, why);
	result = settle_format(txn, &format);
	for (size_t i = 0; i < TFS_STORE_TABLES && !result; i++)
		result = mdb_dbi_open(txn, table_names[i], MDB_CREATE, &store->tables[i]);
	if (result || format != TFS_STORE_FORMAT)
		mdb_txn_abort(txn);
	else
		result = mdb_txn_commit(txn);
	if (!result && format != TFS_STORE_FORMAT)
		return tfs_fail(
			why, -EPROTONOSUPPORT,
			"the state in %s has format %u, and this release reads format %d; upgrade tensorfs, or give --state another folder",
			store->folder, format, TFS_STORE_FORMAT);
	return result ? fail_to_read(store, result, why) : 0;
}

static int open_environment(struct tfs_store *store, struct tfs_why *why)
{
	int fd, result = mdb_env_create(&store->env);

	if (!result)
		result = mdb_env_set_maxdbs(store->env, 16);
	if (!result)
		result = mdb_env_set_mapsize(store->env, FIRST_MAP_SIZE);
	if (!result)
		result = mdb_env_open(store->env, store->folder, MDB_NOSYNC | MDB_NOTLS, 0600);
	/* LMDB itself would die of SIGBUS on reading past the end. */
	if (!result && missing_length(store->env, &fd))
		result = MDB_CORRUPTED;
	return result ? fail_to_read(store, result, why) : open_tables(store, why);
}

static int lock_folder(struct tfs_store *store, struct tfs_why *why)
{
	store->lock_fd = open(store->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (store->lock_fd < 0)
		return tfs_fail_errno(why, "cannot open the state folder %s", store->folder);
	if (!flock(store->lock_fd, LOCK_EX | LOCK_NB))
		return 0;
	if (errno != EWOULDBLOCK)
		return tfs_fail_errno(
			why, "cannot lock the state folder %s, which must be on a local disk",
			store->folder);
	return tfs_fail(
		why, -EBUSY,
		"the state folder %s is in use by another node; give this one its own --name or --state",
		store->folder);
}

int tfs_store_open(struct tfs_loop *loop, struct tfs_events *events, const char *folder,
		   struct tfs_store **out, struct tfs_why *why)
{
	struct tfs_store *store = tfs_alloc(sizeof(*store));

	store->loop = loop;
	store->events = events;
	store->folder = tfs_strdup(folder);
	store->worker = tfs_workers_create(loop, 1);

	int err = lock_folder(store, why);

	if (!err)
		err = open_environment(store, why);
	if (err)
		tfs_store_close(store);
	else
		*out = store;
	return err;
}

void tfs_store_close(struct tfs_store *store)
{
	if (!store)
		return;
	tfs_store_flush(store);
	tfs_workers_destroy(store->worker);
	if (store->env)
		mdb_env_close(store->env);
	if (store->lock_fd >= 0)
		close(store->lock_fd);
	free(store->folder);
	free(store);
}
