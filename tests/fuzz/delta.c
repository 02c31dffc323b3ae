/* Any bytes as a delta, and then as a change to make a delta of. */
#include "fs/store/delta.h"

#include "tests/fuzz/fuzz.h"

/* Two blocks, the second of which is short enough for the fuzzer to send whole. */
#define SIZE (TFS_DELTA_BLOCK + 200)

static const uint8_t old[SIZE];

static void append_delta(const struct tfs_delta_ends *ends, struct tfs_buf *out)
{
	struct tfs_delta *delta = tfs_delta_create(ends);

	require(delta);
	tfs_delta_write(delta, ends, tfs_buf_reserve(out, delta->size));
	out->size += delta->size;
	tfs_delta_destroy(delta);
}

void fuzz_one(struct tfs_bytes input)
{
	struct tfs_reader reader = tfs_reader_of(input);
	struct tfs_delta_ends ends = { old, tfs_alloc(SIZE), SIZE, 1U << tfs_get_u8(&reader) % 4 };
	size_t size = tfs_min(reader.left, SIZE / 8);
	uint8_t *changed = tfs_alloc(SIZE);
	struct tfs_buf delta = { 0 };

	tfs_delta_apply((struct tfs_bytes){ reader.next, reader.left }, &ends);
	if (size)
		memcpy(changed + SIZE - size, reader.next, size);
	append_delta(&(struct tfs_delta_ends){ old, changed, SIZE, ends.width }, &delta);
	require(tfs_delta_apply(tfs_buf_bytes(&delta), &ends) && !memcmp(ends.new, changed, SIZE));
	tfs_buf_finish(&delta);
	free(changed);
	free(ends.new);
}

void fuzz_make_seeds(void)
{
	uint8_t *changed = tfs_alloc(SIZE);
	struct tfs_buf seed = { 0 };

	for (uint8_t shift = 0; shift < 4; shift++) {
		changed[(size_t)30 << 4 * shift] = changed[SIZE - 1 - shift] = 1;
		tfs_put_u8(&seed, shift);
		append_delta(&(struct tfs_delta_ends){ old, changed, SIZE, 1U << shift }, &seed);
		seed_save(&seed);
	}
	free(changed);
}
