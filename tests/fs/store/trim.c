/* tensorfs_trim() on the host pool. */
#include <tensorfs/admin.h>

#include "tests/harness/harness.h"

#define SEGMENT (32 * MIB)

static uint64_t trim(struct tensorfs *fs)
{
	uint64_t size;

	assert_ok(tensorfs_trim(fs, NULL, &size));
	return size;
}

static bool maps_pool(pid_t pid)
{
	return strstr(read_text(format("/proc/%d/maps", pid)), "tensorfs-pool");
}

static size_t shared_bytes(pid_t pid)
{
	const char *line = strstr(read_text(format("/proc/%d/status", pid)), "RssShmem:");

	assert_non_null(line);
	return strtoull(strchr(line, ':') + 1, NULL, 10) * KIB;
}

static void memory_is_unmapped_at_both_ends_when_it_returns(void **state)
{
	struct node *a = node_alone("");
	struct tensorfs *fs = client_connect(a);

	assert_int_equal(trim(fs), 0);
	for (unsigned round = 0; round < 2; round++) {
		assert_ok(put_pattern(fs, "1", "w", SEGMENT + 1, round));
		assert_key_pattern(fs, "1", "w", SEGMENT + 1, round);
		assert_ok(tensorfs_unlink(fs, "1", "w"));
		assert_true(maps_pool(getpid()) && maps_pool(a->daemon->pid));
		assert_int_equal(trim(fs), 2 * SEGMENT);
		assert_false(maps_pool(getpid()) || maps_pool(a->daemon->pid));
	}
	assert_ok(tensorfs_trim(fs, NULL, NULL));
}

static void spare_copies_go_but_what_is_published_or_viewed_stays(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *a = client_connect(nodes.a), *b = client_connect(nodes.b);

	assert_ok(put_pattern(a, "1", "viewed", SEGMENT, 1));
	assert_ok(put_pattern(a, "1", "spare", SEGMENT, 2));
	struct tensorfs_tensor view = view_on(b, "1", "viewed", TENSORFS_HOST);

	assert_key_pattern(b, "1", "spare", SEGMENT, 2);
	assert_int_equal(trim(a), 0);
	assert_int_equal(trim(b), SEGMENT);
	assert_pattern(view.data, SEGMENT, 1);
	assert_key_pattern(b, "1", "spare", SEGMENT, 2);
}

static void thousands_of_spare_copies_all_go(void **state)
{
	enum {
		COUNT = 2500
	};
	struct cluster nodes = cluster_pair("");
	struct tensorfs *a = client_connect(nodes.a), *b = client_connect(nodes.b);
	struct tensorfs_item *items = items_make(COUNT);
	char *bytes = scratch(9000);

	for (size_t i = 0; i < COUNT; i++)
		items[i].tensor = host_bytes(bytes, 9000);
	assert_ok(tensorfs_run(a, TENSORFS_OP_PUT, "1", items, COUNT, NULL));
	assert_ok(tensorfs_run(b, TENSORFS_OP_GET, "1", items, COUNT, NULL));
	assert_int_equal(sys_memory(nodes.b, "host", "BLOCKS"), COUNT);
	assert_int_equal(trim(b), SEGMENT);
}

static int fill_and_release(void *node)
{
	struct tensorfs *fs = client_connect(node);
	struct tensorfs_tensor tensor = alloc_bytes(fs, SEGMENT, TENSORFS_HOST);

	memset(tensor.data, 1, SEGMENT);
	release(fs, &tensor);
	child_hold();
}

static void stopped_client_keeps_no_page(void **state)
{
	struct node *a = node_alone("");
	struct child *other = child_fork(fill_and_release, a);

	child_await_hold(other);
	child_signal(other, SIGSTOP);
	assert_eventually(process_stopped(other->pid));
	assert_true(shared_bytes(other->pid) > SEGMENT / 2);
	assert_int_equal(trim(client_connect(a)), SEGMENT);
	assert_true(maps_pool(other->pid));
	assert_true(shared_bytes(other->pid) < SEGMENT / 2);
}

static void view_outlives_a_node_that_gives_memory_back_as_it_stops(void **state)
{
	struct cluster nodes = cluster_pair("--idle-timeout 0.001");
	struct tensorfs *b = client_connect(nodes.b);
	struct tensorfs_tensor tensor = alloc_bytes(b, MIB, TENSORFS_HOST);

	pattern_fill(tensor.data, MIB, 1, 0);
	node_freeze(nodes.a); /* so that leaving takes a while */
	node_stop(nodes.b);
	node_thaw(nodes.a);
	assert_pattern(tensor.data, MIB, 1);
}

static void device_that_is_not_there_is_refused(void **state)
{
	struct tensorfs *fs = client_connect(node_alone(""));
	uint64_t size = 1;

	assert_status(tensorfs_trim(fs, OPTIONS(.device = TENSORFS_GPU(0)), &size), -ENODEV);
	assert_int_equal(size, 0);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(memory_is_unmapped_at_both_ends_when_it_returns),
		cmocka_unit_test(spare_copies_go_but_what_is_published_or_viewed_stays),
		cmocka_unit_test(thousands_of_spare_copies_all_go),
		cmocka_unit_test(stopped_client_keeps_no_page),
		cmocka_unit_test(view_outlives_a_node_that_gives_memory_back_as_it_stops),
		cmocka_unit_test(device_that_is_not_there_is_refused),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
