/* What every unit test needs. */
#ifndef TFS_TESTS_UNIT_UNIT_H
#define TFS_TESTS_UNIT_UNIT_H

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/alloc.h"
#include "common/buf.h"

#include <cmocka.h>

#define assert_contains(text, part) assert_non_null(strstr(text, part))

/* A number below `bound`. The same state gives the same numbers everywhere. */
uint64_t unit_random(uint64_t *state, uint64_t bound);

/* Appends the bytes that `hex` spells; spaces are skipped. */
void unit_put_hex(struct tfs_buf *buf, const char *hex);
void assert_spelled(struct tfs_bytes bytes, const char *hex);

static inline struct tfs_bytes unit_bytes(const char *text)
{
	return (struct tfs_bytes){ text, strlen(text) };
}

#endif
