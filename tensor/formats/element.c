#include "tensor/formats/element.h"

#include <math.h>

#include "tensor/desc.h"

/* How a small float spells what is not a finite number. */
enum specials {
	IEEE, /* the largest exponent is for infinities and NaNs */
	FN,   /* no infinities; all ones is NaN */
	FNUZ, /* no infinities; negative zero is NaN */
	FNU,  /* as FN, but a bare power of two: there is no zero */
	NO_NAN,
};

struct small_float {
	int exponent_bits, mantissa_bits, bias;
	enum specials specials;
};

static const struct small_float small_floats[] = {
	[TENSORFS_FLOAT16] = { 5, 10, 15, IEEE },
	[TENSORFS_BFLOAT16] = { 8, 7, 127, IEEE },
	[TENSORFS_FLOAT8_E3M4] = { 3, 4, 3, IEEE },
	[TENSORFS_FLOAT8_E4M3] = { 4, 3, 7, IEEE },
	[TENSORFS_FLOAT8_E4M3B11FNUZ] = { 4, 3, 11, FNUZ },
	[TENSORFS_FLOAT8_E4M3FN] = { 4, 3, 7, FN },
	[TENSORFS_FLOAT8_E4M3FNUZ] = { 4, 3, 8, FNUZ },
	[TENSORFS_FLOAT8_E5M2] = { 5, 2, 15, IEEE },
	[TENSORFS_FLOAT8_E5M2FNUZ] = { 5, 2, 16, FNUZ },
	[TENSORFS_FLOAT8_E8M0FNU] = { 8, 0, 127, FNU },
	[TENSORFS_FLOAT4_E2M1FN_X2] = { 2, 1, 1, NO_NAN },
};

bool tfs_dtype_is_integer(uint32_t dtype)
{
	return dtype <= TENSORFS_BOOL;
}

bool tfs_dtype_is_complex(uint32_t dtype)
{
	return dtype >= TENSORFS_COMPLEX32 && dtype <= TENSORFS_COMPLEX128;
}

unsigned tfs_dtype_parts(uint32_t dtype)
{
	return tfs_dtype_is_complex(dtype) || dtype == TENSORFS_FLOAT4_E2M1FN_X2 ? 2 : 1;
}

/* As ldexp(1, exponent) for a normal result, at a fraction of its cost. */
static double power_of_two(int exponent)
{
	union {
		uint64_t bits;
		double value;
	} power = { (uint64_t)(exponent + 1023) << 52 };

	return power.value;
}

static double decode_small(uint32_t dtype, unsigned bits)
{
	const struct small_float *type = &small_floats[dtype];
	unsigned one = 1U << type->mantissa_bits, sign_bit = one << type->exponent_bits;
	unsigned magnitude = bits & (sign_bit - 1), mantissa = bits & (one - 1);
	int exponent = (int)(magnitude >> type->mantissa_bits);
	double sign = bits & sign_bit ? -1 : 1;

	if (type->specials == IEEE && magnitude >= sign_bit - one)
		return mantissa ? NAN : sign * INFINITY;
	if ((type->specials == FN || type->specials == FNU) && magnitude == sign_bit - 1)
		return NAN;
	if (type->specials == FNUZ && bits == sign_bit)
		return NAN;
	if (exponent || type->specials == FNU)
		mantissa |= one;
	else
		exponent = 1; /* subnormal */
	return sign * mantissa * power_of_two(exponent - type->bias - type->mantissa_bits);
}

union __attribute__((packed, may_alias)) number {
	uint8_t u8;
	uint16_t u16;
	uint32_t u32;
	uint64_t u64;
	int8_t i8;
	int16_t i16;
	int32_t i32;
	int64_t i64;
	float f32;
	double f64;
};

static long double decode(uint32_t dtype, const union number *number)
{
	switch (dtype) {
	case TENSORFS_UINT8:
		return number->u8;
	case TENSORFS_UINT16:
		return number->u16;
	case TENSORFS_UINT32:
		return number->u32;
	case TENSORFS_UINT64:
		return number->u64;
	case TENSORFS_INT8:
		return number->i8;
	case TENSORFS_INT16:
		return number->i16;
	case TENSORFS_INT32:
		return number->i32;
	case TENSORFS_INT64:
		return number->i64;
	case TENSORFS_BOOL:
		return number->u8 != 0;
	case TENSORFS_FLOAT32:
	case TENSORFS_COMPLEX64:
		return number->f32;
	case TENSORFS_FLOAT64:
	case TENSORFS_COMPLEX128:
		return number->f64;
	case TENSORFS_FLOAT16:
	case TENSORFS_COMPLEX32:
		return decode_small(TENSORFS_FLOAT16, number->u16);
	case TENSORFS_BFLOAT16:
		return decode_small(dtype, number->u16);
	default:
		return decode_small(dtype, number->u8);
	}
}

void tfs_elements_decode(uint32_t dtype, const void *elements, size_t count, long double *numbers)
{
	const uint8_t *bytes = elements;
	size_t parts = tfs_dtype_parts(dtype), width = tfs_dtype_size(dtype) / parts;

	for (size_t i = 0; i < count * parts; i++) {
		if (dtype == TENSORFS_FLOAT4_E2M1FN_X2) /* the low half comes first */
			numbers[i] =
				decode_small(dtype, i % 2 ? bytes[i / 2] >> 4 : bytes[i / 2] & 15);
		else
			numbers[i] = decode(dtype, (const void *)(bytes + i * width));
	}
}
