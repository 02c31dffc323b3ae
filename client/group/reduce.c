/*
 * The loops of an all-reduce. They have no branches and no calls, so the compiler vectorises them.
 */
#include <string.h>

#include "client/group/parts.h"

/* Indirect functions are resolved before a sanitizer has started. */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_ADDRESS__)
#define WIDEST_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define WIDEST_VECTORS
#endif

static inline float float_of(uint32_t bits)
{
	float value;

	memcpy(&value, &bits, sizeof(value));
	return value;
}

static inline uint32_t bits_of(float value)
{
	uint32_t bits;

	memcpy(&bits, &value, sizeof(bits));
	return bits;
}

static inline uint32_t choose(bool condition, uint32_t yes, uint32_t no)
{
	uint32_t mask = 0 - (uint32_t)condition;

	return (yes & mask) | (no & ~mask);
}

static inline float from_bfloat16(uint16_t bits)
{
	return float_of((uint32_t)bits << 16);
}

/* To nearest, ties to even. A NaN here has no bits below the kept ones, so it stays one. */
static inline uint16_t to_bfloat16(float value)
{
	uint32_t bits = bits_of(value);

	return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float from_float16(uint16_t bits)
{
	uint32_t magnitude = bits & 0x7fffU;
	uint32_t normal = (magnitude << 13) + choose(magnitude >= 0x7c00, 224U << 23, 112U << 23);
	uint32_t subnormal = bits_of((float)(int32_t)magnitude * 0x1p-24F);

	return float_of(choose(magnitude < 0x400, subnormal, normal) | (bits & 0x8000U) << 16);
}

/* Adding 0.5 leaves a subnormal's bits, rounded by the processor, at the bottom of the sum. */
static inline uint16_t to_float16(float value)
{
	uint32_t magnitude = bits_of(value) & 0x7fffffffU;
	uint32_t subnormal = bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F);
	uint32_t normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
	uint32_t beyond = choose(magnitude > 0x7f800000, 0x7e00, 0x7c00);
	uint32_t finite = choose(magnitude < 113U << 23, subnormal, normal);

	return (uint16_t)(choose(magnitude >= 143U << 23, beyond, finite) |
			  (bits_of(value) >> 16 & 0x8000));
}

/* A NaN on either side wins, as in NumPy and PyTorch. */
#define SUM(a, b) ((a) + (b))
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define LESSER_OR_NAN(a, b) (((a) < (b)) | __builtin_isnan(a) ? (a) : (b))
#define GREATER_OR_NAN(a, b) (((a) > (b)) | __builtin_isnan(a) ? (a) : (b))

// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are types and functions
#define REDUCER(name, stored, worked, load, store, combine)                         \
	WIDEST_VECTORS static void name(void *into, const void *from, size_t count) \
	{                                                                           \
		stored *restrict left = into;                                       \
		const stored *restrict right = from;                                \
                                                                                    \
		for (size_t i = 0; i < count; i++) {                                \
			worked a = load(left[i]), b = load(right[i]);               \
                                                                                    \
			left[i] = (stored)store(combine(a, b));                     \
		}                                                                   \
	}
#define PLAIN_REDUCER(name, type, combine) REDUCER(name, type, type, , , combine)
// NOLINTEND(bugprone-macro-parentheses)

/* Signed sums wrap, so they are the unsigned ones. */
// clang-format off
PLAIN_REDUCER(sum_u8, uint8_t, SUM)
PLAIN_REDUCER(sum_u16, uint16_t, SUM)
PLAIN_REDUCER(sum_u32, uint32_t, SUM)
PLAIN_REDUCER(sum_u64, uint64_t, SUM)
PLAIN_REDUCER(min_u8, uint8_t, LESSER)
PLAIN_REDUCER(min_u16, uint16_t, LESSER)
PLAIN_REDUCER(min_u32, uint32_t, LESSER)
PLAIN_REDUCER(min_u64, uint64_t, LESSER)
PLAIN_REDUCER(min_i8, int8_t, LESSER)
PLAIN_REDUCER(min_i16, int16_t, LESSER)
PLAIN_REDUCER(min_i32, int32_t, LESSER)
PLAIN_REDUCER(min_i64, int64_t, LESSER)
PLAIN_REDUCER(max_u8, uint8_t, GREATER)
PLAIN_REDUCER(max_u16, uint16_t, GREATER)
PLAIN_REDUCER(max_u32, uint32_t, GREATER)
PLAIN_REDUCER(max_u64, uint64_t, GREATER)
PLAIN_REDUCER(max_i8, int8_t, GREATER)
PLAIN_REDUCER(max_i16, int16_t, GREATER)
PLAIN_REDUCER(max_i32, int32_t, GREATER)
PLAIN_REDUCER(max_i64, int64_t, GREATER)
PLAIN_REDUCER(sum_f32, float, SUM)
PLAIN_REDUCER(min_f32, float, LESSER_OR_NAN)
PLAIN_REDUCER(max_f32, float, GREATER_OR_NAN)
PLAIN_REDUCER(sum_f64, double, SUM)
PLAIN_REDUCER(min_f64, double, LESSER_OR_NAN)
PLAIN_REDUCER(max_f64, double, GREATER_OR_NAN)
REDUCER(sum_f16, uint16_t, float, from_float16, to_float16, SUM)
REDUCER(min_f16, uint16_t, float, from_float16, to_float16, LESSER_OR_NAN)
REDUCER(max_f16, uint16_t, float, from_float16, to_float16, GREATER_OR_NAN)
REDUCER(sum_bf16, uint16_t, float, from_bfloat16, to_bfloat16, SUM)
REDUCER(min_bf16, uint16_t, float, from_bfloat16, to_bfloat16, LESSER_OR_NAN)
REDUCER(max_bf16, uint16_t, float, from_bfloat16, to_bfloat16, GREATER_OR_NAN)

static tfs_reduce_fn *const reducers[][TENSORFS_MAX + 1] = {
	[TENSORFS_UINT8] = { sum_u8, min_u8, max_u8 },
	[TENSORFS_UINT16] = { sum_u16, min_u16, max_u16 },
	[TENSORFS_UINT32] = { sum_u32, min_u32, max_u32 },
	[TENSORFS_UINT64] = { sum_u64, min_u64, max_u64 },
	[TENSORFS_INT8] = { sum_u8, min_i8, max_i8 },
	[TENSORFS_INT16] = { sum_u16, min_i16, max_i16 },
	[TENSORFS_INT32] = { sum_u32, min_i32, max_i32 },
	[TENSORFS_INT64] = { sum_u64, min_i64, max_i64 },
	[TENSORFS_FLOAT16] = { sum_f16, min_f16, max_f16 },
	[TENSORFS_BFLOAT16] = { sum_bf16, min_bf16, max_bf16 },
	[TENSORFS_FLOAT32] = { sum_f32, min_f32, max_f32 },
	[TENSORFS_FLOAT64] = { sum_f64, min_f64, max_f64 },
};
// clang-format on

tfs_reduce_fn *tfs_reducer(uint32_t dtype, enum tensorfs_reduction reduction)
{
	return dtype < TFS_COUNT(reducers) && reduction <= TENSORFS_MAX ? reducers[dtype][reduction]
									: NULL;
}
