/* Writing and reading byte strings: little-endian numbers, counted bytes and text. */
#ifndef TFS_COMMON_BUF_H
#define TFS_COMMON_BUF_H

#include <endian.h>
#include <string.h>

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
void tfs_buf_printf(struct tfs_buf *buf, const char *format, ...) TFS_PRINTF(2, 3);

/* Inline, like their readers, since every message is made of a dozen of them. */
static inline void tfs_buf_append(struct tfs_buf *buf, const void *data, size_t size)
{
	bool has_room = buf->data && size <= buf->capacity - buf->size;

	if (size)
		memcpy(has_room ? buf->data + buf->size : tfs_buf_reserve(buf, size), data, size);
	buf->size += size;
}

static inline void tfs_put_u8(struct tfs_buf *buf, uint8_t value)
{
	tfs_buf_append(buf, &value, sizeof(value));
}

static inline void tfs_put_u32(struct tfs_buf *buf, uint32_t value)
{
	value = htole32(value);
	tfs_buf_append(buf, &value, sizeof(value));
}

static inline void tfs_put_u64(struct tfs_buf *buf, uint64_t value)
{
	value = htole64(value);
	tfs_buf_append(buf, &value, sizeof(value));
}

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

static inline void tfs_reader_require(struct tfs_reader *reader, bool condition)
{
	if (!condition)
		*reader = (struct tfs_reader){ .failed = true };
}

static inline struct tfs_bytes tfs_reader_take(struct tfs_reader *reader, size_t size)
{
	struct tfs_bytes bytes = { reader->next, size };

	tfs_reader_require(reader, size <= reader->left);
	if (reader->failed || !size)
		return (struct tfs_bytes){ 0 };
	reader->next += size;
	reader->left -= size;
	return bytes;
}

static inline void tfs_get_raw(struct tfs_reader *reader, void *out, size_t size)
{
	struct tfs_bytes bytes = tfs_reader_take(reader, size);

	if (bytes.data)
		memcpy(out, bytes.data, size);
	else
		memset(out, 0, size);
}

static inline uint8_t tfs_get_u8(struct tfs_reader *reader)
{
	uint8_t value;

	tfs_get_raw(reader, &value, sizeof(value));
	return value;
}

static inline uint32_t tfs_get_u32(struct tfs_reader *reader)
{
	uint32_t value;

	tfs_get_raw(reader, &value, sizeof(value));
	return le32toh(value);
}

static inline uint64_t tfs_get_u64(struct tfs_reader *reader)
{
	uint64_t value;

	tfs_get_raw(reader, &value, sizeof(value));
	return le64toh(value);
}

static inline struct tfs_bytes tfs_get_bytes(struct tfs_reader *reader)
{
	return tfs_reader_take(reader, tfs_get_u32(reader));
}

const char *tfs_get_text(struct tfs_reader *reader, size_t max_length);

/* A u32 count of things that take at least `min_size` bytes each: safe to allocate by. */
uint32_t tfs_get_count(struct tfs_reader *reader, size_t min_size);

/* A u32 errno, given back negative. */
int tfs_get_status(struct tfs_reader *reader);
void tfs_put_status(struct tfs_buf *buf, int status);

#endif
