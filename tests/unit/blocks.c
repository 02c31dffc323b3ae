#include "tests/unit/blocks.h"

static void on_backed(struct tfs_backing *backing, int err, const char *why)
{
	assert_int_equal(err, 0);
}

struct tfs_block *unit_block(struct tfs_pool *pool, uint64_t size)
{
	struct tfs_block *block = tfs_pool_alloc(pool, size);
	struct tfs_backing backing;

	assert_non_null(block);
	tfs_block_back(block, size, &backing, on_backed);
	turn_until(pool->loop, !tfs_list_is_linked(&backing.link));
	return block;
}
