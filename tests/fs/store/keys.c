/* The names of plain keys and steps, in the library and as paths. */
#include "tests/harness/harness.h"

static void any_key_is_listed_under_a_name_that_opens(void **state)
{
	static const char *const names[][2] = {
		{ "layers//w", "layers%2F%2Fw" },
		{ "layers/", "layers%2F" },
		{ "/", "%2F" },
		{ ".hidden", ".hidden" },
		{ ".abort", "%2Eabort" },
		{ ".", "%2E" },
		{ "..", "%2E." },
		{ "100%", "100%" },
		{ "a%20b", "a%20b" },
		{ "a%2Fb", "a%252Fb" },
		{ "two words\n\xff", "two words\n\xff" },
		{ "not;an;edge", "not;an;edge" },
	};
	struct cluster nodes = cluster_pair("");
	struct tensorfs *fs = client_connect(nodes.a);

	for (size_t i = 0; i < COUNT_OF(names); i++) {
		assert_ok(put_text(fs, format("%zu", i), names[i][0], names[i][0]));
		assert_string_equal(listing(at(nodes.b, "%zu", i)), names[i][1]);
		assert_file_text(at(nodes.b, "%zu/%s", i, names[i][1]), names[i][0]);
	}
}

static void escapes_in_a_path_reach_the_library_decoded(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);

	write_text(at(a, "1/%s", "a%2Fb%2Ec%25d%41"), "decoded");
	assert_string_equal(view_text(fs, "1", "a/b.c%d%41"), "decoded");
}

static void escaped_path_waits(void **state)
{
	struct node *a = node_alone("");
	struct child *reader = waiter_start(a, "1/layers%2Fw");

	assert_ok(put_text(client_connect(a), "1", "layers/w", "weights"));
	assert_string_equal(reader_text(reader), "weights");
}

static void key_may_be_as_long_as_the_limit_and_no_longer(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *fs = client_connect(nodes.a);
	const char *longest = repeated('k', TENSORFS_KEY_MAX);
	const char *too_long = repeated('k', TENSORFS_KEY_MAX + 1);

	assert_status(put_text(fs, "1", too_long, "x"), -ENAMETOOLONG);
	assert_status(try_view(fs, "1", too_long, NULL), -ENAMETOOLONG);
	assert_int_equal(write_error(at(nodes.a, "1/%s", too_long), 1), ENAMETOOLONG);
	assert_settles(nodes.a, 0);
	assert_ok(put_text(fs, "1", longest, "fits"));
	assert_string_equal(view_text(client_connect(nodes.b), "1", longest), "fits");
	assert_file_text(at(nodes.b, "1/%s", longest), "fits");
}

static void key_too_long_for_a_file_name_does_not_break_the_listing(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);

	assert_ok(put_text(fs, "1", repeated('/', TENSORFS_KEY_MAX), "3,072 bytes when escaped"));
	assert_ok(put_text(fs, "1", "short", "x"));
	assert_contains(listing(at(a, "1")), "short");
}

static void malformed_names_are_refused(void **state)
{
	static const char *const steps[] = { "", ".", "..", ".sys", "a/b" };
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);

	assert_status(put_text(fs, "1", "", "x"), -EINVAL);
	assert_status(try_view(fs, "1", "", NULL), -EINVAL);
	for (size_t i = 0; i < COUNT_OF(steps); i++) {
		assert_status(put_text(fs, steps[i], "x", "x"), -EINVAL);
		assert_status(try_view(fs, steps[i], "x", NULL), -EINVAL);
	}
	assert_status(put_text(fs, repeated('s', TENSORFS_STEP_MAX + 1), "x", "x"), -ENAMETOOLONG);
	assert_settles(a, 0);
	assert_ok(put_text(fs, repeated('s', TENSORFS_STEP_MAX), "x", "x"));
}

static void long_listing_has_every_key_once(void **state)
{
	enum {
		COUNT = 3000
	};
	struct cluster nodes = cluster_trio("");
	struct tensorfs_item *items = items_make(COUNT);

	for (size_t i = 0; i < COUNT; i++)
		items[i].tensor = host_bytes("x", 1);
	assert_ok(tensorfs_run(client_connect(nodes.b), TENSORFS_OP_PUT, "1", items, COUNT, NULL));
	assert_int_equal(entry_count(at(nodes.a, "1")), COUNT);
	assert_int_equal(strtol(shell("ls %s | uniq | wc -l", at(nodes.c, "1")), NULL, 10), COUNT);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(any_key_is_listed_under_a_name_that_opens),
		cmocka_unit_test(escapes_in_a_path_reach_the_library_decoded),
		cmocka_unit_test(escaped_path_waits),
		cmocka_unit_test(key_may_be_as_long_as_the_limit_and_no_longer),
		cmocka_unit_test(key_too_long_for_a_file_name_does_not_break_the_listing),
		cmocka_unit_test(malformed_names_are_refused),
		cmocka_unit_test(long_listing_has_every_key_once),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
