/* The memory of small records. */
#include "common/slab.h"
#include "tests/fixtures/unit.h"

#define RECORDS 20000

struct record {
	uint8_t *bytes;
	size_t size;
};

static void make(struct record *record, size_t size, uint8_t mark)
{
	*record = (struct record){ tfs_slab_alloc(size), size };
	assert_int_equal((uintptr_t)record->bytes % _Alignof(max_align_t), 0);
	assert_true(tfs_is_zero(record->bytes, size));
	memset(record->bytes, mark, size);
}

static void check_and_free(struct record *record, uint8_t mark)
{
	uint8_t expected[TFS_SLAB_RECORD_MAX];

	assert_memory_equal(record->bytes, memset(expected, mark, record->size), record->size);
	tfs_slab_free(record->bytes);
	record->bytes = NULL;
}

/* Enough of the largest size that more slabs become empty than are kept. */
static void records_come_zeroed_and_never_overlap(void **state)
{
	static const size_t sizes[] = {
		1, 16, 17, 200, 1000, TFS_SLAB_RECORD_MAX, TFS_SLAB_RECORD_MAX
	};
	static struct record records[RECORDS];
	uint64_t random = 1;

	for (size_t turn = 0; turn < 5 * (size_t)RECORDS; turn++) {
		size_t i = turn < RECORDS ? turn : unit_random(&random, RECORDS);

		if (records[i].bytes)
			check_and_free(&records[i], (uint8_t)(i | 1));
		else
			make(&records[i], sizes[unit_random(&random, TFS_COUNT(sizes))],
			     (uint8_t)(i | 1));
	}
	for (size_t i = 0; i < RECORDS; i++)
		if (records[i].bytes)
			check_and_free(&records[i], (uint8_t)(i | 1));
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(
		records_come_zeroed_and_never_overlap) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
