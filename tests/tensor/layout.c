#include "tensor/layout.h"
#include "tensor/desc.h"
#include "tests/fixtures/unit.h"

#define SLICE(start, stop, step)                  \
	{                                         \
		start, stop, step, TENSORFS_SLICE \
	}
#define AT(position)                                \
	{                                           \
		position, .kind = TENSORFS_POSITION \
	}
#define REST                              \
	{                                 \
		.kind = TENSORFS_ELLIPSIS \
	}
#define NEW                               \
	{                                 \
		.kind = TENSORFS_NEW_AXIS \
	}
#define INDEX(...)                                      \
	(const struct tensorfs_range[]){ __VA_ARGS__ }, \
		TFS_COUNT(((const struct tensorfs_range[]){ __VA_ARGS__ }))

static const char letters[] = "abcdefghijklmnopqrstuvwx";
static const struct tensorfs_desc whole = { 24, TENSORFS_UINT8, 3, 0, { 2, 3, 4 } };
static struct tensorfs_desc part;
static struct tfs_layout layout;
static struct tfs_why why;

static const char *gathered(void)
{
	static char text[sizeof(letters)];

	memset(text, 0, sizeof(text));
	tfs_layout_gather(&layout, letters, text);
	return text;
}

static const char *selected(const struct tensorfs_range *ranges, size_t count)
{
	int err = tfs_layout_select(&whole, ranges, count, &part, &layout, &why);

	return err ? why.text : gathered();
}

static void index_selects_as_numpy_does(void **state)
{
	assert_string_equal(selected(INDEX(AT(-1), AT(0))), "mnop");
	assert_string_equal(selected(INDEX(REST, AT(1))), "bfjnrv");
	assert_string_equal(selected(INDEX(AT(0), SLICE(-2, 99, 1), SLICE(3, -99, -2))), "hflj");
	assert_string_equal(selected(INDEX(SLICE(INT64_MAX, INT64_MIN, INT64_MIN), AT(2))), "uvwx");
	assert_string_equal(selected(INDEX(SLICE(INT64_MIN, INT64_MAX, INT64_MAX), AT(2))), "ijkl");
	assert_string_equal(selected(INDEX(NEW, AT(1), SLICE(2, 1, 1), NEW)), "");
	assert_memory_equal(part.shape, ((uint64_t[]){ 1, 0, 1, 4 }), 4 * sizeof(uint64_t));
	assert_int_equal(part.rank, 4);
	assert_int_equal(part.size, 0);
}

static void bad_index_says_why(void **state)
{
	assert_contains(selected(INDEX(AT(2))), "outside");
	assert_contains(selected(INDEX(AT(INT64_MIN))), "outside");
	assert_contains(selected(INDEX(SLICE(0, 1, 0))), "step is 0");
	assert_contains(selected(INDEX(REST, REST)), "ellipsis");
	assert_contains(selected(INDEX(AT(0), AT(0), AT(0), AT(0))), "more dimensions");
	assert_contains(selected(INDEX({ .kind = TENSORFS_NEW_AXIS + 1 })), "unknown kind");
}

static void neighbours_merge_into_long_runs(void **state)
{
	selected(INDEX(SLICE(1, 2, 1)));
	assert_true(layout.rank == 0 && layout.run == 12 && layout.offset == 12);
	selected(INDEX(REST, SLICE(1, 3, 1)));
	assert_true(layout.rank == 1 && layout.run == 2 && layout.axes[0].count == 6);
}

static void picks_are_gathered_and_scattered_in_their_order(void **state)
{
	char cache[] = "........................";
	int64_t start, end;

	tfs_layout_init(&layout, &whole, NULL);
	layout.axes[1] = (struct tfs_axis){ 2, 4, (const int64_t[]){ 2, 1 } };
	tfs_layout_simplify(&layout);
	assert_string_equal(gathered(), "ijklefghuvwxqrst");
	tfs_layout_scatter(&layout, cache, letters);
	assert_string_equal(cache, "....efghabcd....mnopijkl");
	assert_true(tfs_layout_span(&layout, &start, &end) && start == 4 && end == 24);
}

static bool is_gapless(int64_t first, int64_t second, int64_t third)
{
	tfs_layout_init(&layout, &whole, (const int64_t[]){ first, second, third });
	tfs_layout_simplify(&layout);
	return tfs_layout_is_gapless(&layout);
}

static void only_transposes_and_reversals_are_gapless(void **state)
{
	assert_true(is_gapless(12, 4, 1));
	assert_true(is_gapless(1, 2, 6));
	assert_true(is_gapless(-12, 1, -3));
	assert_false(is_gapless(1, 2, 7));
	assert_false(is_gapless(0, 4, 1));
	assert_false(is_gapless(1, 5, 4)); /* spans 24 bytes, but some twice */
}

static void span_refuses_what_overflows_or_is_empty(void **state)
{
	const struct tfs_layout unsound[] = {
		{ 0, 0 },
		{ INT64_MAX, 1 },
		{ 0, 1, 1, { { 0, 1 } } },
		{ 0, 1, 1, { { 3, INT64_MAX } } },
		{ 0, 1, 2, { { 2, INT64_MIN }, { 2, -1 } } },
		{ 0, 4, 2, { { UINT64_C(1) << 32, 0 }, { UINT64_C(1) << 32, 0 } } },
	};
	int64_t start, end;

	for (size_t i = 0; i < TFS_COUNT(unsound); i++)
		assert_false(tfs_layout_span(&unsound[i], &start, &end));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(index_selects_as_numpy_does),
		cmocka_unit_test(bad_index_says_why),
		cmocka_unit_test(neighbours_merge_into_long_runs),
		cmocka_unit_test(picks_are_gathered_and_scattered_in_their_order),
		cmocka_unit_test(only_transposes_and_reversals_are_gapless),
		cmocka_unit_test(span_refuses_what_overflows_or_is_empty),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
