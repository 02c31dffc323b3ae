/* The memory that the records of keys take: its limit, and giving it back. */
#include <sched.h>
#include <sys/mount.h>

#include "tests/harness/harness.h"

#define SMALL "--key-memory 64K"
#define KEYS_MAX 1000 /* far more than that holds */
#define BATCH 10000

static uint64_t key_memory(const struct node *node)
{
	return sys_metric(node, "tensorfs_key_memory_bytes");
}

/* Gives how many keys went in before one was refused in the name of `full`. */
static int fill(struct tensorfs *fs, const char *step, const struct node *full)
{
	int count = 0, status;

	while (!(status = put_text(fs, step, format("k%d", count), "v")) && count < KEYS_MAX)
		count++;
	assert_status(status, -ENOSPC);
	assert_contains(tensorfs_error(),
			format("node %s has no room for another key", full->name));
	assert_contains(tensorfs_error(), "--key-memory");
	assert_in_range(key_memory(full), 63 * KIB, 65 * KIB);
	return count;
}

static void full_node_refuses_keys_and_goes_on_serving(void **state)
{
	struct node *a = node_alone(SMALL);
	struct tensorfs *fs = client_connect(a);
	int64_t sum;

	assert_ok(tensorfs_add(fs, "0", "counter", 1, NULL, &sum));

	int count = fill(fs, "1", a);

	/* The key that was refused may have left a little room. */
	for (int i = 0; !tensorfs_add(fs, "1", format("c%d", i), 1, NULL, &sum); i++)
		assert_true(i < 2);
	assert_contains(tensorfs_error(), "--key-memory");
	assert_int_equal(write_error(at(a, "1/file"), 0), ENOSPC);
	assert_errno(symlink("k0", at(a, "1/link")), ENOSPC);
	assert_absent(at(a, "1/k%d", count));
	assert_string_equal(view_text(fs, "1", "k0"), "v");
	assert_ok(tensorfs_add(fs, "0", "counter", 1, NULL, &sum));
	assert_int_equal(sum, 2);

	assert_ok(tensorfs_remove(fs, "1"));
	assert_int_equal(fill(fs, "2", a), count);
	assert_ok(tensorfs_remove(fs, "2"));
	assert_ok(tensorfs_remove(fs, "0"));
	assert_int_equal(key_memory(a), 0);
}

static void steps_are_limited_too(void **state)
{
	struct node *a = node_alone(SMALL);
	struct tensorfs *fs = client_connect(a);
	int count = 0;

	while (!mkdir(at(a, "s%d", count), 0755))
		assert_true(++count < KEYS_MAX);
	assert_int_equal(errno, ENOSPC);
	assert_in_range(strtol(sys_status(a, "step-records"), NULL, 10), count, count + 1);
	assert_status(put_text(fs, "7", "k", "v"), -ENOSPC);
	assert_contains(tensorfs_error(), "no room for another step");
	assert_ok(put_text(fs, "s0", "k", "v"));
	assert_ok(tensorfs_abort(fs, "8", "still works"));
}

static void folders_and_queued_values_count_too(void **state)
{
	struct node *a = node_alone(SMALL " --task worker:0");
	struct tensorfs *fs = client_connect(a);
	const char *edge = edge_key(0, "CPU:0", "*", 0, "CPU:0", "x");
	int plain = fill(fs, "1", a), count = 0;

	assert_ok(tensorfs_remove(fs, "1"));
	while (!put_text(fs, "2", format("%d/a/b/c/d/e/f/g/k", count), "v"))
		assert_true(++count < plain / 2);
	assert_contains(tensorfs_error(), "--key-memory");
	assert_ok(tensorfs_remove(fs, "2"));
	for (count = 0; !put_text(fs, "3", edge, "v");)
		assert_true(++count < plain);
	assert_contains(tensorfs_error(), "--key-memory");
	while (count--)
		assert_string_equal(recv_text(fs, "3", edge), "v");
	await_metric(a, "tensorfs_key_memory_bytes", 0);
}

static void full_home_refuses_new_keys_of_others_but_lets_them_replace(void **state)
{
	struct node *a = node_lead(""), *home = node_join(a, SMALL);
	struct tensorfs *fs = client_connect(a);
	int closing = open_to_write(at(a, "1/file"));
	int count = fill(fs, "1", home);

	assert_int_equal(sys_metric(home, "tensorfs_copies"), 0);
	assert_int_equal(sys_metric(a, "tensorfs_keys"), count);
	fd_write_text(closing, "too late");
	assert_errno(close(closing), ENOSPC);
	assert_ok(put_text(fs, "1", "k0", "new"));
	publish_text(at(a, "1/k1"), "newer");

	struct tensorfs *reader = client_connect(home);

	assert_string_equal(view_text(reader, "1", "k0"), "new");
	assert_string_equal(view_text(reader, "1", "k1"), "newer");
}

static void spare_copies_give_way(void **state)
{
	struct node *a = node_lead(SMALL), *b = node_join(a, "");
	struct tensorfs *reader = client_connect(a), *writer = client_connect(b);

	for (int i = 0; i < KEYS_MAX; i++) {
		assert_ok(put_text(writer, "1", format("k%d", i), "v"));
		assert_string_equal(view_text(reader, "1", format("k%d", i)), "v");
	}
	assert_in_range(key_memory(a), 63 * KIB, 65 * KIB);
	assert_true(fill(reader, "2", a) > 100);
	assert_int_equal(sys_metric(a, "tensorfs_copies"), sys_metric(a, "tensorfs_keys"));
}

static void full_node_keeps_no_replica(void **state)
{
	struct node *a = node_lead(SMALL), *b = node_join(a, "--copies 2");

	fill(client_connect(a), "1", a);
	assert_status(put_text(client_connect(b), "2", "w", "v"), -ENOSPC);
	assert_int_equal(sys_metric(a, "tensorfs_copies"), sys_metric(a, "tensorfs_keys"));
}

static void pretend_cgroup(size_t limit)
{
	if (unshare(CLONE_NEWNS) != 0)
		skip_because("no mount namespace can be made: %s", strerror(errno));
	must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	must(mount("tmpfs", "/sys/fs/cgroup", "tmpfs", 0, NULL));
	must(mkdir("/sys/fs/cgroup/memory", 0755));
	write_text("/sys/fs/cgroup/memory.max", format("%zu\n", limit));
	write_text("/sys/fs/cgroup/memory/memory.limit_in_bytes", format("%zu\n", limit));
}

static void cgroup_sets_the_limit_and_a_larger_pool_is_called_out(void **state)
{
	static const char warning[] = "the host pool may grow to 256 MiB, but";

	pretend_cgroup(128 * MIB);

	struct node *a = node_create(NULL, "--host-memory 256M");
	struct node *b = node_alone("--host-memory 64M");
	struct child *command = node_command(a, false);

	assert_exit(command, 0);
	assert_contains(child_output(command), warning);
	assert_true(sys_has_event(a, warning));
	assert_contains(
		shell("\"$TENSORFS_BIN\" doctor %s | grep -A1 '^warning  *memory'", a->mount),
		warning);
	shell("\"$TENSORFS_BIN\" umount %s", a->mount);

	assert_string_equal(sys_status(b, "key-memory-limit"), format("%zu", 32 * MIB));
	assert_false(sys_has_event(b, "may grow to"));
	shell("\"$TENSORFS_BIN\" doctor %s | grep '^ok  *memory'", b->mount);
}

static void doctor_warns_of_records_that_are_nearly_full(void **state)
{
	struct node *a = node_alone(SMALL);

	fill(client_connect(a), "1", a);
	assert_contains(
		shell("\"$TENSORFS_BIN\" doctor %s | grep -A1 '^warning  *memory'", a->mount),
		"raise --key-memory");
}

static size_t memory_of(const struct node *node, const char *label)
{
	const char *status = read_text(format("/proc/%d/status", node->daemon->pid));

	return strtoull(strstr(status, label) + strlen(label), NULL, 10) * KIB;
}

static void skip_if_sanitized(void)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
	skip_because("the sanitizer has a malloc() of its own");
#endif
}

static int put_batch(struct tensorfs *fs, int step)
{
	static struct tensorfs_item *items;

	items = items ? items : items_make(BATCH);
	for (size_t i = 0; i < BATCH; i++)
		items[i].tensor = host_bytes("v", 1);
	return tensorfs_run(fs, TENSORFS_OP_PUT, format("%d", step), items, BATCH, NULL);
}

static void small_keys_end_in_enospc_well_inside_the_cgroup(void **state)
{
	skip_if_sanitized();
	pretend_cgroup(128 * MIB);

	struct node *a = node_alone("--host-memory 64M");
	struct tensorfs *fs = client_connect(a);

	for (int step = 0; !put_batch(fs, step); step++)
		assert_true(step < 20);
	assert_contains(tensorfs_error(), "--key-memory");
	assert_true(sys_metric(a, "tensorfs_keys") > 50000);
	await_recorded(a);
	assert_in_range(memory_of(a, "VmHWM:"), 32 * MIB, 120 * MIB);
}

static void heap_goes_back_after_keys_do(void **state)
{
	const int steps = 50;

	skip_if_sanitized();

	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);
	size_t before = memory_of(a, "RssAnon:");

	for (int step = 0; step < steps; step++)
		assert_ok(put_batch(fs, step));

	/* What is counted is about what is taken. */
	assert_eventually(memory_of(a, "RssAnon:") - before < key_memory(a) * 9 / 8);
	assert_true(memory_of(a, "RssAnon:") - before > key_memory(a) * 7 / 8);
	assert_ok(put_text(fs, "last", "w", "keeps the top of the heap in use"));
	for (int step = 0; step < steps; step++)
		assert_ok(tensorfs_remove(fs, format("%d", step)));
	assert_eventually(memory_of(a, "RssAnon:") < before + 40 * MIB);
}

static void stuck_disk_holds_up_no_put_and_takes_little_memory(void **state)
{
	const char *library = getenv("TENSORFS_TEST_STUCK_DISK");

	skip_if_sanitized();
	if (!library)
		skip_because("TENSORFS_TEST_STUCK_DISK does not name the library that stalls");
	setenv("TENSORFS_TEST_STUCK", outside("stuck"), 1);
	setenv("LD_PRELOAD", library, 1);

	struct node *a = node_alone("--key-memory 8M");
	struct tensorfs *fs = client_connect(a);

	unsetenv("LD_PRELOAD");
	write_text(outside("stuck"), "");
	for (int round = 0; round < 20; round++) {
		assert_ok(put_batch(fs, 1));
		assert_ok(tensorfs_remove(fs, "1"));
	}
	assert_true(sys_has_event(a, "so keys go unrecorded"));
	assert_in_range(sys_metric(a, "tensorfs_unrecorded_bytes"), 2 * MIB, 3 * MIB);
	must(unlink(outside("stuck")));
	await_recorded(a);
	assert_ok(put_text(fs, "2", "recorded", "v"));
	await_recorded(a);
	node_kill(a);
	node_start(a);
	assert_int_equal(sys_rows(a, "lost"), 1);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(full_node_refuses_keys_and_goes_on_serving),
		cmocka_unit_test(steps_are_limited_too),
		cmocka_unit_test(folders_and_queued_values_count_too),
		cmocka_unit_test(full_home_refuses_new_keys_of_others_but_lets_them_replace),
		cmocka_unit_test(spare_copies_give_way),
		cmocka_unit_test(full_node_keeps_no_replica),
		cmocka_unit_test(cgroup_sets_the_limit_and_a_larger_pool_is_called_out),
		cmocka_unit_test(doctor_warns_of_records_that_are_nearly_full),
		cmocka_unit_test(small_keys_end_in_enospc_well_inside_the_cgroup),
		cmocka_unit_test(heap_goes_back_after_keys_do),
		cmocka_unit_test(stuck_disk_holds_up_no_put_and_takes_little_memory),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
