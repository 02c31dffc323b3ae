/* Opening a key to read it: the rendezvous, and the calls that must not take part in it. */
#include "tests/harness/harness.h"

static void reader_may_come_before_the_writer(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct child *far = waiter_start(nodes.b, "7/greeting");
	struct child *near = waiter_start(nodes.a, "7/greeting");

	shell("echo hello > %s", at(nodes.a, "7/greeting"));
	assert_string_equal(reader_text(far), "hello\n");
	assert_string_equal(reader_text(near), "hello\n");
}

static void writer_may_come_before_the_reader(void **state)
{
	struct cluster nodes = cluster_pair("");

	shell("echo hello > %s", at(nodes.b, "7/greeting"));
	assert_string_equal(shell("cat %s", at(nodes.a, "7/greeting")), "hello\n");
}

static void files_of_any_size_read_back_byte_for_byte(void **state)
{
	static const size_t sizes[] = { 0, 1, 255, 4096, 8 * KIB, 8 * KIB + 1, MIB, 5 * MIB + 3 };
	struct cluster nodes = cluster_pair("");

	for (unsigned i = 0; i < COUNT_OF(sizes); i++) {
		struct child *early = pattern_reader_start(at(nodes.b, "1/%u", i), sizes[i], i);

		await_waiters(nodes.b, 1);
		write_pattern(at(nodes.a, "1/%u", i), sizes[i], i);
		assert_exit(early, 0);
		assert_file_pattern(at(nodes.a, "1/%u", i), sizes[i], i);
		assert_file_pattern(at(nodes.b, "1/%u", i), sizes[i], i);
		assert_int_equal(size_of(at(nodes.b, "1/%u", i)), sizes[i]);
	}
}

static int check_size_and_mapping(void *path)
{
	int fd = open_to_read(path);
	struct stat info;

	must(fstat(fd, &info));
	assert_true(S_ISREG(info.st_mode));
	assert_int_equal(info.st_size, MIB);
	assert_pattern(map_file(fd, MIB, PROT_READ), MIB, 1);
	return 0;
}

static void descriptor_that_waited_has_the_size_and_can_be_mapped(void **state)
{
	struct node *a = node_alone("");
	struct child *reader = child_fork(check_size_and_mapping, (void *)at(a, "1/w"));

	await_waiters(a, 1);
	write_pattern(at(a, "1/w"), MIB, 1);
	assert_exit(reader, 0);
}

static void reads_may_start_anywhere(void **state)
{
	struct node *a = node_alone("");
	char bytes[1000];

	write_pattern(at(a, "1/w"), MIB, 1);
	int fd = open_to_read(at(a, "1/w"));

	assert_int_equal(pread(fd, bytes, sizeof(bytes), 4093), sizeof(bytes));
	assert_int_equal(pattern_match(bytes, sizeof(bytes), 1, 4093), sizeof(bytes));
	assert_int_equal(pread(fd, bytes, sizeof(bytes), MIB - 10), 10);
	assert_int_equal(pread(fd, bytes, sizeof(bytes), 2 * MIB), 0);
	assert_int_equal(lseek(fd, 0, SEEK_END), MIB);
	close(fd);
}

static void many_readers_bring_a_key_to_their_node_once(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct child *readers[4];

	for (size_t i = 0; i < COUNT_OF(readers); i++)
		readers[i] = pattern_reader_start(at(nodes.b, "1/w"), MIB, 1);
	await_waiters(nodes.b, COUNT_OF(readers));
	write_pattern(at(nodes.a, "1/w"), MIB, 1);
	for (size_t i = 0; i < COUNT_OF(readers); i++)
		assert_exit(readers[i], 0);
	assert_file_pattern(at(nodes.b, "1/w"), MIB, 1);
	assert_in_range(sys_metric(nodes.b, RECEIVED_BY("tcp")), MIB, 2 * MIB - 1);
	assert_settles(nodes.b, MIB);
}

static void waiting_open_holds_up_nothing_else_in_its_step(void **state)
{
	struct node *a = node_alone("");
	struct child *reader = waiter_start(a, "1/late");

	publish_text(at(a, "1/other"), "other");
	assert_string_equal(listing(at(a, "1")), "other");
	assert_absent(at(a, "1/late"));
	assert_true(child_running(reader));
}

static void interrupt_ends_only_that_wait(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct child *interrupted = waiter_start(nodes.a, "1/x");
	struct child *killed = waiter_start(nodes.a, "1/x");
	struct child *patient = waiter_start(nodes.a, "1/x");

	child_signal(interrupted, SIGINT);
	assert_exit(interrupted, SIGNALLED(SIGINT));
	child_kill(killed);
	await_waiters(nodes.a, 1);
	write_text(at(nodes.b, "1/x"), "at last");
	assert_string_equal(reader_text(patient), "at last");
}

static void suspended_reader_goes_on_waiting(void **state)
{
	struct node *a = node_alone("");
	struct child *reader = waiter_start(a, "1/x");

	child_signal(reader, SIGSTOP);
	/* Gives the kernel's interrupt time to reach the daemon. */
	publish_text(at(a, "1/other"), "");
	child_signal(reader, SIGCONT);
	write_text(at(a, "1/x"), "resumed");
	assert_string_equal(reader_text(reader), "resumed");
}

static void wait_times_out_with_a_sentence(void **state)
{
	struct node *a = node_alone("--timeout 0.1");

	assert_errno(open(at(a, "41/tardy"), O_RDONLY), ETIMEDOUT);
	assert_true(sys_has_event(a, "tardy"));
	assert_settles(a, 0);
}

static void nonblocking_open_takes_only_what_is_there(void **state)
{
	struct cluster nodes = cluster_pair("");

	assert_errno(open(at(nodes.b, "1/w"), O_RDONLY | O_NONBLOCK), ENOENT);
	publish_pattern(at(nodes.a, "1/w"), MIB, 1);
	int fd = must(open(at(nodes.b, "1/w"), O_RDONLY | O_NONBLOCK));

	assert_fd_pattern(fd, MIB, 1);
	close(fd);
}

static void names_that_programs_probe_for_do_not_wait(void **state)
{
	static const char *const names[] = { ".git", "<stdin>", "model.pyc", "__0.metadata" };
	struct node *a = node_alone("");

	for (size_t i = 0; i < COUNT_OF(names); i++) {
		assert_errno(open(at(a, "1/%s", names[i]), O_RDONLY), ENOENT);
		publish_text(at(a, "1/%s", names[i]), "there");
		assert_file_text(at(a, "1/%s", names[i]), "there");
	}
}

static void looking_at_an_absent_key_does_not_wait(void **state)
{
	struct cluster nodes = cluster_pair("");
	const char *path = at(nodes.a, "1/absent");

	assert_absent(path);
	assert_errno(access(path, R_OK), ENOENT);
	assert_errno(getxattr(path, "user.tensorfs.shape", NULL, 0), ENOENT);
	assert_errno(open(path, O_WRONLY), ENOENT);
	assert_errno(unlink(path), ENOENT);
	shell("! test -e %s && ! ls %s", path, path);
}

static void looking_at_a_key_does_not_move_it(void **state)
{
	struct cluster nodes = cluster_pair("");

	publish_pattern(at(nodes.a, "1/w"), MIB, 1);
	assert_int_equal(size_of(at(nodes.b, "1/w")), MIB);
	must(access(at(nodes.b, "1/w"), R_OK));
	assert_contains(shell("ls -l %s", at(nodes.b, "1")), "1048576");
	assert_string_equal(attribute(at(nodes.b, "1/w"), "shape"), "1048576");
	assert_string_equal(attribute(at(nodes.b, "1/w"), "transport"), "none");
	assert_int_equal(sys_metric(nodes.b, POOL_USED), 0);
}

static void listing_shows_the_keys_of_every_node(void **state)
{
	struct cluster nodes = cluster_trio("");

	publish_text(at(nodes.a, "1/from-a"), "a");
	publish_text(at(nodes.b, "1/from-b"), "b");
	publish_text(at(nodes.c, "1/from-c"), "c");
	assert_file_text(at(nodes.b, "1/from-a"), "a");
	assert_string_equal(listing(at(nodes.a, "1")), "from-a from-b from-c");
	assert_string_equal(listing(at(nodes.c, "1")), "from-a from-b from-c");
}

static void old_bytes_stay_with_whoever_has_them_open_or_mapped(void **state)
{
	struct cluster nodes = cluster_pair("");

	write_pattern(at(nodes.a, "1/w"), MIB, 1);
	int near = open_to_read(at(nodes.a, "1/w"));
	int far = open_to_read(at(nodes.b, "1/w"));
	void *mapping = map_file(near, MIB, PROT_READ);

	write_pattern(at(nodes.a, "1/w"), 100 * KIB, 2);
	assert_file_pattern(at(nodes.a, "1/w"), 100 * KIB, 2);
	assert_file_pattern(at(nodes.b, "1/w"), 100 * KIB, 2);
	assert_pattern(mapping, MIB, 1);
	assert_fd_pattern(near, MIB, 1);
	assert_fd_pattern(far, MIB, 1);
	must(munmap(mapping, MIB));
	close(near);
	close(far);
	assert_settles(nodes.a, 100 * KIB);
	assert_settles(nodes.b, 100 * KIB);
}

static void unlink_removes_a_key_everywhere(void **state)
{
	struct cluster nodes = cluster_trio("");

	write_pattern(at(nodes.a, "1/w"), MIB, 1);
	int held = open_to_read(at(nodes.b, "1/w"));

	must(unlink(at(nodes.c, "1/w")));
	assert_absent(at(nodes.a, "1/w"));
	assert_absent(at(nodes.b, "1/w"));
	assert_absent(at(nodes.c, "1/w"));
	assert_fd_pattern(held, MIB, 1);
	close(held);
	assert_settles(nodes.a, 0);
	assert_settles(nodes.b, 0);
}

static void removed_key_is_waited_for_again(void **state)
{
	struct node *a = node_alone("");

	publish_text(at(a, "1/x"), "first");
	assert_file_text(at(a, "1/x"), "first");
	assert_ok(tensorfs_unlink(client_connect(a), "1", "x"));
	struct child *reader = waiter_start(a, "1/x");

	write_text(at(a, "1/x"), "second");
	assert_string_equal(reader_text(reader), "second");
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(reader_may_come_before_the_writer),
		cmocka_unit_test(writer_may_come_before_the_reader),
		cmocka_unit_test(files_of_any_size_read_back_byte_for_byte),
		cmocka_unit_test(descriptor_that_waited_has_the_size_and_can_be_mapped),
		cmocka_unit_test(reads_may_start_anywhere),
		cmocka_unit_test(many_readers_bring_a_key_to_their_node_once),
		cmocka_unit_test(waiting_open_holds_up_nothing_else_in_its_step),
		cmocka_unit_test(interrupt_ends_only_that_wait),
		cmocka_unit_test(suspended_reader_goes_on_waiting),
		cmocka_unit_test(wait_times_out_with_a_sentence),
		cmocka_unit_test(nonblocking_open_takes_only_what_is_there),
		cmocka_unit_test(names_that_programs_probe_for_do_not_wait),
		cmocka_unit_test(looking_at_an_absent_key_does_not_wait),
		cmocka_unit_test(looking_at_a_key_does_not_move_it),
		cmocka_unit_test(listing_shows_the_keys_of_every_node),
		cmocka_unit_test(old_bytes_stay_with_whoever_has_them_open_or_mapped),
		cmocka_unit_test(unlink_removes_a_key_everywhere),
		cmocka_unit_test(removed_key_is_waited_for_again),
	};

	return cases_run(cases, COUNT_OF(cases), CASES_BOTH_READ_PATHS);
}
