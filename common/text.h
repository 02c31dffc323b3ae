/* Numbers as people read and write them. Parsers take the whole text or give -EINVAL. */
#ifndef TFS_COMMON_TEXT_H
#define TFS_COMMON_TEXT_H

#include "common/util.h"

/* Returned by value, so that a call can stand as an argument to printf. */
struct tfs_word {
	char text[48];
};

struct tfs_word tfs_size_text(uint64_t bytes);	  /* 1.5 GiB */
struct tfs_word tfs_seconds_text(uint64_t ms);	  /* 2.5 */
struct tfs_word tfs_time_text(uint64_t epoch_ns); /* 2030-01-31T12:00:00.000Z */
struct tfs_word tfs_space_text(uint32_t space);	  /* cpu, cuda:0 or auto */
struct tfs_word tfs_uuid_text(const uint8_t uuid[16]);

int tfs_parse_u64(const char *text, uint64_t *value);
int tfs_parse_size(const char *text, uint64_t *bytes); /* 64M, 1.5GiB: always powers of 1,024 */
int tfs_parse_seconds(const char *text, uint64_t *ms); /* rounds up, so only 0 gives 0 */
int tfs_parse_space(const char *text, uint32_t *space);
int tfs_parse_counter(const void *text, size_t size, int64_t *value); /* may end in a newline */

/* Copies text, cut to fit. */
void tfs_copy_text(char *to, size_t capacity, const char *from);

#endif
