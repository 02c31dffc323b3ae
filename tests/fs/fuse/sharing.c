/*
 * One key in several hands at once: descriptors that outlive a version, and writers that overlap.
 */
#include <sys/sendfile.h>

#include "tests/harness/harness.h"

#define APPENDERS 4
#define RECORDS 100

static int map_and_send_after_waiting(void *path)
{
	int fd = open_to_read(path), copy = open_to_write(outside("copy"));
	const char *mapped = map_file(fd, 64 * KIB, PROT_READ);

	assert_memory_equal(mapped, pattern_make(64 * KIB, 1), 64 * KIB);
	assert_int_equal(sendfile(copy, fd, NULL, MIB), 64 * KIB);
	return 0;
}

static void an_open_that_waited_has_its_size_without_a_stat(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct child *reader = child_fork(map_and_send_after_waiting, (void *)at(nodes.b, "1/w"));

	await_waiters(nodes.b, 1);
	write_pattern(at(nodes.a, "1/w"), 64 * KIB, 1);
	assert_exit(reader, 0);
}

/* A process that has the file open, after running `first` on it, until it is killed. */
static struct child *appender(const char *path, const char *first)
{
	struct child *child = child_shell("exec 3>>%s; %s echo open; exec sleep 600", path, first);

	assert_eventually(strstr(child_output(child), "open"));
	return child;
}

static void renaming_keeps_the_published_bytes_if_a_writer_is_then_killed(void **state)
{
	struct node *a = node_alone("");

	for (int has_written = 0; has_written < 2; has_written++) {
		publish_text(at(a, "1/from"), "precious");
		struct child *writer =
			appender(at(a, "1/from"), has_written ? "echo more >&3;" : "");

		must(rename(at(a, "1/from"), at(a, "1/to%d", has_written)));
		child_kill(writer);
		assert_file_text(at(a, "1/to%d", has_written), "precious");
		assert_absent(at(a, "1/from"));
	}
}

static void a_file_that_failed_cannot_be_renamed_over_a_good_one(void **state)
{
	struct node *a = node_alone("--host-memory 2M");

	publish_text(at(a, "1/good"), "good");
	int fd = open_to_write(at(a, "1/temporary"));

	assert_errno(fd_write_pattern(fd, 4 * MIB, 1), ENOSPC);
	assert_errno(rename(at(a, "1/temporary"), at(a, "1/good")), ENOSPC);
	assert_file_text(at(a, "1/good"), "good");
	close(fd);
}

static void taking_an_edge_value_spares_the_send_that_follows(void **state)
{
	struct node *a = node_alone("--task worker:0");
	const char *path = at(a, "1/%s", edge_key(0, "CPU:0", "*", 0, "CPU:0", "x"));

	publish_text(path, "first");
	int second = open_to_write(path), third = open_to_write(path);

	fd_write_text(second, "second");
	fd_write_text(third, "third");
	must(unlink(path));
	must(close(second));
	must(close(third));
	assert_file_text(path, "second");
	must(unlink(path));
	assert_file_text(path, "third");
}

static void killing_an_appender_that_never_wrote_spoils_nothing(void **state)
{
	struct node *a = node_alone("");

	publish_text(at(a, "1/log"), "one\n");
	struct child *idle = appender(at(a, "1/log"), "");

	shell("/bin/echo two >> %s", at(a, "1/log"));
	child_kill(idle);
	assert_file_text(at(a, "1/log"), "one\ntwo\n");
}

static void chmod_does_not_bring_back_what_an_idle_writer_opened(void **state)
{
	struct cluster nodes = cluster_pair("");

	publish_text(at(nodes.a, "1/x"), "old");
	int fd = must(open(at(nodes.a, "1/x"), O_RDWR));

	publish_text(at(nodes.b, "1/x"), "new");
	must(chmod(at(nodes.a, "1/x"), 0600));
	must(fchmod(fd, 0640));
	must(close(fd));
	assert_file_text(at(nodes.b, "1/x"), "new");
}

static int append_records(void *path)
{
	for (int i = 0; i < RECORDS; i++) {
		int fd = must(open(path, O_WRONLY | O_APPEND | O_CREAT, 0644));

		fd_write_text(fd, "record\n");
		must(close(fd));
	}
	return 0;
}

static void appenders_on_one_node_lose_no_record(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct child *children[APPENDERS];

	for (size_t i = 0; i < APPENDERS; i++)
		children[i] = child_fork(append_records, (void *)at(nodes.a, "1/log"));
	for (size_t i = 0; i < APPENDERS; i++)
		assert_exit(children[i], 0);
	assert_int_equal(strlen(read_text(at(nodes.b, "1/log"))),
			 strlen("record\n") * APPENDERS * RECORDS);
}

static void a_descriptor_can_be_reopened_through_dev_fd(void **state)
{
	struct cluster nodes = cluster_pair("");

	shell("sh -c 'echo old | dd of=/dev/stdout status=none; true' > %s", at(nodes.a, "1/x"));
	int fd = open_to_read(at(nodes.a, "1/x"));

	publish_text(at(nodes.b, "1/x"), "new\n");
	assert_file_text(format("/dev/fd/%d", fd), "old\n");
	must(unlink(at(nodes.b, "1/x")));
	assert_file_text(format("/dev/fd/%d", fd), "old\n");
	close(fd);
}

static int fill_half_a_mapping(void *path)
{
	int fd = must(open(path, O_RDWR | O_TRUNC));

	must(ftruncate(fd, MIB));
	char *mapped = map_file(fd, MIB, PROT_READ | PROT_WRITE);

	must(close(fd));
	memset(mapped, 'x', MIB / 2);
	child_hold();
}

static void a_writer_killed_with_only_a_mapping_publishes_nothing(void **state)
{
	struct node *a = node_alone("");

	publish_text(at(a, "1/x"), "good");
	struct child *writer = child_fork(fill_half_a_mapping, (void *)at(a, "1/x"));

	child_await_hold(writer);
	child_kill(writer);
	assert_file_text(at(a, "1/x"), "good");
}

static void a_reader_gets_the_shape_of_the_bytes_that_it_has(void **state)
{
	struct cluster nodes = cluster_pair("");
	char shape[16] = "";

	publish_pattern(at(nodes.a, "1/w"), 24, 1);
	must(set_attribute(at(nodes.a, "1/w"), "shape", "4,6"));
	int fd = open_to_read(at(nodes.b, "1/w"));

	publish_pattern(at(nodes.a, "1/w"), 100, 1);
	must(fgetxattr(fd, "user.tensorfs.shape", shape, sizeof(shape) - 1));
	assert_string_equal(shape, "4,6");
	assert_string_equal(attribute(at(nodes.b, "1/w"), "shape"), "100");
	close(fd);
}

static int replace_often(void *path)
{
	for (int i = 0; i < 300; i++)
		write_pattern(path, 20000, 1);
	return 0;
}

static void stat_never_shows_the_size_of_a_draft(void **state)
{
	struct node *a = node_alone("");
	const char *path = at(a, "1/w");

	publish_pattern(path, 20000, 1);
	struct child *writer = child_fork(replace_often, (void *)path);

	while (child_running(writer))
		assert_int_equal(size_of(path), 20000);
	assert_exit(writer, 0);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(an_open_that_waited_has_its_size_without_a_stat),
		cmocka_unit_test(renaming_keeps_the_published_bytes_if_a_writer_is_then_killed),
		cmocka_unit_test(a_file_that_failed_cannot_be_renamed_over_a_good_one),
		cmocka_unit_test(taking_an_edge_value_spares_the_send_that_follows),
		cmocka_unit_test(killing_an_appender_that_never_wrote_spoils_nothing),
		cmocka_unit_test(chmod_does_not_bring_back_what_an_idle_writer_opened),
		cmocka_unit_test(appenders_on_one_node_lose_no_record),
		cmocka_unit_test(a_descriptor_can_be_reopened_through_dev_fd),
		cmocka_unit_test(a_writer_killed_with_only_a_mapping_publishes_nothing),
		cmocka_unit_test(a_reader_gets_the_shape_of_the_bytes_that_it_has),
		cmocka_unit_test(stat_never_shows_the_size_of_a_draft),
	};

	return cases_run(cases, COUNT_OF(cases), CASES_BOTH_READ_PATHS);
}
