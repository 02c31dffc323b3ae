/* When a written file is published, and when it is not. */
#include "tests/harness/harness.h"

/* Looks first, as cp does, so that this works whatever rights the daemon has. */
static int create_exclusively(const char *path)
{
	exists(path);
	return open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
}

static void open_file_is_hidden_from_other_processes(void **state)
{
	struct cluster nodes = cluster_pair("");

	writer_start(at(nodes.a, "1/w"), MIB, 1);
	assert_errno(open(at(nodes.a, "1/w"), O_RDONLY | O_NONBLOCK), ENOENT);
	assert_absent(at(nodes.b, "1/w"));
}

static void old_version_is_read_while_a_new_one_is_written(void **state)
{
	struct cluster nodes = cluster_pair("");

	publish_text(at(nodes.a, "1/w"), "old");
	writer_start(at(nodes.a, "1/w"), MIB, 1);
	assert_file_text(at(nodes.a, "1/w"), "old");
	assert_file_text(at(nodes.b, "1/w"), "old");
}

static void only_the_last_close_publishes(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct child *reader = waiter_start(nodes.b, "1/x");
	int first = open_to_write(at(nodes.a, "1/x"));
	int second = must(dup(first));

	fd_write_text(first, "one ");
	must(close(first));
	fd_write_text(second, "two");
	must(close(second));
	assert_string_equal(reader_text(reader), "one two");
}

static void children_of_a_shell_write_one_file(void **state)
{
	struct node *a = node_alone("");
	struct child *reader = waiter_start(a, "1/x");

	shell("{ env echo one; env echo two; echo three; } > %s", at(a, "1/x"));
	assert_string_equal(reader_text(reader), "one\ntwo\nthree\n");
}

static void mapping_outlasts_the_descriptor_and_then_publishes(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct child *reader = pattern_reader_start(at(nodes.b, "1/w"), MIB + 5, 1);
	int fd = must(open(at(nodes.a, "1/w"), O_RDWR | O_CREAT, 0644));

	must(ftruncate(fd, MIB + 5));
	void *mapping = map_file(fd, MIB + 5, PROT_READ | PROT_WRITE);

	must(close(fd));
	pattern_fill(mapping, MIB + 5, 1, 0);
	must(munmap(mapping, MIB + 5));
	assert_exit(reader, 0);
}

static void no_open_after_a_close_sees_an_older_version(void **state)
{
	struct cluster nodes = cluster_trio("");
	const struct node *const each[] = { nodes.a, nodes.b, nodes.c };

	for (unsigned i = 0; i < 60; i++) {
		size_t size = i % 2 ? 100 + i : 64 * KIB + i;

		write_pattern(at(each[i % 3], "1/w"), size, i);
		assert_file_pattern(at(each[(i + 1) % 3], "1/w"), size, i);
		assert_file_pattern(at(each[(i + 2) % 3], "1/w"), size, i);
	}
}

static void open_waits_while_a_key_is_pending(void **state)
{
	struct cluster nodes = cluster_pair("");

	publish_text(at(nodes.a, "1/x"), "old");
	assert_file_text(at(nodes.b, "1/x"), "old");
	int fd = open_to_write(at(nodes.a, "1/x"));

	fd_write_text(fd, "new");
	must(close(must(dup(fd))));
	struct pending *view =
		pending_start(client_connect(nodes.b), TENSORFS_OP_VIEW, "1", "x", NULL);

	await_waiters(nodes.b, 1);
	fd_write_text(fd, "er");
	must(close(fd));
	assert_string_equal(pending_text(view), "newer");
}

static void killed_writer_publishes_nothing(void **state)
{
	struct cluster nodes = cluster_pair("");

	publish_pattern(at(nodes.a, "1/kept"), MIB, 1);
	child_kill(writer_start(at(nodes.a, "1/kept"), 2 * MIB, 2));
	child_kill(writer_start(at(nodes.a, "1/fresh"), 2 * MIB, 3));
	assert_settles(nodes.a, MIB);
	assert_file_pattern(at(nodes.b, "1/kept"), MIB, 1);
	assert_absent(at(nodes.b, "1/fresh"));
}

static void killed_writer_leaves_the_reader_waiting_for_the_next(void **state)
{
	struct node *a = node_alone("");
	struct child *reader = waiter_start(a, "1/x");

	child_kill(writer_start(at(a, "1/x"), MIB, 1));
	await_metric(a, POOL_USED, 0);
	write_text(at(a, "1/x"), "whole");
	assert_string_equal(reader_text(reader), "whole");
}

static void killed_child_that_never_wrote_spoils_nothing(void **state)
{
	struct node *a = node_alone("");
	int fd = open_to_write(at(a, "1/x"));

	fd_write_text(fd, "intact");
	child_kill(child_idle());
	must(close(fd));
	assert_file_text(at(a, "1/x"), "intact");
}

static int write_and_give_up(void *path)
{
	fd_write_text(open_to_write(path), "half");
	return 1;
}

static void writer_that_exits_without_closing_publishes(void **state)
{
	struct node *a = node_alone("");

	assert_exit(child_fork(write_and_give_up, (void *)at(a, "1/x")), 1);
	assert_file_text(at(a, "1/x"), "half");
}

static void failed_write_publishes_nothing(void **state)
{
	struct node *a = node_alone("--host-memory 16M");

	publish_pattern(at(a, "1/kept"), MIB, 1);
	assert_int_equal(write_error(at(a, "1/kept"), 20 * MIB), ENOSPC);
	assert_settles(a, MIB);
	assert_int_equal(write_error(at(a, "1/fresh"), 20 * MIB), ENOSPC);
	assert_settles(a, MIB);
	assert_file_pattern(at(a, "1/kept"), MIB, 1);
	assert_absent(at(a, "1/fresh"));
	assert_true(sys_has_event(a, "--host-memory"));
}

static void file_unlinked_while_open_is_not_published(void **state)
{
	struct node *a = node_alone("");
	int fd = open_to_write(at(a, "1/x"));

	must(fd_write_pattern(fd, MIB, 1));
	must(unlink(at(a, "1/x")));
	fd_write_text(fd, "more");
	must(close(fd));
	assert_settles(a, 0);
	assert_absent(at(a, "1/x"));
}

static void writers_on_two_nodes_do_not_mix(void **state)
{
	struct cluster nodes = cluster_pair("");
	int first = open_to_write(at(nodes.a, "1/w"));
	int second = open_to_write(at(nodes.b, "1/w"));

	must(fd_write_pattern(second, MIB, 2));
	must(fd_write_pattern(first, 2 * MIB, 1));
	must(close(first));
	assert_file_pattern(at(nodes.a, "1/w"), 2 * MIB, 1);
	must(close(second));
	assert_file_pattern(at(nodes.a, "1/w"), MIB, 2);
	assert_settles(nodes.a, MIB);
}

static void exclusive_create_is_write_once_across_the_cluster(void **state)
{
	struct cluster nodes = cluster_trio("");
	int fd = must(create_exclusively(at(nodes.a, "1/leader")));

	assert_errno(create_exclusively(at(nodes.b, "1/leader")), EEXIST);
	fd_write_text(fd, "a");
	must(close(fd));
	assert_errno(create_exclusively(at(nodes.c, "1/leader")), EEXIST);
	assert_file_text(at(nodes.b, "1/leader"), "a");
	must(unlink(at(nodes.b, "1/leader")));
	must(close(must(create_exclusively(at(nodes.c, "1/leader")))));
}

static int reserve_and_hold(void *path)
{
	fd_write_text(must(create_exclusively(path)), "doomed");
	child_hold();
}

static void discarded_exclusive_create_frees_the_name(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct child *writer = child_fork(reserve_and_hold, (void *)at(nodes.a, "1/x"));
	int fd;

	child_await_hold(writer);
	assert_errno(create_exclusively(at(nodes.b, "1/x")), EEXIST);
	child_kill(writer);
	assert_eventually((fd = create_exclusively(at(nodes.b, "1/x"))) >= 0);
	fd_write_text(fd, "second");
	must(close(fd));
	assert_file_text(at(nodes.a, "1/x"), "second");
}

static int race_to_create(void *path)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0644);

	return fd < 0 ? errno : must(close(fd));
}

static void one_of_many_exclusive_creates_wins(void **state)
{
	if (geteuid() != 0)
		skip_because("O_EXCL without an earlier stat needs a daemon with ptrace rights");
	struct cluster nodes = cluster_trio("");
	const struct node *const each[] = { nodes.a, nodes.b, nodes.c };
	struct child *racers[9];
	size_t winners = 0;

	for (size_t i = 0; i < COUNT_OF(racers); i++)
		racers[i] = child_fork(race_to_create, (void *)at(each[i % 3], "1/leader"));
	for (size_t i = 0; i < COUNT_OF(racers); i++) {
		if (child_wait(racers[i]) == 0)
			winners++;
		else
			assert_exit(racers[i], EEXIST);
	}
	assert_int_equal(winners, 1);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(open_file_is_hidden_from_other_processes),
		cmocka_unit_test(old_version_is_read_while_a_new_one_is_written),
		cmocka_unit_test(only_the_last_close_publishes),
		cmocka_unit_test(children_of_a_shell_write_one_file),
		cmocka_unit_test(mapping_outlasts_the_descriptor_and_then_publishes),
		cmocka_unit_test(no_open_after_a_close_sees_an_older_version),
		cmocka_unit_test(open_waits_while_a_key_is_pending),
		cmocka_unit_test(killed_writer_publishes_nothing),
		cmocka_unit_test(killed_writer_leaves_the_reader_waiting_for_the_next),
		cmocka_unit_test(killed_child_that_never_wrote_spoils_nothing),
		cmocka_unit_test(writer_that_exits_without_closing_publishes),
		cmocka_unit_test(failed_write_publishes_nothing),
		cmocka_unit_test(file_unlinked_while_open_is_not_published),
		cmocka_unit_test(writers_on_two_nodes_do_not_mix),
		cmocka_unit_test(exclusive_create_is_write_once_across_the_cluster),
		cmocka_unit_test(discarded_exclusive_create_frees_the_name),
		cmocka_unit_test(one_of_many_exclusive_creates_wins),
	};

	return cases_run(cases, COUNT_OF(cases), CASES_BOTH_READ_PATHS);
}
