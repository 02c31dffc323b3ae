#include "fs/store/compare.h"

#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

uint64_t tfs_compare_bytes(const uint8_t *a, const uint8_t *b, size_t size)
{
	uint64_t mask = 0;

	if (memcmp(a, b, size) != 0)
		for (size_t i = 0; i < size; i++)
			mask |= (uint64_t)(a[i] != b[i]) << i;
	return mask;
}

#if defined(__x86_64__)

__attribute__((target("avx2"))) static uint64_t equal_bytes(const uint8_t *a, const uint8_t *b)
{
	return (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(
		_mm256_loadu_si256((const void *)a), _mm256_loadu_si256((const void *)b)));
}

__attribute__((target("avx2"))) static size_t compare_vectors(const uint8_t *a, const uint8_t *b,
							      size_t lines, uint64_t *masks)
{
	for (size_t n = 0; n < lines; n++, a += TFS_COMPARE_LINE, b += TFS_COMPARE_LINE)
		masks[n] = ~(equal_bytes(a, b) | equal_bytes(a + 32, b + 32) << 32);
	return lines;
}

#define HAS_VECTORS __builtin_cpu_supports("avx2")

#elif defined(__aarch64__) && !defined(__AARCH64EB__)

/* NEON has no instruction for a mask: each byte keeps its own bit, and neighbours are added up. */
static size_t compare_vectors(const uint8_t *a, const uint8_t *b, size_t lines, uint64_t *masks)
{
	const uint8x16_t bits = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));

	for (size_t n = 0; n < lines; n++) {
		uint8x16_t quarters[4];

		for (size_t i = 0; i < 4; i++, a += 16, b += 16)
			quarters[i] = vbicq_u8(bits, vceqq_u8(vld1q_u8(a), vld1q_u8(b)));

		uint8x16_t sums = vpaddq_u8(vpaddq_u8(quarters[0], quarters[1]),
					    vpaddq_u8(quarters[2], quarters[3]));

		masks[n] = vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(sums, sums)), 0);
	}
	return lines;
}

#define HAS_VECTORS 1

#else

#define compare_vectors(a, b, lines, masks) 0
#define HAS_VECTORS 0

#endif

void tfs_compare_lines(const uint8_t *a, const uint8_t *b, size_t lines, uint64_t *masks)
{
	for (size_t n = HAS_VECTORS ? compare_vectors(a, b, lines, masks) : 0; n < lines; n++)
		masks[n] = tfs_compare_bytes(a + n * TFS_COMPARE_LINE, b + n * TFS_COMPARE_LINE,
					     TFS_COMPARE_LINE);
}
