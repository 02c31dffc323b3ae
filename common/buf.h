/* Writing and reading byte strings: little-endian numbers, counted bytes and text. */
#ifndef TFS_COMMON_BUF_H
#define TFS_COMMON_BUF_H

#include "common/util.h"

struct tfs_bytes {
	const void *data;
	size_t size;
};

/* Zeroed, it is empty. */
struct tfs_buf {
	uint8_t *data;
	size_t size, capacity;
};

void tfs_buf_finish(struct tfs_buf *buf);

/* Makes room for `size` more bytes, and returns where they would go. */
uint8_t *tfs_buf_reserve(struct tfs_buf *buf, size_t size);
void tfs_buf_drop_front(struct tfs_buf *buf, size_t size);
void tfs_buf_append(struct tfs_buf *buf, const void *data, size_t size);
void tfs_buf_printf(struct tfs_buf *buf, const char *format, ...) TFS_PRINTF(2, 3);

void tfs_put_u8(struct tfs_buf *buf, uint8_t value);
void tfs_put_u32(struct tfs_buf *buf, uint32_t value);
void tfs_put_u64(struct tfs_buf *buf, uint64_t value);
void tfs_put_bytes(struct tfs_buf *buf, struct tfs_bytes bytes); /* u32 size, then the bytes */
void tfs_put_text(struct tfs_buf *buf, const char *text);	 /* as bytes, with its NUL */
void tfs_patch_u32(struct tfs_buf *buf, size_t offset, uint32_t value);

static inline struct tfs_bytes tfs_buf_bytes(const struct tfs_buf *buf)
{
	return (struct tfs_bytes){ buf->data, buf->size };
}

/*
 * Reading past the end, or anything malformed, sets `failed` and gives zeros and empty text from
 * then on, so a decoder checks once, at its end. Bytes and text point into what is being read.
 */
struct tfs_reader {
	const uint8_t *next;
	size_t left;
	bool failed;
};

static inline struct tfs_reader tfs_reader_of(struct tfs_bytes bytes)
{
	return (struct tfs_reader){ bytes.data, bytes.size, false };
}

void tfs_reader_require(struct tfs_reader *reader, bool condition);
void tfs_get_raw(struct tfs_reader *reader, void *out, size_t size);
uint8_t tfs_get_u8(struct tfs_reader *reader);
uint32_t tfs_get_u32(struct tfs_reader *reader);
uint64_t tfs_get_u64(struct tfs_reader *reader);
struct tfs_bytes tfs_get_bytes(struct tfs_reader *reader);
const char *tfs_get_text(struct tfs_reader *reader, size_t max_length);

/* A u32 count of things that take at least `min_size` bytes each: safe to allocate by. */
uint32_t tfs_get_count(struct tfs_reader *reader, size_t min_size);

/* A u32 errno, given back negative. */
int tfs_get_status(struct tfs_reader *reader);
void tfs_put_status(struct tfs_buf *buf, int status);

#endif
