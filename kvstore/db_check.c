/*
 * LMDB trusts its file: a zeroed page fails an assertion or is followed to a wild address, and a
 * page past the end of the file raises SIGBUS. So a child process does the reading.
 */
#include "kvstore/db_check.h"

#include <errno.h>
#include <fcntl.h>
#include <lmdb.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/util.h"

/* LMDB's own two tables, and the pages that come before all others. */
#define FREE_PAGES 0
#define CATALOG 1
#define META_PAGES 2

#define TABLES_MAX 16

struct check {
	MDB_txn *txn;
	size_t page_count;
	size_t pages_found; /* in a table, or listed as free */
};

typedef int check_fn(struct check *check, MDB_val key, MDB_val value);

/* A table is whole if its keys rise, and are as many as its header says. */
static int check_table(struct check *check, MDB_dbi table, check_fn *check_record)
{
	MDB_cursor *cursor = NULL;
	MDB_val key, value, last = { 0 };
	MDB_stat header = { 0 };
	size_t count = 0;
	int result = mdb_stat(check->txn, table, &header);

	check->pages_found +=
		header.ms_branch_pages + header.ms_leaf_pages + header.ms_overflow_pages;
	if (!result)
		result = mdb_cursor_open(check->txn, table, &cursor);
	while (!result && !(result = mdb_cursor_get(cursor, &key, &value, MDB_NEXT))) {
		if (!key.mv_size || (count++ && mdb_cmp(check->txn, table, &last, &key) >= 0))
			result = MDB_CORRUPTED;
		else
			result = check_record(check, key, value);
		last = key;
	}
	mdb_cursor_close(cursor);
	if (result != MDB_NOTFOUND)
		return result;
	return count == header.ms_entries ? 0 : MDB_CORRUPTED;
}

/* A large value has pages of its own, which may have been cut off. */
static int check_value(struct check *check, MDB_val key, MDB_val value)
{
	if (value.mv_size)
		(void)((volatile const char *)value.mv_data)[value.mv_size - 1];
	return 0;
}

static int check_named_table(struct check *check, MDB_val key, MDB_val value)
{
	char name[256] = "";
	MDB_dbi table;

	memcpy(name, key.mv_data, tfs_min(key.mv_size, sizeof(name) - 1));
	if (mdb_dbi_open(check->txn, name, 0, &table))
		return MDB_CORRUPTED;
	return check_table(check, table, check_value);
}

/* A count, and that many page numbers. Only a later commit would read them. */
static int check_free_pages(struct check *check, MDB_val key, MDB_val value)
{
	size_t count, page;

	memcpy(&count, value.mv_data, sizeof(count));
	if (count >= value.mv_size / sizeof(page))
		return MDB_CORRUPTED;
	for (size_t i = 1; i <= count; i++) {
		memcpy(&page, (char *)value.mv_data + i * sizeof(page), sizeof(page));
		if (page < META_PAGES || page >= check->page_count)
			return MDB_CORRUPTED;
	}
	check->pages_found += count;
	return 0;
}

static int check_pages(MDB_env *env)
{
	struct check check = { .pages_found = META_PAGES };
	MDB_envinfo info;
	MDB_stat header;
	struct stat file;
	int fd;

	if (mdb_env_info(env, &info) || mdb_env_stat(env, &header) || mdb_env_get_fd(env, &fd) ||
	    fstat(fd, &file))
		return EIO;
	check.page_count = info.me_last_pgno + 1;
	/* The rest of a page that was cut would read as zeros. */
	if (file.st_size % header.ms_psize &&
	    (size_t)file.st_size < check.page_count * header.ms_psize)
		return MDB_CORRUPTED;

	int result = mdb_txn_begin(env, NULL, MDB_RDONLY, &check.txn);

	if (!result)
		result = check_table(&check, CATALOG, check_named_table);
	if (!result)
		result = check_table(&check, FREE_PAGES, check_free_pages);
	return !result && check.pages_found > check.page_count ? MDB_CORRUPTED : result;
}

/* Ends the child with no verdict, and with no core file. */
static void give_up(int signal)
{
	_exit(1);
}

static _Noreturn void run_child(const char *folder, int verdict_fd)
{
	static const int faults[] = { SIGSEGV, SIGBUS, SIGABRT, SIGFPE };
	MDB_env *env;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (size_t i = 0; i < TFS_COUNT(faults); i++)
		signal(faults[i], give_up);
	dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);

	int result = mdb_env_create(&env);

	if (!result)
		result = mdb_env_set_maxdbs(env, TABLES_MAX);
	if (!result)
		result = mdb_env_open(env, folder, MDB_RDONLY | MDB_NOLOCK, 0);
	if (!result)
		result = check_pages(env);
	_exit(write(verdict_fd, &result, sizeof(result)) < 0);
}

/* The verdict comes by a pipe, since a process that inherits an ignored SIGCHLD gets no status. */
int tfs_db_check(const char *folder)
{
	int ends[2], result;

	if (pipe2(ends, O_CLOEXEC))
		return errno;

	pid_t child = fork();

	if (!child)
		run_child(folder, ends[1]);
	result = child < 0 ? errno : 0;
	close(ends[1]);
	if (!result && TEMP_FAILURE_RETRY(read(ends[0], &result, sizeof(result))) != sizeof(result))
		result = MDB_CORRUPTED;
	close(ends[0]);
	if (child > 0)
		(void)TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
	return result;
}
