/* Joining, finding and describing the runs of a transfer. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "transport/verbs/layout.h"

#define TOTAL 1280

/* Two neighbours in one region, a neighbour in the next region, and one that lies apart. */
static int make_layout(void **state)
{
	static const struct tfs_run runs[] = {
		{ .address = 0x1000, .size = 256, .keys = { [3] = 1 } },
		{ .address = 0x1100, .size = 512, .keys = { [3] = 1 } },
		{ .address = 0x1300, .size = 256, .keys = { [3] = 2 } },
		{ .address = 0x9000, .size = 256, .keys = { [3] = 2 } },
	};
	static struct tfs_layout layout;

	for (size_t i = 0; i < TFS_COUNT(runs); i++)
		tfs_layout_add(&layout, &runs[i]);
	*state = &layout;
	return 0;
}

static int free_layout(void **state)
{
	tfs_layout_finish(*state);
	return 0;
}

static void only_neighbours_in_one_region_join(void **state)
{
	const struct tfs_layout *layout = *state;

	assert_int_equal(layout->count, 3);
	assert_int_equal(layout->size, TOTAL);
	assert_int_equal(tfs_layout_find(layout, 767)->address, 0x1000);
	assert_int_equal(tfs_layout_find(layout, 768)->address, 0x1300);
	assert_int_equal(tfs_layout_find(layout, TOTAL - 1)->address, 0x9000);
}

static void spans_start_and_end_inside_runs(void **state)
{
	struct iovec spans[3];

	assert_int_equal(tfs_layout_spans(*state, 760, 270, spans), 3);
	assert_int_equal((uintptr_t)spans[0].iov_base, 0x1000 + 760);
	assert_int_equal(spans[0].iov_len, 8);
	assert_int_equal((uintptr_t)spans[2].iov_base, 0x9000);
	assert_int_equal(spans[2].iov_len, 6);
}

static bool is_accepted(const struct tfs_layout *layout, uint64_t size)
{
	struct tfs_layout read = { 0 };
	struct tfs_buf buf = { 0 };

	tfs_put_layout(&buf, layout, TFS_NIC(3));
	struct tfs_reader reader = tfs_reader_of(tfs_buf_bytes(&buf));

	tfs_get_layout(&reader, TFS_NIC(3), size, &read);
	if (!reader.failed)
		assert_memory_equal(read.runs, layout->runs, layout->count * sizeof(*read.runs));
	tfs_layout_finish(&read);
	tfs_buf_finish(&buf);
	return !reader.failed;
}

static void description_must_cover_exactly_the_transfer(void **state)
{
	struct tfs_run wraps = { .address = UINT64_MAX - 10, .size = TOTAL }, empty = { 0 };

	assert_true(is_accepted(*state, TOTAL));
	assert_false(is_accepted(*state, TOTAL - 1));
	assert_false(is_accepted(*state, TOTAL + 1));
	assert_false(is_accepted(&(struct tfs_layout){ &wraps, 1 }, TOTAL));
	assert_false(is_accepted(&(struct tfs_layout){ &empty, 1 }, 0));
}

int main(void)
{
	static const struct CMUnitTest cases[] = {
		cmocka_unit_test(only_neighbours_in_one_region_join),
		cmocka_unit_test(spans_start_and_end_inside_runs),
		cmocka_unit_test(description_must_cover_exactly_the_transfer),
	};

	return cmocka_run_group_tests(cases, make_layout, free_layout);
}
