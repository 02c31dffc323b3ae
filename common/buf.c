#include "common/buf.h"

#include <endian.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/alloc.h"

/* The kernel refuses a FUSE reply with a larger one. */
#define ERRNO_MAX 511

void tfs_buf_finish(struct tfs_buf *buf)
{
	if (!buf->data)
		return;
	free(buf->data);
	*buf = (struct tfs_buf){ 0 };
}

uint8_t *tfs_buf_reserve(struct tfs_buf *buf, size_t size)
{
	if (!buf->data || size > buf->capacity - buf->size) {
		buf->capacity = tfs_max(buf->size + size, 2 * buf->capacity + 256);
		buf->data = tfs_realloc(buf->data, buf->capacity);
	}
	return buf->data + buf->size;
}

void tfs_buf_drop_front(struct tfs_buf *buf, size_t size)
{
	buf->size -= size;
	if (size && buf->size)
		memmove(buf->data, buf->data + size, buf->size);
}

void tfs_buf_printf(struct tfs_buf *buf, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
	va_end(arguments);

	va_start(arguments, format);
	vsnprintf((char *)tfs_buf_reserve(buf, length + 1), length + 1, format, arguments);
	va_end(arguments);
	buf->size += length;
}

void tfs_put_bytes(struct tfs_buf *buf, struct tfs_bytes bytes)
{
	tfs_put_u32(buf, (uint32_t)bytes.size);
	tfs_buf_append(buf, bytes.data, bytes.size);
}

void tfs_put_text(struct tfs_buf *buf, const char *text)
{
	text = text ? text : "";
	tfs_put_bytes(buf, (struct tfs_bytes){ text, strlen(text) + 1 });
}

void tfs_put_status(struct tfs_buf *buf, int status)
{
	tfs_put_u32(buf, (uint32_t)-status);
}

void tfs_patch_u32(struct tfs_buf *buf, size_t offset, uint32_t value)
{
	value = htole32(value);
	memcpy(buf->data + offset, &value, sizeof(value));
}

const char *tfs_get_text(struct tfs_reader *reader, size_t max_length)
{
	struct tfs_bytes bytes = tfs_get_bytes(reader);
	bool is_text = bytes.data && bytes.size - 1 <= max_length &&
		       strnlen(bytes.data, bytes.size) == bytes.size - 1;

	tfs_reader_require(reader, is_text);
	return is_text ? bytes.data : "";
}

uint32_t tfs_get_count(struct tfs_reader *reader, size_t min_size)
{
	uint32_t count = tfs_get_u32(reader);

	tfs_reader_require(reader, count <= reader->left / min_size);
	return reader->failed ? 0 : count;
}

int tfs_get_status(struct tfs_reader *reader)
{
	uint32_t value = tfs_get_u32(reader);

	tfs_reader_require(reader, value <= ERRNO_MAX);
	return reader->failed ? 0 : -(int)value;
}
