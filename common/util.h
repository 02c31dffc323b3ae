#ifndef TFS_COMMON_UTIL_H
#define TFS_COMMON_UTIL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#define TFS_KIB (UINT64_C(1) << 10)
#define TFS_MIB (UINT64_C(1) << 20)
#define TFS_GIB (UINT64_C(1) << 30)

/* Longer timeouts are cut to this, a century, so that adding one to the clock cannot overflow. */
#define TFS_TIMEOUT_MAX_MS (UINT64_C(100) * 365 * 24 * 3600 * 1000)

#define TFS_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define TFS_PRINTF(string, first) __attribute__((format(printf, string, first)))
#define tfs_container_of(pointer, type, member) \
	((type *)(void *)((char *)(pointer)-offsetof(type, member)))

static inline uint64_t tfs_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t tfs_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

static inline uint64_t tfs_round_up(uint64_t value, uint64_t unit)
{
	return (value + unit - 1) / unit * unit;
}

/*
 * For a few hundred bytes that are zeroed very often. If gcc knows the size, it uses `rep stos`,
 * which takes longer to start than memset() takes to finish.
 */
static inline void *tfs_zero(void *bytes, size_t size)
{
	__asm__("" : "+r"(size));
	return memset(bytes, 0, size);
}

static inline bool tfs_is_zero(const void *bytes, size_t size)
{
	uint8_t any = 0;

	for (size_t i = 0; i < size; i++)
		any |= ((const uint8_t *)bytes)[i];
	return !any;
}

static inline uint64_t tfs_clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline uint64_t tfs_now_ms(void)
{
	return tfs_clock_ns(CLOCK_MONOTONIC) / 1000000;
}

static inline struct timespec tfs_timespec(uint64_t ns)
{
	return (struct timespec){ (time_t)(ns / 1000000000), (long)(ns % 1000000000) };
}

#endif
