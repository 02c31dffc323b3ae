/* The calls that work as on any filesystem, those that are refused, and everyday tools. */
#include <sys/statvfs.h>

#include "tests/harness/harness.h"

static void rename_wakes_readers_of_the_new_name(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct child *reader = waiter_start(nodes.b, "1/final");

	write_text(at(nodes.a, "1/draft"), "done");
	must(rename(at(nodes.a, "1/draft"), at(nodes.a, "1/final")));
	assert_string_equal(reader_text(reader), "done");
	assert_absent(at(nodes.a, "1/draft"));
	assert_absent(at(nodes.b, "1/draft"));
}

static void rename_moves_no_bytes(void **state)
{
	struct cluster nodes = cluster_pair("");

	publish_pattern(at(nodes.a, "1/old"), MIB, 1);
	must(rename(at(nodes.b, "1/old"), at(nodes.b, "2/new")));
	assert_true(sys_metric(nodes.a, SENT_BY("tcp")) < MIB);
	assert_settles(nodes.a, MIB);
	assert_settles(nodes.b, 0);
	assert_absent(at(nodes.a, "1/old"));
	assert_file_pattern(at(nodes.b, "2/new"), MIB, 1);
}

static void rename_replaces_the_target(void **state)
{
	struct cluster nodes = cluster_pair("");

	publish_pattern(at(nodes.b, "1/target"), 2 * MIB, 1);
	publish_pattern(at(nodes.a, "1/source"), MIB, 2);
	must(rename(at(nodes.a, "1/source"), at(nodes.a, "1/target")));
	assert_file_pattern(at(nodes.b, "1/target"), MIB, 2);
	assert_string_equal(listing(at(nodes.b, "1")), "target");
	assert_settles(nodes.b, MIB);
}

static void rename_can_refuse_to_replace(void **state)
{
	struct node *a = node_alone("");

	publish_text(at(a, "1/source"), "source");
	publish_text(at(a, "1/target"), "target");
	assert_errno(renameat2(AT_FDCWD, at(a, "1/source"), AT_FDCWD, at(a, "1/target"),
			       RENAME_NOREPLACE),
		     EEXIST);
	assert_errno(rename(at(a, "1/absent"), at(a, "1/target")), ENOENT);
	assert_file_text(at(a, "1/target"), "target");
}

static void open_file_can_be_renamed(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct child *reader = waiter_start(nodes.b, "1/model");
	int fd = must(open(at(nodes.a, "1/.tmpAb12Cd"), O_RDWR | O_CREAT | O_EXCL, 0600));

	fd_write_text(fd, "weights");
	must(rename(at(nodes.a, "1/.tmpAb12Cd"), at(nodes.a, "1/model")));
	must(close(fd));
	assert_string_equal(reader_text(reader), "weights");
	assert_string_equal(listing(at(nodes.b, "1")), "model");
}

static void renaming_a_step_is_a_cross_device_move(void **state)
{
	struct node *a = node_alone("");

	must(mkdir(at(a, "old"), 0755));
	publish_text(at(a, "old/x"), "kept");
	assert_errno(rename(at(a, "old"), at(a, "new")), EXDEV);
	assert_file_text(at(a, "old/x"), "kept");
}

static void append_makes_a_new_version_from_any_node(void **state)
{
	struct cluster nodes = cluster_pair("");

	write_text(at(nodes.a, "1/log"), "one\n");
	shell("echo two >> %s", at(nodes.b, "1/log"));
	shell("echo three >> %s", at(nodes.a, "1/log"));
	assert_file_text(at(nodes.b, "1/log"), "one\ntwo\nthree\n");
}

static void append_creates_an_absent_key_without_waiting(void **state)
{
	struct node *a = node_alone("");

	shell("echo first >> %s", at(a, "1/log"));
	assert_file_text(at(a, "1/log"), "first\n");
}

static void pwrite_changes_a_copy_and_not_the_published_bytes(void **state)
{
	struct cluster nodes = cluster_pair("");

	write_text(at(nodes.a, "1/x"), "abcdef");
	int before = open_to_read(at(nodes.b, "1/x"));
	int fd = must(open(at(nodes.b, "1/x"), O_RDWR));

	assert_int_equal(pwrite(fd, "XY", 2, 2), 2);
	assert_string_equal(fd_read_text(fd), "abXYef");
	must(close(fd));
	assert_file_text(at(nodes.a, "1/x"), "abXYef");
	assert_string_equal(fd_read_text(before), "abcdef");
	close(before);
}

static void writable_mapping_of_a_published_key_makes_a_new_version(void **state)
{
	struct cluster nodes = cluster_pair("");

	publish_text(at(nodes.a, "1/x"), "abcdef");
	int fd = must(open(at(nodes.a, "1/x"), O_RDWR));
	char *mapping = map_file(fd, 6, PROT_READ | PROT_WRITE);

	mapping[0] = 'A';
	must(munmap(mapping, 6));
	must(close(fd));
	assert_file_text(at(nodes.b, "1/x"), "Abcdef");
}

static void truncate_shortens_and_pads_with_zeros(void **state)
{
	struct cluster nodes = cluster_pair("");

	publish_text(at(nodes.a, "1/x"), "abcdef");
	must(truncate(at(nodes.b, "1/x"), 3));
	assert_file_text(at(nodes.a, "1/x"), "abc");
	must(truncate(at(nodes.a, "1/x"), 6));
	assert_memory_equal(read_text(at(nodes.b, "1/x")), "abc\0\0\0", 6);
	assert_int_equal(size_of(at(nodes.b, "1/x")), 6);
}

static void writes_may_come_in_any_order(void **state)
{
	struct node *a = node_alone("");
	const char *data = pattern_make(3 * MIB, 1);
	int fd = open_to_write(at(a, "1/w"));
	struct stat info;

	for (size_t i = 3; i-- > 0;)
		assert_int_equal(pwrite(fd, data + i * MIB, MIB, (off_t)(i * MIB)), MIB);
	must(fstat(fd, &info));
	assert_int_equal(info.st_size, 3 * MIB);
	must(fsync(fd));
	must(close(fd));
	assert_file_pattern(at(a, "1/w"), 3 * MIB, 1);
}

static void mode_and_time_are_kept_and_seen_everywhere(void **state)
{
	const struct timespec times[] = { { .tv_sec = 1000000000 }, { .tv_sec = 1000000000 } };
	struct cluster nodes = cluster_pair("");
	struct stat info;

	publish_text(at(nodes.a, "1/x"), "same bytes");
	must(chmod(at(nodes.a, "1/x"), 0750));
	must(utimensat(AT_FDCWD, at(nodes.b, "1/x"), times, 0));
	assert_file_text(at(nodes.a, "1/x"), "same bytes");
	must(stat(at(nodes.a, "1/x"), &info));
	assert_int_equal(info.st_mode, S_IFREG | 0750);
	assert_int_equal(info.st_mtime, times[1].tv_sec);
}

static void published_key_can_be_synced(void **state)
{
	struct node *a = node_alone("");

	write_text(at(a, "1/x"), "x");
	int fd = open_to_read(at(a, "1/x"));

	assert_errno(fsync(fd), 0);
	close(fd);
}

static void df_shows_the_pool(void **state)
{
	struct node *a = node_alone("--host-memory 64M");
	struct statvfs space;

	publish_pattern(at(a, "1/w"), 4 * MIB, 1);
	must(statvfs(a->mount, &space));
	assert_int_equal(space.f_blocks * space.f_frsize, 64 * MIB);
	assert_int_equal(space.f_bavail * space.f_frsize, 60 * MIB);
}

static void hard_links_are_refused(void **state)
{
	struct node *a = node_alone("");

	publish_text(at(a, "1/x"), "x");
	assert_false(exists(at(a, "1/y")));
	assert_errno(link(at(a, "1/x"), at(a, "1/y")), EPERM);
}

static void cp_dd_and_cmp_work_across_nodes(void **state)
{
	struct cluster nodes = cluster_pair("");

	write_pattern(outside("source"), 3 * MIB + 7, 1);
	shell("cp -p %s %s", outside("source"), at(nodes.a, "1/copied"));
	shell("dd bs=1M if=%s of=%s", at(nodes.b, "1/copied"), at(nodes.b, "1/dumped"));
	shell("cmp %s %s", outside("source"), at(nodes.a, "1/dumped"));
	shell("cp -r %s %s", at(nodes.a, "1"), outside("saved"));
	assert_string_equal(listing(outside("saved")), "copied dumped");
	assert_file_pattern(outside("saved/dumped"), 3 * MIB + 7, 1);
}

static void mv_and_touch_work(void **state)
{
	struct node *a = node_alone("");

	shell("cd %s && touch empty && echo text > draft && mv draft final", at(a, "1"));
	assert_file_text(at(a, "1/empty"), "");
	assert_file_text(at(a, "1/final"), "text\n");
	assert_string_equal(listing(at(a, "1")), "empty final");
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(rename_wakes_readers_of_the_new_name),
		cmocka_unit_test(rename_moves_no_bytes),
		cmocka_unit_test(rename_replaces_the_target),
		cmocka_unit_test(rename_can_refuse_to_replace),
		cmocka_unit_test(open_file_can_be_renamed),
		cmocka_unit_test(renaming_a_step_is_a_cross_device_move),
		cmocka_unit_test(append_makes_a_new_version_from_any_node),
		cmocka_unit_test(append_creates_an_absent_key_without_waiting),
		cmocka_unit_test(pwrite_changes_a_copy_and_not_the_published_bytes),
		cmocka_unit_test(writable_mapping_of_a_published_key_makes_a_new_version),
		cmocka_unit_test(truncate_shortens_and_pads_with_zeros),
		cmocka_unit_test(writes_may_come_in_any_order),
		cmocka_unit_test(mode_and_time_are_kept_and_seen_everywhere),
		cmocka_unit_test(published_key_can_be_synced),
		cmocka_unit_test(df_shows_the_pool),
		cmocka_unit_test(hard_links_are_refused),
		cmocka_unit_test(cp_dd_and_cmp_work_across_nodes),
		cmocka_unit_test(mv_and_touch_work),
	};

	return cases_run(cases, COUNT_OF(cases), CASES_BOTH_READ_PATHS);
}
