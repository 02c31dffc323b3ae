/*
 * The host pool under memory pressure. Each case has a mount namespace in which its own files stand
 * for /proc/meminfo and the control groups, so that no real memory runs short.
 */
#include <sched.h>
#include <sys/inotify.h>
#include <sys/mount.h>

#include "tests/harness/harness.h"

#define SEGMENT (32 * MIB)
#define WARM (3 * SEGMENT)
#define GROUPS "/sys/fs/cgroup"

/* A limit of 1 GiB has a margin of a quarter of it. */
#define LIMIT GIB
#define SAFE_USAGE (768 * MIB)

/* In place and with one write, so that the daemon never sees half of it. */
static void overwrite(const char *path, const char *text)
{
	int fd = must(open(path, O_WRONLY | O_CREAT, 0644));

	fd_write_text(fd, format("%-200s\n", text));
	must(close(fd));
}

static void set_number(const char *path, size_t number)
{
	overwrite(path, format("%zu", number));
}

static void set_available(size_t size)
{
	overwrite(outside("meminfo"),
		  format("MemTotal: %zu kB\nMemFree: 4 kB\nMemAvailable: %zu kB", LIMIT / KIB,
			 size / KIB));
}

static struct node *node_in_groups(const char *groups, const char *flags)
{
	if (unshare(CLONE_NEWNS) != 0)
		skip_because("no mount namespace can be made: %s", strerror(errno));
	must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	must(mount("tmpfs", GROUPS, "tmpfs", 0, NULL));
	set_available(LIMIT);
	must(mount(outside("meminfo"), "/proc/meminfo", NULL, MS_BIND, NULL));

	struct node *a = node_alone(flags);

	write_text(outside("groups"), groups);
	must(mount(outside("groups"), format("/proc/%d/cgroup", a->daemon->pid), NULL, MS_BIND,
		   NULL));
	return a;
}

static uint64_t mapped(const struct node *node)
{
	return sys_memory(node, "host", "MAPPED");
}

static int watch_looks(void)
{
	int fd = must(inotify_init1(IN_CLOEXEC));

	must(inotify_add_watch(fd, outside("meminfo"), IN_OPEN));
	return fd;
}

/* The second look starts only when the node has acted on the first. */
static void assert_stays_warm(const struct node *node)
{
	int looks = watch_looks();
	struct inotify_event event;

	for (int i = 0; i < 2; i++) {
		await_readable(looks);
		must(read(looks, &event, sizeof(event)));
	}
	must(close(looks));
	assert_int_equal(mapped(node), WARM);
}

static void warm_up(const struct node *node)
{
	assert_ok(try_alloc(client_connect(node), WARM, NULL));
	assert_stays_warm(node);
}

static void empty_segments_go_back_when_the_host_runs_short(void **state)
{
	struct node *a = node_in_groups("", "");
	struct tensorfs *fs = client_connect(a);

	assert_ok(put_pattern(fs, "1", "w", MIB, 1));
	assert_ok(try_alloc(fs, WARM - MIB, NULL));
	assert_stays_warm(a);
	set_available(LIMIT - SAFE_USAGE - MIB);
	assert_eventually(mapped(a) == SEGMENT);
	assert_key_pattern(fs, "1", "w", MIB, 1);
}

static void idle_timeout_does_not_hold_memory_that_is_short(void **state)
{
	struct node *a = node_in_groups("", "--idle-timeout 3600");

	warm_up(a);
	set_available(0);
	assert_eventually(mapped(a) == 0);
}

static void version_2_counts_an_ancestor_but_not_its_page_cache(void **state)
{
	struct node *a = node_in_groups("0::/pod/job\n", "");

	shell("mkdir -p " GROUPS "/pod/job");
	overwrite(GROUPS "/pod/job/memory.max", "max");
	overwrite(GROUPS "/pod/memory.stat", "file 999999999\nshmem 999999999\n"
					     "inactive_file 134217728\nactive_file 134217728");
	set_number(GROUPS "/pod/memory.current", LIMIT);
	set_number(GROUPS "/pod/memory.max", LIMIT);
	warm_up(a);
	overwrite(GROUPS "/pod/memory.stat", "file 999999999\nshmem 999999999\n"
					     "inactive_file 134217728\nactive_file 4096");
	assert_eventually(mapped(a) == 0);
}

static void version_2_gives_way_before_it_is_throttled(void **state)
{
	struct node *a = node_in_groups("0::/\n", "");

	overwrite(GROUPS "/memory.max", "max");
	set_number(GROUPS "/memory.high", LIMIT);
	set_number(GROUPS "/memory.current", SAFE_USAGE);
	warm_up(a);
	set_number(GROUPS "/memory.current", SAFE_USAGE + MIB);
	assert_eventually(mapped(a) == 0);
}

/* A container sees its own group as the root, under a path that names it as the host does. */
static void version_1_is_found_from_inside_a_container(void **state)
{
	struct node *a = node_in_groups("5:cpu:/other\n4:memory:/docker/1f\n0::/\n", "");

	shell("mkdir " GROUPS "/memory");
	overwrite(GROUPS "/memory/memory.stat", "inactive_file 0\ntotal_inactive_file 134217728\n"
						"total_active_file 134217728");
	set_number(GROUPS "/memory/memory.usage_in_bytes", LIMIT);
	set_number(GROUPS "/memory/memory.limit_in_bytes", LIMIT);
	warm_up(a);
	overwrite(GROUPS "/memory/memory.stat", "total_inactive_file 0\ntotal_active_file 0");
	assert_eventually(mapped(a) == 0);
}

static void node_with_nothing_to_give_back_does_not_look(void **state)
{
	struct node *a = node_in_groups("", "");

	warm_up(a);
	alloc_bytes(client_connect(a), WARM, TENSORFS_HOST);
	readable(watch_looks(), 300); /* one may have been under way */
	assert_false(readable(watch_looks(), 700));
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(empty_segments_go_back_when_the_host_runs_short),
		cmocka_unit_test(idle_timeout_does_not_hold_memory_that_is_short),
		cmocka_unit_test(version_2_counts_an_ancestor_but_not_its_page_cache),
		cmocka_unit_test(version_2_gives_way_before_it_is_throttled),
		cmocka_unit_test(version_1_is_found_from_inside_a_container),
		cmocka_unit_test(node_with_nothing_to_give_back_does_not_look),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
