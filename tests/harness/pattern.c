#include "tests/harness/pattern.h"

#include <endian.h>
#include <inttypes.h>
#include <string.h>

#include "tests/harness/case.h"

static uint64_t word_at(uint64_t offset, unsigned seed)
{
	uint64_t word = (offset / 8 + 1 + ((uint64_t)seed << 40)) * 0x9e3779b97f4a7c15;

	return word ^ (word >> 29) ^ (word >> 47);
}

static uint8_t byte_at(uint64_t offset, unsigned seed)
{
	return (uint8_t)(word_at(offset, seed) >> (8 * (offset % 8)));
}

void pattern_fill(void *data, size_t size, unsigned seed, uint64_t offset)
{
	uint8_t *bytes = data;
	size_t i = 0;

	for (; i < size && (offset + i) % 8 != 0; i++)
		bytes[i] = byte_at(offset + i, seed);
	for (; size - i >= 8; i += 8) {
		uint64_t word = htole64(word_at(offset + i, seed));

		memcpy(bytes + i, &word, 8);
	}
	for (; i < size; i++)
		bytes[i] = byte_at(offset + i, seed);
}

size_t pattern_match(const void *data, size_t size, unsigned seed, uint64_t offset)
{
	const uint8_t *bytes = data;
	uint8_t expected[4096];
	size_t i = 0;

	for (; size - i >= sizeof(expected); i += sizeof(expected)) {
		pattern_fill(expected, sizeof(expected), seed, offset + i);
		if (memcmp(bytes + i, expected, sizeof(expected)) != 0)
			break;
	}
	while (i < size && bytes[i] == byte_at(offset + i, seed))
		i++;
	return i;
}

void *pattern_make(size_t size, unsigned seed)
{
	void *data = scratch(size);

	pattern_fill(data, size, seed, 0);
	return data;
}

void check_pattern(struct place place, const void *data, size_t size, unsigned seed,
		   uint64_t offset)
{
	size_t matched = pattern_match(data, size, seed, offset);

	if (matched != size)
		fail_at(place, "byte %" PRIu64 " is not that of pattern %u", offset + matched,
			seed);
}
