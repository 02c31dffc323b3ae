/* Unmodified programs write on one node and read on another, and must see what a disk shows. */
#include "tests/harness/harness.h"
#include "tests/harness/user.h"

static void require_command(const char *name)
{
	if (child_wait(child_shell("command -v %s", name)))
		skip_because("%s is not installed", name);
}

/* An ordinary user may be unable to reach the sources. */
static void fetch_script(void)
{
	require_command("rsync");
	shell("install -m 755 \"$TENSORFS_TEST_SOURCES/programs.sh\" %s", outside("programs.sh"));
}

static void run_script(const char *name, const char *write, const char *read)
{
	const char *output = outside(format("%s.out", name));

	must(mkdir(outside(name), 0755));
	write_text(output, "");

	struct child *script = child_shell("exec %s %s %s %s >>%s", outside("programs.sh"), write,
					   read, outside(name), output);

	/* It starts hundreds of programs, so patience runs out only if it stops printing. */
	for (off_t printed = 0; child_running(script); printed = size_of(output))
		assert_eventually(!child_running(script) || size_of(output) > printed);
	assert_exit(script, 0);
}

static void compare_with_a_disk(struct cluster nodes)
{
	must(mkdir(outside("disk"), 0755));
	run_script("expected", outside("disk"), outside("disk"));
	run_script("found", nodes.a->mount, nodes.b->mount);
	assert_contains(read_text(outside("expected.out")), "== try_tar/sub/folder");
	shell("diff -au %s %s", outside("expected.out"), outside("found.out"));
	shell("rm -rf %s/try_*", nodes.b->mount);
	assert_string_equal(listing(nodes.a->mount), ".sys");
	assert_settles(nodes.a, 0);
	assert_settles(nodes.b, 0);
}

static void programs_see_what_a_disk_shows(void **state)
{
	fetch_script();
	compare_with_a_disk(cluster_pair(""));
}

static void so_they_do_on_an_ordinary_users_mount(void **state)
{
	fetch_script();
	become_ordinary_user();
	compare_with_a_disk(cluster_pair("--page-cache"));
}

/* As under Yama: a daemon with fewer capabilities than its callers cannot see their calls. */
static void so_they_do_where_the_daemon_cannot_inspect_them(void **state)
{
	const char *wrapper = outside("without-ptrace");

	if (geteuid() != 0)
		skip_because("giving the daemon fewer rights than its callers needs root");
	require_command("setpriv");
	fetch_script();
	write_text(wrapper,
		   format("#!/bin/sh\nexec setpriv --bounding-set -sys_ptrace '%s' \"$@\"\n",
			  getenv("TENSORFS_BIN")));
	must(chmod(wrapper, 0755));
	must(setenv("TENSORFS_BIN", wrapper, 1));
	compare_with_a_disk(cluster_pair(""));
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(programs_see_what_a_disk_shows),
		cmocka_unit_test(so_they_do_on_an_ordinary_users_mount),
		cmocka_unit_test(so_they_do_where_the_daemon_cannot_inspect_them),
	};

	return cases_run(cases, COUNT_OF(cases), CASES_SLOW);
}
