/* The host pool: filling it, making room, and giving memory back. */
#include "tests/harness/harness.h"

#define POOL (16 * MIB)
#define SMALL_POOL "--host-memory 16M"

static void allocations_are_aligned_and_do_not_overlap(void **state)
{
	struct tensorfs *fs = client_connect(node_alone(""));
	struct tensorfs_tensor tensors[100];

	for (unsigned i = 0; i < COUNT_OF(tensors); i++) {
		tensors[i] = alloc_bytes(fs, 1 + i * 77, TENSORFS_HOST);
		assert_int_equal((uintptr_t)tensors[i].data % TENSORFS_ALIGNMENT, 0);
		pattern_fill(tensors[i].data, tensors[i].desc.size, i, 0);
	}
	for (unsigned i = 0; i < COUNT_OF(tensors); i++)
		assert_pattern(tensors[i].data, tensors[i].desc.size, i);
}

static void full_pool_refuses_and_says_how_to_enlarge_it(void **state)
{
	struct node *a = node_alone(SMALL_POOL);
	struct tensorfs *fs = client_connect(a);

	assert_ok(put_pattern(fs, "1", "w", POOL, 1));
	assert_status(try_alloc(fs, 1, NULL), -ENOSPC);
	assert_contains(tensorfs_error(), "--host-memory");
	assert_int_equal(write_error(at(a, "1/more"), 1), ENOSPC);
	assert_settles(a, POOL);
	assert_key_pattern(fs, "1", "w", POOL, 1);
	assert_ok(tensorfs_unlink(fs, "1", "w"));
	assert_ok(try_alloc(fs, POOL, NULL));
	assert_settles(a, 0);
}

static void absurd_sizes_are_refused_without_wrapping(void **state)
{
	static const size_t sizes[] = { POOL + 1, 2 * GIB, 4 * GIB + 1, (size_t)1 << 62 };
	struct node *a = node_alone(SMALL_POOL);
	struct tensorfs *fs = client_connect(a);
	int fd = open_to_write(at(a, "1/w"));

	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		assert_status(try_alloc(fs, sizes[i], NULL), -ENOSPC);
		assert_errno(pwrite(fd, "x", 1, (off_t)sizes[i]), ENOSPC);
	}
	assert_true(try_alloc(fs, SIZE_MAX, NULL) < 0);
	close(fd);
	assert_settles(a, 0);
}

static void freed_space_anywhere_is_merged_and_reused(void **state)
{
	struct tensorfs *fs = client_connect(node_alone(SMALL_POOL));
	struct tensorfs_tensor tensors[POOL / MIB];

	for (size_t i = 0; i < COUNT_OF(tensors); i++)
		tensors[i] = alloc_bytes(fs, MIB, TENSORFS_HOST);
	release(fs, &tensors[3]);
	release(fs, &tensors[5]);
	release(fs, &tensors[4]);
	assert_ok(try_alloc(fs, 3 * MIB, NULL));
	assert_status(try_alloc(fs, 3 * MIB + 1, NULL), -ENOSPC);
}

static void library_can_wait_for_room(void **state)
{
	struct node *a = node_alone(SMALL_POOL);
	struct tensorfs *fs = client_connect(a);
	struct tensorfs_item item = { .tensor.desc = bytes_desc(POOL / 2) };
	struct tensorfs_request *request;

	assert_ok(put_pattern(fs, "1", "w", POOL, 1));
	assert_ok(tensorfs_start(fs, TENSORFS_OP_ALLOC, NULL, &item, 1,
				 OPTIONS(.flags = TENSORFS_WAIT_FOR_ROOM), &request));
	assert_status(
		try_alloc(fs, MIB, OPTIONS(.flags = TENSORFS_WAIT_FOR_ROOM, .timeout_ms = 50)),
		-ENOSPC);
	assert_false(readable(tensorfs_request_fd(request), 0));
	must(unlink(at(a, "1/w")));
	assert_ok(tensorfs_wait(request));
	tensorfs_request_free(request);
	release(fs, &item.tensor);
	assert_settles(a, 0);
}

static void spare_copies_make_room(void **state)
{
	struct node *a = node_lead("");
	struct node *b = node_join(a, SMALL_POOL);

	for (unsigned i = 0; i < 3; i++) {
		write_pattern(at(a, "1/%u", i), 10 * MIB, i);
		assert_key_pattern(client_connect(b), "1", format("%u", i), 10 * MIB, i);
	}
	assert_becomes(attribute(at(a, "1/0"), "holders"), "a");
	assert_key_pattern(client_connect(b), "1", "0", 10 * MIB, 0);
	publish_pattern(at(b, "1/own"), POOL, 9);
	assert_settles(b, POOL);
}

static void published_tensor_is_never_evicted(void **state)
{
	struct cluster nodes = cluster_pair(SMALL_POOL);

	publish_pattern(at(nodes.a, "1/theirs"), 10 * MIB, 1);
	publish_pattern(at(nodes.b, "1/ours"), 10 * MIB, 2);
	assert_errno(open(at(nodes.b, "1/theirs"), O_RDONLY), ENOSPC);
	assert_status(try_view(client_connect(nodes.b), "1", "theirs", NULL), -ENOSPC);
	assert_settles(nodes.a, 10 * MIB);
	assert_settles(nodes.b, 10 * MIB);
	assert_file_pattern(at(nodes.b, "1/ours"), 10 * MIB, 2);
}

static void spare_copy_in_use_is_not_evicted(void **state)
{
	struct node *a = node_lead("");
	struct tensorfs *fs = client_connect(node_join(a, SMALL_POOL));

	write_pattern(at(a, "1/w"), 10 * MIB, 1);
	struct tensorfs_tensor view = view_on(fs, "1", "w", TENSORFS_HOST);

	assert_status(try_alloc(fs, 10 * MIB, NULL), -ENOSPC);
	assert_pattern(view.data, 10 * MIB, 1);
	release(fs, &view);
	assert_ok(try_alloc(fs, 10 * MIB, NULL));
}

static void lone_file_can_fill_the_pool(void **state)
{
	struct node *a = node_alone(SMALL_POOL);

	write_pattern(at(a, "1/w"), POOL, 1);
	assert_file_pattern(at(a, "1/w"), POOL, 1);
}

static void files_that_grow_side_by_side_are_trimmed_at_publish(void **state)
{
	const size_t piece = 300 * KIB, size = 11 * piece;
	struct node *a = node_alone("");
	const char *data[] = { pattern_make(size, 0), pattern_make(size, 1) };
	const int fds[] = { open_to_write(at(a, "1/0")), open_to_write(at(a, "1/1")) };

	for (size_t done = 0; done < size; done += piece)
		for (size_t i = 0; i < COUNT_OF(fds); i++)
			assert_int_equal(write(fds[i], data[i] + done, piece), piece);
	for (unsigned i = 0; i < COUNT_OF(fds); i++) {
		must(close(fds[i]));
		assert_file_pattern(at(a, "1/%u", i), size, i);
	}
	assert_settles(a, 2 * size);
}

static void old_bytes_never_show_in_a_new_file(void **state)
{
	struct node *a = node_alone(SMALL_POOL);

	publish_pattern(at(a, "1/old"), POOL, 1);
	must(unlink(at(a, "1/old")));
	assert_settles(a, 0);
	int fd = open_to_write(at(a, "1/new"));

	must(fd_write_pattern(fd, KIB, 2));
	must(ftruncate(fd, 0));
	assert_int_equal(pwrite(fd, "", 1, MIB), 1);
	must(ftruncate(fd, 3 * MIB));
	must(close(fd));
	const char *bytes = read_text(at(a, "1/new"));

	assert_int_equal(size_of(at(a, "1/new")), 3 * MIB);
	assert_int_equal(memcmp(bytes, scratch(3 * MIB), 3 * MIB), 0);
}

static void free_segments_stay_warm(void **state)
{
	struct node *a = node_alone("");

	assert_ok(try_alloc(client_connect(a), 8 * MIB, NULL));
	assert_settles(a, 0);
	assert_true(sys_memory(a, "host", "MAPPED") >= 8 * MIB);
}

static void idle_segments_go_back_and_the_pool_grows_again(void **state)
{
	struct node *a = node_alone("--idle-timeout 0.1");
	struct tensorfs *fs = client_connect(a);

	for (unsigned round = 0; round < 2; round++) {
		assert_ok(put_pattern(fs, "1", "w", 8 * MIB, round));
		assert_file_pattern(at(a, "1/w"), 8 * MIB, round);
		assert_ok(tensorfs_unlink(fs, "1", "w"));
		assert_eventually(sys_memory(a, "host", "MAPPED") == 0);
	}
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(allocations_are_aligned_and_do_not_overlap),
		cmocka_unit_test(full_pool_refuses_and_says_how_to_enlarge_it),
		cmocka_unit_test(absurd_sizes_are_refused_without_wrapping),
		cmocka_unit_test(freed_space_anywhere_is_merged_and_reused),
		cmocka_unit_test(library_can_wait_for_room),
		cmocka_unit_test(spare_copies_make_room),
		cmocka_unit_test(published_tensor_is_never_evicted),
		cmocka_unit_test(spare_copy_in_use_is_not_evicted),
		cmocka_unit_test(lone_file_can_fill_the_pool),
		cmocka_unit_test(files_that_grow_side_by_side_are_trimmed_at_publish),
		cmocka_unit_test(old_bytes_never_show_in_a_new_file),
		cmocka_unit_test(free_segments_stay_warm),
		cmocka_unit_test(idle_segments_go_back_and_the_pool_grows_again),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
