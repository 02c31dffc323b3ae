/* Folders inside a step: those that keys imply, and those that mkdir makes. */
#include <sys/prctl.h>

#include "tests/harness/harness.h"
#include "tests/harness/user.h"

static struct cluster trio(void)
{
	invite_inspection();
	return cluster_trio("");
}

static void key_with_slashes_shows_in_subfolders_on_every_node(void **state)
{
	struct cluster nodes = trio();
	struct tensorfs *fs = client_connect(nodes.b);

	assert_ok(put_text(fs, "1", "v3/r0/layers.0.weight", "w0"));
	assert_ok(put_text(fs, "1", "v3/r1/layers.1.weight", "w1"));
	assert_file_text(at(nodes.a, "1/v3/r0/layers.0.weight"), "w0");
	assert_file_text(at(nodes.c, "1/v3%%2Fr1/layers.1.weight"), "w1");
	assert_string_equal(listing(at(nodes.c, "1")), "v3");
	assert_string_equal(listing(at(nodes.c, "1/v3")), "r0 r1");
	write_text(at(nodes.c, "1/v3/r1/bias"), "b");
	assert_string_equal(view_text(fs, "1", "v3/r1/bias"), "b");
}

static void any_leaf_is_listed_under_a_name_that_opens(void **state)
{
	static const char *const names[][2] = {
		{ ".", "%2E" },		{ "..", "%2E." },   { ".abort", ".abort" },
		{ "a%2Fb", "a%252Fb" }, { ".npy", ".npy" },
	};
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);

	for (size_t i = 0; i < COUNT_OF(names); i++) {
		assert_ok(put_text(fs, "1", format("%zu/%s", i, names[i][0]), names[i][0]));
		assert_string_equal(listing(at(a, "1/%zu", i)), names[i][1]);
		assert_file_text(at(a, "1/%zu/%s", i, names[i][1]), names[i][0]);
	}
	assert_errno(chmod(at(a, "1/0"), 0700), EPERM);
	assert_string_equal(view_text(fs, "1", "0/."), ".");
}

static void empty_folder_exists_everywhere_until_rmdir(void **state)
{
	struct cluster nodes = trio();
	struct stat status;

	must(mkdir(at(nodes.a, "1/made"), 0750));
	assert_errno(mkdir(at(nodes.b, "1/made"), 0755), EEXIST);
	must(stat(at(nodes.c, "1/made"), &status));
	assert_int_equal(status.st_mode, S_IFDIR | 0750);
	publish_text(at(nodes.b, "1/made/x"), "x");
	assert_errno(rmdir(at(nodes.c, "1/made")), ENOTEMPTY);
	must(unlink(at(nodes.c, "1/made/x")));
	assert_string_equal(listing(at(nodes.a, "1")), "made");
	assert_string_equal(listing(at(nodes.a, "1/made")), "");
	must(rmdir(at(nodes.c, "1/made")));
	assert_absent(at(nodes.a, "1/made"));
	publish_text(at(nodes.a, "1/made"), "now a file");
}

static void numbered_step_needs_no_mkdir_before_its_folders(void **state)
{
	struct node *a = trio().a;

	must(mkdir(at(a, "1/1"), 0755));
	must(mkdirat(must(open(a->mount, O_PATH)), "2/d", 0755));
	must(mkdir(at(a, "3/"), 0755));
	assert_string_equal(listing(a->mount), ".sys 1 2 3");
	assert_string_equal(listing(at(a, "1")), "1");
}

static void folder_with_an_open_file_is_not_empty(void **state)
{
	struct cluster nodes = trio();

	must(mkdir(at(nodes.a, "1/d"), 0755));
	int fd = open_to_write(at(nodes.a, "1/d/x"));

	assert_errno(rmdir(at(nodes.a, "1/d")), ENOTEMPTY);
	must(close(fd));
	assert_errno(rmdir(at(nodes.b, "1/d")), ENOTEMPTY);
}

static void implied_folder_goes_with_its_last_key(void **state)
{
	struct cluster nodes = trio();

	assert_ok(put_text(client_connect(nodes.a), "1", "a/b/w", "x"));
	assert_true(exists(at(nodes.c, "1/a/b")));
	must(unlink(at(nodes.b, "1/a/b/w")));
	assert_absent(at(nodes.c, "1/a"));
}

static void rm_removes_implied_folders_even_in_an_aborted_step(void **state)
{
	struct cluster nodes = trio();
	struct tensorfs *fs = client_connect(nodes.a);

	assert_ok(put_text(fs, "1", "a/b/c/w", "x"));
	assert_ok(put_text(fs, "1", "a/d/w", "x"));
	assert_ok(put_text(fs, "1", "e/f/w", "x"));
	assert_string_equal(shell("rm -r %s", at(nodes.b, "1/a")), "");
	assert_string_equal(listing(at(nodes.c, "1")), "e");
	write_text(at(nodes.a, "1/.abort"), "enough");
	assert_string_equal(shell("rm -r %s", at(nodes.b, "1")), "");
	assert_string_equal(listing(nodes.c->mount), ".sys");
}

static void path_waits_only_inside_folders_that_exist(void **state)
{
	struct cluster nodes = trio();

	assert_errno(open(at(nodes.b, "1/absent/w"), O_RDONLY), ENOTDIR);
	must(mkdir(at(nodes.a, "1/d"), 0755));
	assert_errno(open(at(nodes.b, "1/d/.probe"), O_RDONLY), ENOENT);
	struct child *reader = waiter_start(nodes.b, "1/d/w");

	assert_string_equal(listing(at(nodes.c, "1/d")), "");
	write_text(at(nodes.c, "1/d/w"), "came");
	assert_string_equal(reader_text(reader), "came");
}

static void key_with_a_folders_name_hides_nothing(void **state)
{
	struct cluster nodes = trio();
	struct tensorfs *fs = client_connect(nodes.a);

	assert_ok(put_text(fs, "1", "m/layer", "whole"));
	assert_ok(put_text(fs, "1", "m/layer/w", "part"));
	assert_string_equal(listing(at(nodes.b, "1/m")), "layer layer%2F");
	assert_file_text(at(nodes.b, "1/m/layer"), "whole");
	assert_file_text(at(nodes.b, "1/m/layer%%2F/w"), "part");
	shell("rm -r %s", at(nodes.b, "1/m"));
	assert_string_equal(listing(at(nodes.c, "1")), "");
}

static void folder_named_like_a_device_holds_plain_keys(void **state)
{
	struct cluster nodes = trio();

	assert_ok(put_text(client_connect(nodes.a), "1", "gpu:0/w", "w"));
	publish_text(at(nodes.b, "1/gpu:0/b"), "b");
	assert_string_equal(listing(at(nodes.c, "1")), "gpu:0");
	assert_string_equal(listing(at(nodes.c, "1/gpu:0")), "b w");
}

static void folder_is_not_renamed_into_another_step(void **state)
{
	struct cluster nodes = trio();

	must(mkdir(at(nodes.a, "1/d"), 0755));
	publish_text(at(nodes.a, "1/d/x"), "x");
	assert_errno(rename(at(nodes.b, "1/d"), at(nodes.b, "2/d")), EXDEV);
	assert_file_text(at(nodes.c, "1/d/x"), "x");
}

static void impossible_folders_are_refused(void **state)
{
	struct node *a = trio().a;

	assert_errno(mkdir(at(a, "1/%%2Fx"), 0755), EINVAL);
	assert_errno(mkdir(at(a, "1/x%%2F%%2Fy"), 0755), EINVAL);
	assert_errno(mkdir(at(a, "1/.abort"), 0755), EPERM);
	assert_errno(mkdir(at(a, ".sys/x"), 0755), EPERM);
	assert_errno(mkdir(at(a, "1/%s", repeated('d', TENSORFS_KEY_MAX - 1)), 0755), ENAMETOOLONG);
	assert_string_equal(listing(at(a, "1")), "");

	const char *longest = at(a, "1/%s", repeated('d', TENSORFS_KEY_MAX - 2));

	must(mkdir(longest, 0755));
	assert_int_equal(write_error(format("%s/xy", longest), 1), ENAMETOOLONG);
	assert_int_equal(write_error(format("%s/x", longest), 1), 0);
}

static void folder_is_handed_over_when_its_maker_leaves(void **state)
{
	struct cluster nodes = trio();

	must(mkdir(at(nodes.b, "1/d"), 0755));
	node_stop(nodes.b);
	assert_becomes(listing(at(nodes.c, "1")), "d");
	assert_true(exists(at(node_join(nodes.a, ""), "1/d")));
}

static void step_that_never_waits_needs_no_look_at_its_callers(void **state)
{
	become_ordinary_user();
	struct node *a = node_alone("");

	must(prctl(PR_SET_DUMPABLE, 0));
	must(set_attribute(at(a, "1"), "timeout", "0"));
	must(mkdir(at(a, "1/d"), 0755));
	must(symlink("d", at(a, "1/link")));
	must(close(must(open(at(a, "1/link/x"), O_WRONLY | O_CREAT | O_EXCL, 0644))));
	assert_becomes(listing(at(a, "1/d")), "x");
}

static void uninspectable_caller_sees_what_comes_to_a_name_it_found_absent(void **state)
{
	become_ordinary_user();
	struct cluster nodes = cluster_pair("");

	must(prctl(PR_SET_DUMPABLE, 0));
	assert_false(exists(at(nodes.b, "1/d")));
	assert_false(exists(at(nodes.b, "1/e")));
	assert_false(exists(at(nodes.b, "1/link")));
	shell("cd %s && mkdir d e && ln -s d link", at(nodes.a, "1"));
	assert_true(exists(at(nodes.b, "1/d")));
	must(access(at(nodes.b, "1/e"), X_OK));
	assert_true(exists(at(nodes.b, "1/link")));
	assert_string_equal(listing(at(nodes.b, "1/link")), "");
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(key_with_slashes_shows_in_subfolders_on_every_node),
		cmocka_unit_test(any_leaf_is_listed_under_a_name_that_opens),
		cmocka_unit_test(empty_folder_exists_everywhere_until_rmdir),
		cmocka_unit_test(numbered_step_needs_no_mkdir_before_its_folders),
		cmocka_unit_test(folder_with_an_open_file_is_not_empty),
		cmocka_unit_test(implied_folder_goes_with_its_last_key),
		cmocka_unit_test(rm_removes_implied_folders_even_in_an_aborted_step),
		cmocka_unit_test(path_waits_only_inside_folders_that_exist),
		cmocka_unit_test(key_with_a_folders_name_hides_nothing),
		cmocka_unit_test(folder_named_like_a_device_holds_plain_keys),
		cmocka_unit_test(folder_is_not_renamed_into_another_step),
		cmocka_unit_test(impossible_folders_are_refused),
		cmocka_unit_test(folder_is_handed_over_when_its_maker_leaves),
		cmocka_unit_test(step_that_never_waits_needs_no_look_at_its_callers),
		cmocka_unit_test(uninspectable_caller_sees_what_comes_to_a_name_it_found_absent),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
