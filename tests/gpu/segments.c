/* The host's pool: blocks, and the segments that come and go under them. */
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/fixtures/blocks.h"

#define CAPACITY (8 * TFS_GIB)

struct fixture {
	struct tfs_pool *pool;
	struct tfs_pool_hook hook;
	atomic_uint mapped, unmapped, retired;
};

static struct fixture *fixture_of(struct tfs_pool_hook *hook)
{
	return tfs_container_of(hook, struct fixture, hook);
}

static void on_mapped(struct tfs_pool_hook *hook, struct tfs_segment *segment)
{
	fixture_of(hook)->mapped++;
}

static void on_unmapping(struct tfs_pool_hook *hook, struct tfs_segment *segment)
{
	fixture_of(hook)->unmapped++;
}

static void on_retiring(struct tfs_pool_hook *hook, struct tfs_segment *segment)
{
	fixture_of(hook)->retired++;
}

static void never_backed(struct tfs_backing *backing, int err, const char *why)
{
	fail_msg("a cancelled backing completed");
}

static int setup(void **state)
{
	struct fixture *fixture = tfs_alloc(sizeof(*fixture));
	struct tfs_loop *loop;

	assert_int_equal(tfs_loop_create(&loop), 0);
	fixture->pool = tfs_pool_create(loop, TENSORFS_HOST, TFS_HOST, CAPACITY, 10);
	fixture->hook = (struct tfs_pool_hook){ { 0 }, on_mapped, on_unmapping, on_retiring };
	tfs_pool_add_hook(fixture->pool, &fixture->hook);
	*state = fixture;
	return 0;
}

static int teardown(void **state)
{
	struct fixture *fixture = *state;
	struct tfs_loop *loop = fixture->pool->loop;

	assert_int_equal(fixture->pool->block_count, 0);
	tfs_pool_destroy(fixture->pool);
	tfs_loop_destroy(loop);
	assert_int_equal(fixture->mapped, fixture->unmapped);
	free(fixture);
	return 0;
}

#define pool_test(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

static void blocks_are_aligned_and_cost_nothing_until_backed(void **state)
{
	struct tfs_pool *pool = ((struct fixture *)*state)->pool;
	struct tfs_block *tiny = tfs_pool_alloc(pool, 1);
	struct tfs_block *rest = tfs_pool_alloc(pool, CAPACITY - TENSORFS_ALIGNMENT);
	struct tfs_block *empty = unit_block(pool, 0);

	assert_int_equal(rest->extent.offset, TENSORFS_ALIGNMENT);
	assert_null(tfs_block_data(empty));
	assert_null(tfs_pool_alloc(pool, 1));
	assert_null(tfs_pool_alloc(pool, UINT64_MAX));
	assert_int_equal(pool->mapped_size, 0);
	tfs_block_unref(tiny);
	tfs_block_unref(rest);
	tfs_block_unref(empty);
}

static void block_across_segments_past_4_gib_maps_just_those(void **state)
{
	struct fixture *fixture = *state;
	struct tfs_block *filler = tfs_pool_alloc(fixture->pool, 4 * TFS_GIB - 512);
	struct tfs_block *block = unit_block(fixture->pool, 1024);

	memset(tfs_block_data(block), 'x', 1024);
	assert_int_equal(fixture->mapped, 2);
	assert_int_equal(tfs_segment_offset(tfs_block_segments(block).end - 1), 4 * TFS_GIB);
	tfs_block_unref(block);
	tfs_block_unref(filler);
}

static void segment_stays_warm_and_goes_back_after_idling(void **state)
{
	struct fixture *fixture = *state;
	struct tfs_pool *pool = fixture->pool;

	tfs_block_unref(unit_block(pool, 1));

	struct tfs_block *block = unit_block(pool, 1);
	uint64_t serial = pool->segments[0].serial, later_ms = tfs_now_ms() + 3 * pool->idle_ms;

	turn_until(pool->loop, tfs_now_ms() > later_ms);
	assert_int_equal(fixture->mapped, 1);
	assert_int_equal(fixture->retired, 0);
	tfs_block_unref(block);
	turn_until(pool->loop, fixture->retired);

	/* While it is on its way out. */
	block = unit_block(pool, 1);
	assert_int_equal(fixture->unmapped, 1);
	assert_int_not_equal(pool->segments[0].serial, serial);
	tfs_block_unref(block);
	turn_until(pool->loop, !pool->mapped_size);
}

static uint64_t committed_size(const struct tfs_segment *segment)
{
	struct stat status;

	assert_int_equal(fstat(segment->export.fd, &status), 0);
	return (uint64_t)status.st_blocks * 512;
}

/* Asks the kernel itself, so that a pool that fails to ask cannot make a test skip. */
static void require_huge_pages(void)
{
	const int collapse = 25; /* MADV_COLLAPSE, which older headers lack */
	int fd = memfd_create("probe", 0);
	char *window =
		mmap(NULL, 2 * TFS_SEGMENT_UNIT, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *page = window + -(uintptr_t)window % TFS_SEGMENT_UNIT;

	assert_int_equal(ftruncate(fd, TFS_SEGMENT_UNIT), 0);
	assert_ptr_equal(
		mmap(page, TFS_SEGMENT_UNIT, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0),
		page);
	*page = 1;

	int result = madvise(page, TFS_SEGMENT_UNIT, collapse);

	munmap(window, 2 * TFS_SEGMENT_UNIT);
	close(fd);
	if (result) {
		print_message("# this kernel gives shared memory no huge pages\n");
		skip();
	}
}

static void small_blocks_get_huge_pages_once_they_fill_one_and_keep_their_bytes(void **state)
{
	struct tfs_pool *pool = ((struct fixture *)*state)->pool;
	struct tfs_block *blocks[64];
	size_t size = 2 * TFS_SEGMENT_UNIT / TFS_COUNT(blocks);

	require_huge_pages();
	for (size_t i = 0; i < TFS_COUNT(blocks); i++) {
		blocks[i] = unit_block(pool, size);
		memset(tfs_block_data(blocks[i]), (int)i + 1, size);
		assert_int_equal(pool->segments->has_huge_pages,
				 (i + 1) * size >= TFS_SEGMENT_UNIT);
	}
	tfs_workers_drain(pool->worker);
	assert_true(committed_size(pool->segments) >= 3 * TFS_SEGMENT_UNIT);
	for (size_t i = 0; i < TFS_COUNT(blocks); i++) {
		const char *bytes = tfs_block_data(blocks[i]);

		assert_int_equal(bytes[0], i + 1);
		assert_memory_equal(bytes, bytes + 1, size - 1);
		tfs_block_unref(blocks[i]);
	}
}

static void full_pool_commits_no_more_than_its_capacity(void **state)
{
	struct tfs_loop *loop = ((struct fixture *)*state)->pool->loop;
	struct tfs_pool *pool = tfs_pool_create(loop, TENSORFS_HOST, TFS_HOST, 34 * TFS_MIB, 10);
	struct tfs_block *block = unit_block(pool, pool->capacity);

	memset(tfs_block_data(block), 1, pool->capacity);
	tfs_workers_drain(pool->worker);
	assert_int_equal(committed_size(&pool->segments[0]) + committed_size(&pool->segments[1]),
			 pool->capacity);
	tfs_block_unref(block);
	tfs_pool_destroy(pool);
}

static void cancelled_backing_stops_mapping(void **state)
{
	struct fixture *fixture = *state;
	struct tfs_block *filler = tfs_pool_alloc(fixture->pool, CAPACITY);
	struct tfs_backing backing;

	assert_false(tfs_block_back(filler, CAPACITY, &backing, never_backed));
	tfs_backing_cancel(&backing);
	tfs_block_unref(filler);
	turn_until(fixture->pool->loop, fixture->unmapped);
	assert_int_equal(fixture->mapped, 1);
}

static void lone_block_can_grow_to_fill_the_pool(void **state)
{
	struct tfs_pool *pool = ((struct fixture *)*state)->pool;
	struct tfs_block *below = tfs_pool_alloc(pool, 1), *block = tfs_pool_alloc(pool, 1);

	assert_false(tfs_block_resize(below, TENSORFS_ALIGNMENT + 1));
	tfs_block_unref(below);
	assert_false(tfs_block_resize(block, CAPACITY));
	assert_true(tfs_block_grow_down(block, CAPACITY));
	assert_true(tfs_block_resize(block, 1));
	assert_int_equal(pool->extents.used, TENSORFS_ALIGNMENT);
	assert_int_equal(pool->segments[0].blocks, 1);
	assert_int_equal(pool->segments[1].blocks, 0);
	tfs_block_unref(block);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		pool_test(blocks_are_aligned_and_cost_nothing_until_backed),
		pool_test(block_across_segments_past_4_gib_maps_just_those),
		pool_test(segment_stays_warm_and_goes_back_after_idling),
		pool_test(small_blocks_get_huge_pages_once_they_fill_one_and_keep_their_bytes),
		pool_test(full_pool_commits_no_more_than_its_capacity),
		pool_test(cancelled_backing_stops_mapping),
		pool_test(lone_block_can_grow_to_fill_the_pool),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
