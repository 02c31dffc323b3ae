/* Symlinks, where they meet waiting, versions and the library. */
#include <limits.h>

#include "tests/harness/harness.h"
#include "tests/harness/user.h"

static struct cluster pair(void)
{
	invite_inspection();
	return cluster_pair("");
}

static const char *target_of(const char *path)
{
	char *target = scratch(PATH_MAX);

	must(readlink(path, target, PATH_MAX - 1));
	return target;
}

static void link_is_flipped_to_another_step_by_rename(void **state)
{
	struct cluster nodes = pair();

	publish_text(at(nodes.a, "1/w"), "first");
	publish_text(at(nodes.a, "2/w"), "second");
	must(symlink("../1", at(nodes.a, "0/latest")));
	assert_file_text(at(nodes.b, "0/latest/w"), "first");
	assert_errno(symlink("../2", at(nodes.b, "0/latest")), EEXIST);
	must(symlink("../2", at(nodes.b, "0/next")));
	must(rename(at(nodes.a, "0/next"), at(nodes.a, "0/latest")));
	assert_file_text(at(nodes.b, "0/latest/w"), "second");
}

static void open_of_a_dangling_link_waits_for_its_target(void **state)
{
	struct cluster nodes = pair();

	must(symlink("w", at(nodes.a, "1/link")));
	struct child *reader = waiter_start(nodes.b, "1/link");

	write_text(at(nodes.a, "1/w"), "came");
	assert_string_equal(reader_text(reader), "came");
}

static void waiter_follows_a_link_that_takes_its_name(void **state)
{
	struct cluster nodes = pair();
	struct child *reader = waiter_start(nodes.b, "1/latest");

	publish_text(at(nodes.a, "1/w"), "behind the link");
	must(symlink("w", at(nodes.a, "1/latest")));
	assert_string_equal(reader_text(reader), "behind the link");
}

static void library_reads_the_target_and_replaces_the_link(void **state)
{
	struct cluster nodes = pair();
	struct tensorfs *fs = client_connect(nodes.a);

	must(symlink("elsewhere", at(nodes.b, "1/link")));
	assert_string_equal(target_of(at(nodes.b, "1/link")), "elsewhere");
	assert_string_equal(view_text(fs, "1", "link"), "elsewhere");
	assert_ok(put_text(fs, "1", "link", "a file now"));
	assert_file_text(at(nodes.b, "1/link"), "a file now");
}

static void target_may_be_as_long_as_a_path(void **state)
{
	struct cluster nodes = pair();
	const char *target = repeated('t', PATH_MAX - 1);

	must(symlink(target, at(nodes.a, "1/link")));
	assert_string_equal(target_of(at(nodes.b, "1/link")), target);
}

static void refused_link_leaves_nothing(void **state)
{
	struct node *a = pair().a;

	assert_errno(symlink("w", at(a, "1/cpu:0;*;cpu:0;grad;0:0")), EPERM);
	write_text(at(a, "1/.abort"), "enough");
	assert_errno(symlink("w", at(a, "1/link")), ECANCELED);
	assert_string_equal(listing(at(a, "1")), "");
	assert_settles(a, 0);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(link_is_flipped_to_another_step_by_rename),
		cmocka_unit_test(open_of_a_dangling_link_waits_for_its_target),
		cmocka_unit_test(waiter_follows_a_link_that_takes_its_name),
		cmocka_unit_test(library_reads_the_target_and_replaces_the_link),
		cmocka_unit_test(target_may_be_as_long_as_a_path),
		cmocka_unit_test(refused_link_leaves_nothing),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
