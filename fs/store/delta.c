#include "fs/store/delta.h"

#include <stdatomic.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/alloc.h"
#include "common/parallel.h"
#include "fs/store/compare.h"
#include "fs/store/hash_avx2.h"
#include "tensor/desc.h"

#define ROW_SIZE (sizeof(uint32_t) + sizeof(uint64_t)) /* of the table */
#define GAP_SIZE_MAX 3				       /* since a block has under 2^21 elements */
#define LINES_AT_ONCE 64			       /* a bit for each in a uint64_t */
#define WIDTH_MAX 8

struct making {
	const struct tfs_delta_ends *ends;
	struct tfs_delta *delta;
	_Atomic uint64_t size;
};

struct applying {
	const struct tfs_delta_ends *ends;
	struct tfs_bytes *encodings;
	uint64_t *hashes;
	atomic_bool has_failed;
};

uint32_t tfs_delta_width(uint32_t dtype)
{
	return (uint32_t)tfs_min(tfs_dtype_size(dtype), WIDTH_MAX);
}

static size_t count_blocks(uint64_t size)
{
	return tfs_round_up(size, TFS_DELTA_BLOCK) / TFS_DELTA_BLOCK;
}

static struct tfs_delta_ends block_at(const struct tfs_delta_ends *ends, uint64_t offset)
{
	return (struct tfs_delta_ends){ ends->old + offset, ends->new + offset,
					tfs_min(ends->size - offset, TFS_DELTA_BLOCK),
					ends->width };
}

static uint64_t hash_of(const struct tfs_delta_ends *block)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx2"))
		return tfs_hash_avx2(block->new, block->size);
#endif
	return XXH3_64bits(block->new, block->size);
}

/* With a constant size in each case, so that it is one instruction and no call. */
static void copy_element(void *to, const void *from, uint32_t width)
{
	if (width == 2)
		memcpy(to, from, 2);
	else if (width == 4)
		memcpy(to, from, 4);
	else if (width == 8)
		memcpy(to, from, 8);
	else
		memcpy(to, from, 1);
}

/* `start` is where the mask's line lies, and `*next` is the element after the last one written. */
static uint8_t *encode_line(const struct tfs_delta_ends *block, size_t start, uint64_t mask,
			    size_t *next, uint8_t *out)
{
	const int shift = __builtin_ctz(block->width);

	while (mask) {
		size_t first = (size_t)__builtin_ctzll(mask) >> shift << shift;
		size_t element = (start + first) >> shift, gap = element - *next;

		for (; gap >= 0x80; gap >>= 7)
			*out++ = (uint8_t)(gap | 0x80);
		*out++ = (uint8_t)gap;
		copy_element(out, block->new + start + first, block->width);
		out += block->width;
		*next = element + 1;
		mask &= ~(((UINT64_C(1) << block->width) - 1) << first);
	}
	return out;
}

/* A bit for each. Changes fall at random, so a branch for each line would be mispredicted. */
static uint64_t changed_lines(const uint64_t *masks, size_t lines)
{
	uint64_t changed = 0;

	while (lines--)
		changed = 2 * changed + (masks[lines] != 0);
	return changed;
}

/* False as soon as it would save nothing. */
static bool encode(const struct tfs_delta_ends *block, struct tfs_buf *encoding)
{
	const size_t piece_max = LINES_AT_ONCE * TFS_COMPARE_LINE;
	uint64_t masks[LINES_AT_ONCE];
	size_t next = 0;

	for (size_t at = 0; at < block->size && encoding->size < block->size; at += piece_max) {
		size_t size = tfs_min(block->size - at, piece_max), lines = size / TFS_COMPARE_LINE;
		size_t rest = at + lines * TFS_COMPARE_LINE;
		uint8_t *out = tfs_buf_reserve(encoding, 2 * size + GAP_SIZE_MAX);

		tfs_compare_lines(block->old + at, block->new + at, lines, masks);
		if (size % TFS_COMPARE_LINE)
			masks[lines++] = tfs_compare_bytes(block->old + rest, block->new + rest,
							   size % TFS_COMPARE_LINE);
		for (uint64_t left = changed_lines(masks, lines); left; left &= left - 1) {
			size_t n = (size_t)__builtin_ctzll(left);

			out = encode_line(block, at + n * TFS_COMPARE_LINE, masks[n], &next, out);
		}
		encoding->size = (size_t)(out - encoding->data);
	}
	return encoding->size < block->size;
}

static bool is_too_large(const struct making *making)
{
	return making->size > making->ends->size / 2;
}

static void encode_share(void *context, uint64_t start, uint64_t end)
{
	struct making *making = context;
	struct tfs_buf scratch = { 0 };

	for (; start < end && !is_too_large(making); start += TFS_DELTA_BLOCK) {
		struct tfs_delta_block *made = &making->delta->blocks[start / TFS_DELTA_BLOCK];
		const struct tfs_delta_ends block = block_at(making->ends, start);

		scratch.size = 0;
		/* The hash goes first, so that its arithmetic overlaps the wait for memory. */
		made->hash = hash_of(&block);
		made->is_whole = !encode(&block, &scratch);
		if (!made->is_whole)
			tfs_buf_append(&made->encoding, scratch.data, scratch.size);
		making->size += made->is_whole ? block.size : scratch.size;
	}
	tfs_buf_finish(&scratch);
}

struct tfs_delta *tfs_delta_create(const struct tfs_delta_ends *ends)
{
	size_t count = count_blocks(ends->size);
	struct tfs_delta *delta = tfs_alloc(sizeof(*delta) + count * sizeof(*delta->blocks));
	struct making making = { ends, delta, count * ROW_SIZE };

	delta->count = count;
	tfs_parallel_run(ends->size, TFS_DELTA_BLOCK, encode_share, &making);
	delta->size = making.size;
	if (!is_too_large(&making))
		return delta;
	tfs_delta_destroy(delta);
	return NULL;
}

void tfs_delta_write(const struct tfs_delta *delta, const struct tfs_delta_ends *ends, void *out)
{
	struct tfs_buf table = { out, 0, delta->count * ROW_SIZE };
	uint8_t *next = table.data + table.capacity;

	for (size_t i = 0; i < delta->count; i++) {
		const struct tfs_delta_ends block = block_at(ends, i * TFS_DELTA_BLOCK);
		struct tfs_bytes bytes = delta->blocks[i].is_whole
						 ? (struct tfs_bytes){ block.new, block.size }
						 : tfs_buf_bytes(&delta->blocks[i].encoding);

		tfs_put_u32(&table, (uint32_t)bytes.size);
		tfs_put_u64(&table, delta->blocks[i].hash);
		if (bytes.size)
			next = mempcpy(next, bytes.data, bytes.size);
	}
}

void tfs_delta_destroy(struct tfs_delta *delta)
{
	for (size_t i = 0; delta && i < delta->count; i++)
		tfs_buf_finish(&delta->blocks[i].encoding);
	free(delta);
}

static bool patch(struct tfs_bytes encoding, const struct tfs_delta_ends *block)
{
	const uint8_t *next = encoding.data, *end = next + encoding.size;

	for (size_t at = 0; next < end; at += block->width, next += block->width) {
		size_t gap = *next & 0x7f;

		for (size_t length = 1; *next++ & 0x80; length++) {
			if (next == end || length == GAP_SIZE_MAX)
				return false;
			gap |= (size_t)(*next & 0x7f) << 7 * length;
		}
		at += gap * block->width;
		if (at >= block->size || (size_t)(end - next) < block->width)
			return false;
		copy_element(block->new + at, next, block->width);
	}
	return true;
}

static void apply_share(void *context, uint64_t start, uint64_t end)
{
	struct applying *applying = context;

	for (; start < end && !applying->has_failed; start += TFS_DELTA_BLOCK) {
		const struct tfs_delta_ends block = block_at(applying->ends, start);
		struct tfs_bytes encoding = applying->encodings[start / TFS_DELTA_BLOCK];
		bool is_whole = encoding.size == block.size;

		memcpy(block.new, is_whole ? encoding.data : block.old, block.size);
		if ((!is_whole && encoding.size && !patch(encoding, &block)) ||
		    hash_of(&block) != applying->hashes[start / TFS_DELTA_BLOCK])
			applying->has_failed = true;
	}
}

bool tfs_delta_apply(struct tfs_bytes delta, const struct tfs_delta_ends *ends)
{
	size_t count = count_blocks(ends->size);
	struct tfs_reader rest = tfs_reader_of(delta);
	struct tfs_reader table = tfs_reader_of(tfs_reader_take(&rest, count * ROW_SIZE));
	struct applying applying = { ends, tfs_alloc(count * sizeof(*applying.encodings)),
				     tfs_alloc(count * sizeof(*applying.hashes)) };

	for (size_t i = 0; i < count && !rest.failed; i++) {
		applying.encodings[i] = tfs_reader_take(&rest, tfs_get_u32(&table));
		applying.hashes[i] = tfs_get_u64(&table);
	}
	applying.has_failed = rest.failed || rest.left;
	tfs_parallel_run(ends->size, TFS_DELTA_BLOCK, apply_share, &applying);
	free(applying.encodings);
	free(applying.hashes);
	return !applying.has_failed;
}
