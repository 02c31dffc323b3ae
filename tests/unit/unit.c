#include "tests/unit/unit.h"

uint64_t unit_random(uint64_t *state, uint64_t bound)
{
	*state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
	return ((*state ^ *state >> 32) * UINT64_C(0x9e3779b97f4a7c15) >> 8) % bound;
}

void unit_put_hex(struct tfs_buf *buf, const char *hex)
{
	for (; *(hex += strspn(hex, " ")); hex += 2)
		tfs_put_u8(buf, (uint8_t)strtoul((char[]){ hex[0], hex[1], '\0' }, NULL, 16));
}

void assert_spelled(struct tfs_bytes bytes, const char *hex)
{
	struct tfs_buf expected = { 0 };

	unit_put_hex(&expected, hex);
	assert_int_equal(bytes.size, expected.size);
	assert_memory_equal(bytes.data, expected.data, expected.size);
	tfs_buf_finish(&expected);
}
