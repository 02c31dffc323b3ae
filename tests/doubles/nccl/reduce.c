/* NCCL's types, and arithmetic on them. Sums of 16-bit floats are truncated, not rounded. */
#include "kernel.h"

union number {
	uint32_t bits;
	float value;
};

size_t type_size(ncclDataType_t type)
{
	static const size_t sizes[] = {
		[ncclInt8] = 1,	   [ncclUint8] = 1,    [ncclInt32] = 4,	  [ncclUint32] = 4,
		[ncclInt64] = 8,   [ncclUint64] = 8,   [ncclFloat16] = 2, [ncclFloat32] = 4,
		[ncclFloat64] = 8, [ncclBfloat16] = 2,
	};

	return (unsigned)type < sizeof(sizes) / sizeof(*sizes) ? sizes[type] : 0;
}

/* Its exponent is left biased as it was, which changes neither a sum nor an order. */
static float widen(uint16_t bits, unsigned shift)
{
	return (union number){ (bits & 0x7fffU) << shift | (bits & 0x8000U) << 16 }.value;
}

static uint16_t narrow(float value, unsigned shift)
{
	uint32_t bits = (union number){ .value = value }.bits;

	return (uint16_t)((bits >> shift & 0x7fff) | (bits >> 16 & 0x8000));
}

#define COMBINE(a, b, op) \
	((op) == ncclSum ? (a) + (b) : ((a) < (b)) == ((op) == ncclMin) ? (a) : (b))

static void reduce_halves(uint16_t *into, const uint16_t *from, size_t count, unsigned shift,
			  ncclRedOp_t op)
{
	for (size_t i = 0; i < count; i++)
		into[i] = narrow(COMBINE(widen(into[i], shift), widen(from[i], shift), op), shift);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type
#define REDUCER(type)                                                                         \
	static void reduce_##type(void *into, const void *from, size_t count, ncclRedOp_t op) \
	{                                                                                     \
		type *left = into;                                                            \
		const type *right = from;                                                     \
                                                                                              \
		for (size_t i = 0; i < count; i++)                                            \
			left[i] = (type)COMBINE(left[i], right[i], op);                       \
	}
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
REDUCER(int8_t)
REDUCER(uint8_t)
REDUCER(int32_t)
REDUCER(uint32_t)
REDUCER(int64_t)
REDUCER(uint64_t)
REDUCER(float)
REDUCER(double)

static void (*const reducers[])(void *, const void *, size_t, ncclRedOp_t) = {
	[ncclInt8] = reduce_int8_t, [ncclUint8] = reduce_uint8_t,
	[ncclInt32] = reduce_int32_t, [ncclUint32] = reduce_uint32_t,
	[ncclInt64] = reduce_int64_t, [ncclUint64] = reduce_uint64_t,
	[ncclFloat32] = reduce_float, [ncclFloat64] = reduce_double,
};
// clang-format on

void reduce(void *into, const void *from, size_t count, ncclDataType_t type, ncclRedOp_t op)
{
	if (type == ncclFloat16 || type == ncclBfloat16)
		reduce_halves(into, from, count, type == ncclFloat16 ? 13 : 16, op);
	else
		reducers[type](into, from, count, op);
}
