/* Test data in which every 8 bytes depend on their offset and on a seed. */
#ifndef TESTS_HARNESS_PATTERN_H
#define TESTS_HARNESS_PATTERN_H

#include "tests/harness/check.h"

#define assert_pattern(data, size, seed) check_pattern(PLACE(#data), (data), (size), (seed), 0)

/* `offset` is that of data[0] within the pattern. Any thread may call these two. */
void pattern_fill(void *data, size_t size, unsigned seed, uint64_t offset);

/* How many bytes agree with the pattern before the first that does not. */
size_t pattern_match(const void *data, size_t size, unsigned seed, uint64_t offset);

/* A buffer that lasts as long as the case. */
void *pattern_make(size_t size, unsigned seed);

void check_pattern(struct place place, const void *data, size_t size, unsigned seed,
		   uint64_t offset);

#endif
