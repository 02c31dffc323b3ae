/* The state folder. The records in hex are format 1, which later releases must go on reading. */
#include <lmdb.h>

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

static void damaged_record_is_reported(void **state)
{
	struct folder *folder = *state;
	struct tfs_history history = { 0 };

	plant(folder, "incarnations", unit_bytes("01234567"), "02000000 61");
	assert_int_equal(tfs_history_load(&history, folder->db, &folder->why), -EUCLEAN);
	assert_contains(folder->why.text, folder->path);
	tfs_history_finish(&history);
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
		store_test(damaged_record_is_reported),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
