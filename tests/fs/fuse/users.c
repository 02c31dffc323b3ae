/* Ordinary users: as the owner of a mount, as members of its group, and as strangers. */
#include <grp.h>
#include <sys/prctl.h>

#include "tests/harness/harness.h"
#include "tests/harness/user.h"

enum {
	USER = ORDINARY_USER,
	OTHER_USER = 65533
};

struct visitor {
	const struct node *node;
	const char *socket;
	gid_t group;
	gid_t further_group;
};

static void require_root(void)
{
	if (geteuid() != 0)
		skip_because("acting as other users needs root");
	must(chmod(case_folder(), 0755));
}

static void ordinary_user_mounts_exchanges_and_unmounts(void **state)
{
	become_ordinary_user();
	struct cluster nodes = cluster_pair("");
	struct child *reader = waiter_start(nodes.b, "1/greeting");

	shell("echo hello > %s", at(nodes.a, "1/greeting"));
	assert_string_equal(reader_text(reader), "hello\n");
	assert_ok(put_pattern(client_connect(nodes.a), "1", "w", MIB, 1));
	assert_file_pattern(at(nodes.b, "1/w"), MIB, 1);
	assert_exit(child_tensorfs("umount %s", nodes.b->mount), 0);
	node_await_stop(nodes.b);
}

static void ordinary_user_recovers_a_dead_mount(void **state)
{
	become_ordinary_user();
	struct node *a = node_alone("");

	node_kill(a);
	node_start_detached(a);
	write_text(at(a, "1/x"), "again");
	assert_file_text(at(a, "1/x"), "again");
}

/* An ordinary user's daemon cannot see which system call this process, or a fork of it, is in. */
static struct node *node_that_cannot_inspect_us(void)
{
	become_ordinary_user();
	struct node *a = node_alone("");

	must(prctl(PR_SET_DUMPABLE, 0));
	return a;
}

static void uninspectable_caller_waits_in_open(void **state)
{
	struct node *a = node_that_cannot_inspect_us();
	struct child *first = waiter_start(a, "1/x");
	struct child *second = waiter_start(a, "1/x");

	write_text(at(a, "1/x"), "seen");
	assert_string_equal(reader_text(first), "seen");
	assert_string_equal(reader_text(second), "seen");
}

static void uninspectable_caller_sees_absent_keys_as_absent(void **state)
{
	struct node *a = node_that_cannot_inspect_us();

	assert_absent(at(a, "1/x"));
	assert_errno(access(at(a, "1/x"), F_OK), ENOENT);
	assert_errno(access(at(a, "1/y"), R_OK), ENOENT);
	assert_errno(unlink(at(a, "1/z")), ENOENT);
	assert_string_equal(listing(at(a, "1")), "");
	assert_ok(put_text(client_connect(a), "1", "x", "now"));
	assert_int_equal(size_of(at(a, "1/x")), 3);
	assert_file_text(at(a, "1/x"), "now");
}

static void uninspectable_caller_creates_exclusively_as_cp_does(void **state)
{
	struct node *a = node_that_cannot_inspect_us();

	assert_false(exists(at(a, "1/x")));
	int fd = must(open(at(a, "1/x"), O_WRONLY | O_CREAT | O_EXCL, 0644));

	fd_write_text(fd, "copied");
	must(close(fd));
	assert_file_text(at(a, "1/x"), "copied");
	assert_errno(open(at(a, "1/x"), O_WRONLY | O_CREAT | O_EXCL, 0644), EEXIST);
}

static void uninspectable_caller_saves_by_rename(void **state)
{
	struct node *a = node_that_cannot_inspect_us();

	must(mkdir(at(a, "named"), 0755));
	int fd = must(open(at(a, "named/.tmp1"), O_RDWR | O_CREAT | O_EXCL, 0644));

	fd_write_text(fd, "saved");
	must(close(fd));
	must(rename(at(a, "named/.tmp1"), at(a, "named/model")));
	assert_file_text(at(a, "named/model"), "saved");
}

static int visit_as_member(void *argument)
{
	const struct visitor *visitor = argument;

	change_user(OTHER_USER, visitor->group, visitor->further_group);
	assert_file_text(at(visitor->node, "1/x"), "shared");
	publish_text(at(visitor->node, "1/reply"), "thanks");
	assert_string_equal(view_text(client_connect(visitor->node), "1", "x"), "shared");
	return 0;
}

static int visit_as_stranger(void *argument)
{
	const struct visitor *visitor = argument;
	struct tensorfs *fs = NULL;

	change_user(OTHER_USER, OTHER_USER, OTHER_USER);
	assert_errno(open(at(visitor->node, "1/x"), O_RDONLY), EACCES);
	assert_int_equal(write_error(at(visitor->node, "1/y"), 1), EACCES);
	assert_errno(unlink(at(visitor->node, "1/x")), EACCES);
	assert_status(tensorfs_connect(visitor->node->mount, &fs), -EACCES);
	setenv("TENSORFS_SOCKET", visitor->socket, 1);
	assert_true(tensorfs_connect(NULL, &fs) < 0);
	return 0;
}

static struct visitor visit_to(const char *flags)
{
	require_root();
	struct node *a = node_alone(flags);

	publish_text(at(a, "1/x"), "shared");
	return (struct visitor){ a, sys_status(a, "socket"), USER, USER };
}

static const char *allow_group(void)
{
	const struct group *group = getgrgid(USER);

	if (!group)
		skip_because("there is no group %d", USER);
	return format("--allow-group %s", group->gr_name);
}

static void other_users_are_kept_out(void **state)
{
	struct visitor visitor = visit_to("");

	assert_exit(child_fork(visit_as_stranger, &visitor), 0);
}

static void allow_group_admits_its_members(void **state)
{
	struct visitor visitor = visit_to(allow_group());

	assert_exit(child_fork(visit_as_member, &visitor), 0);
	assert_file_text(at(visitor.node, "1/reply"), "thanks");
}

static void allow_group_admits_by_supplementary_group(void **state)
{
	struct visitor visitor = visit_to(allow_group());

	visitor.group = OTHER_USER;
	assert_exit(child_fork(visit_as_member, &visitor), 0);
}

static void allow_group_admits_nobody_else(void **state)
{
	struct visitor visitor = visit_to(allow_group());

	assert_exit(child_fork(visit_as_stranger, &visitor), 0);
	assert_file_text(at(visitor.node, "1/x"), "shared");
}

static void unknown_group_is_refused(void **state)
{
	struct child *command =
		node_command(node_create(NULL, "--allow-group no-such-group"), false);

	assert_in_range(child_wait(command), 1, 2);
	assert_contains(child_output(command), "no-such-group");
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(ordinary_user_mounts_exchanges_and_unmounts),
		cmocka_unit_test(ordinary_user_recovers_a_dead_mount),
		cmocka_unit_test(uninspectable_caller_waits_in_open),
		cmocka_unit_test(uninspectable_caller_sees_absent_keys_as_absent),
		cmocka_unit_test(uninspectable_caller_creates_exclusively_as_cp_does),
		cmocka_unit_test(uninspectable_caller_saves_by_rename),
		cmocka_unit_test(other_users_are_kept_out),
		cmocka_unit_test(allow_group_admits_its_members),
		cmocka_unit_test(allow_group_admits_by_supplementary_group),
		cmocka_unit_test(allow_group_admits_nobody_else),
		cmocka_unit_test(unknown_group_is_refused),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
