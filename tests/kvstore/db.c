/* The state folder. The records in hex are format 1, which later releases must go on reading. */
#include <fcntl.h>
#include <lmdb.h>
#include <unistd.h>

#include "cluster/history.h"
#include "fs/rendezvous/record.h"
#include "tests/fixtures/folder.h"

static int setup(void **state)
{
	*state = folder_create();
	return 0;
}

static int teardown(void **state)
{
	folder_destroy(*state);
	return 0;
}

#define store_test(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

/* Behind the store's back, as another release would. Returns what opening it then gives. */
static int plant(struct folder *folder, const char *table, struct tfs_bytes key, const char *hex)
{
	struct tfs_buf value = { 0 };
	MDB_env *env;
	MDB_txn *txn;
	MDB_dbi dbi;

	folder_close(folder);
	unit_put_hex(&value, hex);
	assert_int_equal(mdb_env_create(&env), 0);
	assert_int_equal(mdb_env_set_maxdbs(env, 8), 0);
	assert_int_equal(mdb_env_open(env, folder->path, MDB_NOSYNC, 0600), 0);
	assert_int_equal(mdb_txn_begin(env, NULL, 0, &txn), 0);
	assert_int_equal(mdb_dbi_open(txn, table, 0, &dbi), 0);
	assert_int_equal(mdb_put(txn, dbi, &(MDB_val){ key.size, (void *)key.data },
				 &(MDB_val){ value.size, value.data }, 0),
			 0);
	assert_int_equal(mdb_txn_commit(txn), 0);
	mdb_env_close(env);
	tfs_buf_finish(&value);
	return folder_reopen(folder);
}

static bool collect(void *context, struct tfs_bytes key, struct tfs_bytes value)
{
	tfs_buf_append(context, value.data, value.size);
	return true;
}

/* All the values of a table, end to end. */
static struct tfs_buf contents(struct folder *folder, enum tfs_db_table table)
{
	struct tfs_buf values = { 0 };

	assert_int_equal(tfs_db_each(folder->db, table, collect, &values, &folder->why), 0);
	return values;
}

static void changes_apply_in_order_and_survive_reopening(void **state)
{
	struct folder *folder = *state;

	tfs_db_put(folder->db, TFS_KEYS, unit_bytes("a"), unit_bytes("1"));
	tfs_db_clear(folder->db, TFS_KEYS);
	tfs_db_put(folder->db, TFS_KEYS, unit_bytes("c"), unit_bytes("2"));
	tfs_db_put(folder->db, TFS_KEYS, unit_bytes("b"), unit_bytes("3"));
	tfs_db_put(folder->db, TFS_KEYS, unit_bytes("d"), unit_bytes("4"));
	tfs_db_put(folder->db, TFS_STEPS, unit_bytes("c"), unit_bytes("5"));
	tfs_db_delete(folder->db, TFS_KEYS, unit_bytes("d"));
	tfs_db_delete(folder->db, TFS_KEYS, unit_bytes("absent"));
	assert_int_equal(folder_reopen(folder), 0);

	struct tfs_buf values = contents(folder, TFS_KEYS);

	assert_spelled(tfs_buf_bytes(&values), "33 32");
	assert_int_equal(folder->events.total, 0);
	tfs_buf_finish(&values);
}

static void folder_in_use_is_refused(void **state)
{
	struct folder *folder = *state;
	struct tfs_db *second = NULL;

	assert_int_equal(
		tfs_db_open(folder->loop, &folder->events, folder->path, &second, &folder->why),
		-EBUSY);
	assert_contains(folder->why.text, "--state");
}

static void other_format_is_refused_and_left_alone(void **state)
{
	struct folder *folder = *state;

	assert_int_equal(plant(folder, "meta", unit_bytes("format"), "02000000"), -EPROTONOSUPPORT);
	assert_int_equal(folder_reopen(folder), -EPROTONOSUPPORT);
	assert_contains(folder->why.text, "has format 2");
	assert_int_equal(plant(folder, "meta", unit_bytes("format"), "01000000"), 0);
}

static void format_1_key_decodes(void **state)
{
	struct tfs_key_record record;
	struct tfs_meta meta;

	plant(*state, "keys", unit_bytes("12345678"),
	      "02000000 3700 0300000000000000 02000000 7700 28000000 0900000000000000"
	      "0500000000000000 a4010000 02 0a 01 02 0200000000000000 0300000000000000");

	struct tfs_buf value = contents(*state, TFS_KEYS);

	assert_true(tfs_key_record_decode(tfs_buf_bytes(&value), &record));
	assert_string_equal(record.step, "7");
	assert_string_equal(record.key, "w");
	assert_int_equal(record.generation, 3);
	assert_true(tfs_meta_decode(record.meta, &meta));
	assert_int_equal(meta.owner, 9);
	assert_int_equal(meta.mtime_ns, 5);
	assert_int_equal(meta.space, TENSORFS_GPU(0));
	assert_int_equal(meta.desc.dtype, TENSORFS_BFLOAT16);
	assert_int_equal(meta.desc.flags, TENSORFS_DEAD);
	assert_int_equal(meta.desc.size, 12);
	tfs_buf_finish(&value);
}

static void format_1_step_decodes(void **state)
{
	struct tfs_step_record record;

	plant(*state, "steps", unit_bytes("7"),
	      "0200000000000000 03 04000000 6f6f6d00 03 0100000000000000 e803000000000000"
	      "0000000000000000 0000000000000000 0200000000000000 0500000000000000");

	struct tfs_buf value = contents(*state, TFS_STEPS);

	assert_true(tfs_step_record_decode(tfs_buf_bytes(&value), &record));
	assert_int_equal(record.generation, 2);
	assert_true(record.is_made);
	assert_string_equal(record.abort_reason, "oom");
	assert_int_equal(tfs_step_setting(&record, TFS_SETTING_TIMEOUT_MS, 0), 1000);
	assert_int_equal(tfs_step_setting(&record, TFS_SETTING_SPACE, 99), 99);
	assert_int_equal(tfs_step_setting(&record, TFS_SETTING_TTL_MS, 0), 5);
	tfs_buf_finish(&value);
}

static void format_1_view_decodes(void **state)
{
	struct tfs_view view;

	plant(*state, "topology", unit_bytes("view"),
	      "04000000 00000000 77000000 01000000 57000000 09000000 00000000 02000000"
	      "61000400 0000773a 30000800 00005b3a 3a315d3a 37000105 00000000 00000000"
	      "00000000 00000000 00000000 00000000 00000000 00000000 00000000 00000000"
	      "00000000 00000000 00000014 00000000 00000000 00000000 00000000 00000000"
	      "000000");

	struct tfs_buf value = contents(*state, TFS_TOPOLOGY);
	struct tfs_reader reader = tfs_reader_of(tfs_buf_bytes(&value));

	tfs_view_decode(&reader, &view);
	assert_false(reader.failed || reader.left);
	assert_int_equal(view.number, 4);
	assert_int_equal(tfs_view_lead(&view)->incarnation, 9);
	assert_string_equal(view.members[0].name, "a");
	assert_string_equal(view.members[0].task, "w:0");
	assert_string_equal(view.members[0].address, "[::1]:7");
	tfs_view_finish(&view);
	tfs_buf_finish(&value);
}

static void format_1_incarnation_that_never_ended_has_crashed(void **state)
{
	struct folder *folder = *state;
	struct tfs_history history = { 0 };

	plant(folder, "incarnations", unit_bytes("01234567"),
	      "02000000 6100 0500000000000000 0000000000000000 00 01");
	assert_int_equal(tfs_history_load(&history, folder->db, &folder->why), 0);

	const struct tfs_incarnation *found = tfs_table_first(&history.incarnations);

	assert_int_equal(found->id, UINT64_C(0x3031323334353637));
	assert_string_equal(found->name, "a");
	assert_int_equal(found->started_ns, 5);
	assert_int_equal(found->fate, TFS_CRASHED);
	tfs_history_finish(&history);
}

static const char *path_of(const struct folder *folder, const char *name)
{
	static char path[2 * PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", folder->path, name);
	return path;
}

static struct tfs_buf read_file(const struct folder *folder, const char *name)
{
	int fd = open(path_of(folder, name), O_RDONLY | O_CLOEXEC);

	assert_true(fd >= 0);
	size_t size = (size_t)lseek(fd, 0, SEEK_END);
	struct tfs_buf bytes = { .data = tfs_alloc(size + 1), .size = size, .capacity = size + 1 };

	assert_int_equal(pread(fd, bytes.data, size, 0), size);
	close(fd);
	return bytes;
}

static void assert_same(struct tfs_buf found, struct tfs_bytes expected)
{
	assert_int_equal(found.size, expected.size);
	assert_memory_equal(found.data, expected.data, expected.size);
	tfs_buf_finish(&found);
}

static void damaged_record_sets_the_file_aside(void **state)
{
	struct folder *folder = *state;

	for (uint64_t round = 1; round <= 2; round++) {
		struct tfs_history history = { 0 };

		plant(folder, "incarnations", unit_bytes("01234567"), "02000000 61");
		assert_int_equal(tfs_history_load(&history, folder->db, &folder->why), 0);
		assert_int_equal(tfs_table_count(&history.incarnations), 0);
		assert_int_equal(folder->events.total, round);
		assert_contains(folder->events.lines[round - 1], folder->path);
		tfs_history_finish(&history);
	}
	assert_int_equal(unlink(path_of(folder, "damaged-1.mdb")), 0);
	assert_int_equal(unlink(path_of(folder, "damaged-2.mdb")), 0);
}

/* Leaves branch pages, free pages and a tree of several leaves, in a few commits. */
static void churn(struct folder *folder)
{
	char value[200];

	for (uint32_t round = 0; round < 3; round++) {
		for (uint32_t i = 0; i < 150; i++) {
			struct tfs_bytes key = { &i, sizeof(i) };

			memset(value, (int)(i % 250 + 1), sizeof(value));
			if ((i + round) % 3)
				tfs_db_put(folder->db, TFS_KEYS, key,
					   (struct tfs_bytes){ value, sizeof(value) });
			else
				tfs_db_delete(folder->db, TFS_KEYS, key);
		}
		tfs_db_flush(folder->db);
	}
}

/* With `file` as the state, either all is there or the file is set aside as it was. Says which. */
static bool is_set_aside(struct folder *folder, struct tfs_bytes file, struct tfs_bytes keys)
{
	uint64_t events = folder->events.total;

	folder_close(folder);

	int fd = open(path_of(folder, "data.mdb"), O_WRONLY | O_TRUNC | O_CLOEXEC);

	assert_int_equal(write(fd, file.data, file.size), file.size);
	close(fd);
	assert_int_equal(folder_reopen(folder), 0);

	bool is_damaged = folder->events.total > events;

	if (is_damaged) {
		assert_same(read_file(folder, "damaged-1.mdb"), file);
		assert_int_equal(unlink(path_of(folder, "damaged-1.mdb")), 0);
		churn(folder);
	}
	assert_same(contents(folder, TFS_KEYS), keys);
	churn(folder);
	assert_same(contents(folder, TFS_KEYS), keys);
	assert_int_equal(folder->events.total, events + is_damaged);
	return is_damaged;
}

#define FORMAT_VERSION_OFFSET 20 /* in LMDB's first page */

static void no_zeroed_page_and_no_cut_keeps_the_folder_from_opening(void **state)
{
	struct folder *folder = *state;
	size_t page = (size_t)sysconf(_SC_PAGESIZE), zeroed = 0, cut = 0;

	churn(folder);

	struct tfs_buf keys = contents(folder, TFS_KEYS), whole = read_file(folder, "data.mdb");

	assert_false(is_set_aside(folder, tfs_buf_bytes(&whole), tfs_buf_bytes(&keys)));
	whole.data[FORMAT_VERSION_OFFSET] ^= 2;
	assert_true(is_set_aside(folder, tfs_buf_bytes(&whole), tfs_buf_bytes(&keys)));
	whole.data[FORMAT_VERSION_OFFSET] ^= 2;
	for (size_t at = 0; at < whole.size; at += page) {
		uint8_t *bytes = tfs_memdup(whole.data, whole.size);

		memset(bytes + at, 0, page);
		zeroed += is_set_aside(folder, (struct tfs_bytes){ bytes, whole.size },
				       tfs_buf_bytes(&keys));
		cut += is_set_aside(folder, (struct tfs_bytes){ whole.data, at ? at : page / 2 },
				    tfs_buf_bytes(&keys));
		free(bytes);
	}
	assert_true(is_set_aside(folder, (struct tfs_bytes){ whole.data, whole.size - 100 },
				 tfs_buf_bytes(&keys)));
	assert_in_range(zeroed, keys.size / page, whole.size / page - 1); /* some pages are free */
	assert_true(cut >= zeroed);
	tfs_buf_finish(&whole);
	tfs_buf_finish(&keys);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		store_test(changes_apply_in_order_and_survive_reopening),
		store_test(folder_in_use_is_refused),
		store_test(other_format_is_refused_and_left_alone),
		store_test(format_1_key_decodes),
		store_test(format_1_step_decodes),
		store_test(format_1_view_decodes),
		store_test(format_1_incarnation_that_never_ended_has_crashed),
		store_test(damaged_record_sets_the_file_aside),
		store_test(no_zeroed_page_and_no_cut_keeps_the_folder_from_opening),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
