/* For tests on a real loop and a real pool. */
#ifndef TFS_TESTS_UNIT_BLOCKS_H
#define TFS_TESTS_UNIT_BLOCKS_H

#include "gpu/pool.h"
#include "tests/unit/unit.h"

#define UNIT_PATIENCE_MS 10000

/* Fails the test if the condition has not come true in time. */
#define turn_until(loop, condition)                                                \
	for (uint64_t deadline_ms = tfs_now_ms() + UNIT_PATIENCE_MS; !(condition); \
	     tfs_loop_turn(loop, tfs_now_ms() + 5))                                \
	assert_true(tfs_now_ms() < deadline_ms)

/* With memory under it. */
struct tfs_block *unit_block(struct tfs_pool *pool, uint64_t size);

#endif
